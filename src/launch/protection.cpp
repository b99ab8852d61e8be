#include "launch/protection.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "base/error.h"
#include "base/json.h"
#include "base/process.h"
#include "launch/caches.h"
#include "launch/canary.h"
#include "launch/confine.h"

namespace torchpulse {
namespace {

constexpr std::array kLevelNames = {"mounts", "landlock", "seatbelt", "none"};

Protection requested_protection(const std::string& name, Protection protection) {
  std::vector<const char*> choices;
  std::optional<ProtectionLevel> level;
  std::vector<ProtectionLevel> levels = kernel_levels();
  levels.push_back(ProtectionLevel::none);
  for (const ProtectionLevel candidate : levels) {
    choices.push_back(level_name(candidate));
    if (name == choices.back()) level = candidate;
  }
  if (!level) {
    throw Error(fmt::format("TORCHPULSE_PROTECTION needs one of {}, not '{}'", fmt::join(choices, ", "), name));
  }
  protection.level = *level;
  protection.requested = true;
  if (level == ProtectionLevel::none) {
    protection.reasons.emplace_back("TORCHPULSE_PROTECTION is none");
    return protection;
  }
  try {
    return prove(protection);
  } catch (const Error& error) {
    throw Error(
        fmt::format("the protection '{}' is not available here: {}; unset TORCHPULSE_PROTECTION", name, error.what()));
  }
}

}  // namespace

const char* level_name(ProtectionLevel level) { return kLevelNames.at(static_cast<size_t>(level)); }

std::optional<ProtectionLevel> level_named(std::string_view name) {
  for (size_t i = 0; i < kLevelNames.size(); ++i) {
    if (name == kLevelNames[i]) return static_cast<ProtectionLevel>(i);
  }
  return std::nullopt;
}

std::string Protection::description() const {
  if (level == ProtectionLevel::none) {
    return fmt::format(
        "Your files are NOT protected by the kernel ({}). Python's writes go to a copy, but native code and other "
        "programs can change or delete real files.",
        fmt::join(reasons, "; "));
  }
  if (level == ProtectionLevel::mounts) return "Your files are protected by private mounts: writes go to a copy.";
  return fmt::format("Your files are protected by {}: Python's writes go to a copy, and others are refused.",
                     level == ProtectionLevel::landlock ? "Landlock" : "Seatbelt");
}

Protection choose_protection() {
  Protection protection{.caches = find_caches()};
  if (const auto name = environment_variable("TORCHPULSE_PROTECTION")) return requested_protection(*name, protection);
  if (environment_variable("TORCHPULSE_SANDBOX_LOCKED")) {
    protection.reasons.emplace_back("TORCHPULSE_SANDBOX_LOCKED is set");
    return protection;
  }
  for (const ProtectionLevel level : kernel_levels()) {
    protection.level = level;
    try {
      return prove(protection);
    } catch (const Error& error) {
      protection.reasons.push_back(fmt::format("{}: {}", level_name(level), error.what()));
    }
  }
  protection.level = ProtectionLevel::none;
  return protection;
}

Json protection_json(const Protection& protection) {
  Json caches = Json::array();
  for (const fs::path& folder : protection.caches.folders) caches.push_back(folder.string());
  return {{"level", level_name(protection.level)}, {"reasons", protection.reasons}, {"writable_caches", caches}};
}

}  // namespace torchpulse
