// How the user's files are kept from a trial on this machine. docs/protection.md describes the levels.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/json_fwd.h"

namespace torchpulse {

enum class ProtectionLevel : uint8_t {
  mounts,    // the kernel sends every write to a private copy
  landlock,  // the kernel refuses writes
  seatbelt,  // the same on macOS
  none,
};

const char* level_name(ProtectionLevel level);
std::optional<ProtectionLevel> level_named(std::string_view name);

// The folders in which a trial's writes are real, so that not every trial downloads and compiles again.
struct Caches {
  std::vector<fs::path> folders;                   // canonical; they need not exist
  std::map<std::string, std::string> environment;  // sends a tool to its folder, where that is not the usual one
};

struct Protection {
  ProtectionLevel level = ProtectionLevel::none;
  // Python's file calls are sent to a private copy by torchpulse._sandbox, since the kernel does not do it for all.
  bool redirects_python = true;
  bool requested = false;            // by TORCHPULSE_PROTECTION
  std::vector<std::string> reasons;  // why it is not stronger
  Caches caches;

  // One or two sentences for the user.
  std::string description() const;
};

// The strongest level that stops a canary's writes, or the one in TORCHPULSE_PROTECTION. Throws Error if that one is
// unknown or does not hold.
Protection choose_protection();

Json protection_json(const Protection& protection);

}  // namespace torchpulse
