#include "tune/plain_code.h"

#include <fmt/format.h>

#include "tune/code_writer.h"
#include "tune/setting_specs.h"

namespace torchpulse::tune {
namespace {

// The recipe stops workers at once, and starts none that would not pay.
void warn_of_restarts(const Settings& settings, CodeWriter& code) {
  const auto& loader = code.facts().loader;
  const bool sets_workers = settings.contains("num_workers") || settings.contains("prefetch_factor") ||
                            settings.contains("persistent_workers");
  if (!loader || !sets_workers || !loader->worker_kind.imports_script) return;
  const int64_t workers = setting<int64_t>(settings, "num_workers").value_or(loader->workers);
  if (workers == 0) return;
  if (loader->worker_kind.stops_slowly) {
    code.caution(fmt::format("Without the recipe, each stop of these workers can take {:.0f} s.",
                             loader->worker_kind.stop_s(static_cast<double>(workers))));
  }
  if (loader->made_anew)
    code.caution("First make the DataLoader once, before the loop, or these lines may slow it down.");
}

}  // namespace

std::vector<std::string> plain_code(const Recipe& recipe, const ScriptFacts& facts,
                                    const std::vector<SettingStatus>& statuses) {
  CodeWriter code(recipe, facts);
  for (const SettingSpec& spec : setting_specs()) {
    if (recipe.settings.contains(spec.name)) spec.print(recipe.settings.at(spec.name), code);
  }
  warn_of_restarts(recipe.settings, code);
  for (const SettingStatus& status : statuses) {
    if (status.state != SettingState::partly || !recipe.settings.contains(status.name)) continue;
    code.caution(fmt::format("{} is not safe everywhere: {}.", status.name, status.reason));
  }
  return code.lines();
}

}  // namespace torchpulse::tune
