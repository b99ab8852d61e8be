#include "tune/plain_code.h"

#include <fmt/format.h>

#include "tune/code_writer.h"
#include "tune/setting_specs.h"

namespace torchpulse::tune {

std::vector<std::string> plain_code(const Recipe& recipe, const ScriptFacts& facts,
                                    const std::vector<SettingStatus>& statuses) {
  CodeWriter code(recipe, facts);
  for (const SettingSpec& spec : setting_specs()) {
    if (recipe.settings.contains(spec.name)) spec.print(recipe.settings.at(spec.name), code);
  }
  for (const SettingStatus& status : statuses) {
    if (status.state != SettingState::partly || !recipe.settings.contains(status.name)) continue;
    code.caution(fmt::format("{} is not safe everywhere: {}.", status.name, status.reason));
  }
  return code.lines();
}

}  // namespace torchpulse::tune
