#include <dlfcn.h>
#include <fmt/format.h>

#include <array>

#include "base/error.h"
#include "launch/confine.h"
#include "launch/paths.h"
#include "launch/seatbelt_profile.h"

namespace torchpulse {
namespace {

std::optional<fs::path> system_folder(int name) {
  std::array<char, 1024> path{};
  if (confstr(name, path.data(), path.size()) == 0) return std::nullopt;
  return real_path(path.data());
}

// Metal keeps compiled shaders and graphs in these, whatever TMPDIR says.
std::vector<fs::path> metal_folders() {
  std::vector<fs::path> folders;
  if (const auto cache = system_folder(_CS_DARWIN_USER_CACHE_DIR)) folders.push_back(*cache);
  if (const auto temporary = system_folder(_CS_DARWIN_USER_TEMP_DIR)) {
    folders.push_back(*temporary / "com.apple.MetalPerformanceShadersGraph");
    folders.push_back(*temporary / "TemporaryItems");
  }
  return folders;
}

}  // namespace

std::vector<ProtectionLevel> kernel_levels() { return {ProtectionLevel::seatbelt}; }

// Not through sandbox-exec, since a system program drops the command's DYLD_ variables.
void restrict_this_process(const Confinement& confinement) {
  using SandboxInit = int (*)(const char* profile, uint64_t flags, char** error);
  const auto sandbox_init = reinterpret_cast<SandboxInit>(dlsym(RTLD_DEFAULT, "sandbox_init"));
  if (!sandbox_init) throw Error("this macOS has no sandbox_init");
  std::vector<fs::path> writable = metal_folders();
  writable.insert(writable.end(), confinement.writable.begin(), confinement.writable.end());
  char* error = nullptr;
  // Without flags, the first argument is the text of a profile.
  if (sandbox_init(seatbelt_profile(writable).c_str(), 0, &error) != 0) {
    throw Error(fmt::format("macOS refused the profile: {}", error ? error : "no reason given"));
  }
}

}  // namespace torchpulse
