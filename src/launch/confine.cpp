#include "launch/confine.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "launch/deferred_signals.h"
#include "launch/paths.h"

namespace torchpulse {
namespace {

constexpr int kNotStartedStatus = 125;

std::vector<fs::path> writable_folders(const SandboxFolder& folder) {
  std::vector<fs::path> folders;
  for (const std::string& cache : split(read_file(folder.caches(), kMiB), '\0')) {
    if (!cache.empty()) folders.emplace_back(cache);
  }
  folders.push_back(folder.root);
  return folders;
}

// No protection covers a file that is open already, as after `exec 3>> log` in the user's shell.
void disconnect_inherited_files() {
  const Fd nothing(open("/dev/null", O_RDWR));
  for (const fs::path& entry : entries_of("/dev/fd", 100'000)) {
    const int fd = std::atoi(entry.filename().c_str());
    struct stat status {};
    if (fd <= STDERR_FILENO || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) continue;
    if ((fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY) continue;
    require_call(dup2(nothing.get(), fd) == fd, "cannot replace an inherited file");
  }
}

void become(const std::vector<std::string>& words) {
  std::vector<char*> arguments;
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  execv(arguments[0], arguments.data());
  require_call(false, "cannot start " + words[0]);
}

}  // namespace

void require_call(bool succeeded, std::string_view what) {
  if (succeeded) return;
  const char* cause = std::strerror(errno);
  throw Error(fmt::format("{}: {}", what, cause));
}

int confine_and_run(ProtectionLevel level, const SandboxFolder& folder, const std::vector<std::string>& words) {
  // Opened now, since the folder's path may lead elsewhere after a failure half-way.
  const Fd root(open(folder.root.c_str(), O_RDONLY | O_DIRECTORY));
  try {
    write_file(folder.groups(), fmt::format("{}\n", getpgrp()));
    DeferredSignals::let_through();
    disconnect_inherited_files();
    if (level != ProtectionLevel::none) restrict_this_process({level, folder, writable_folders(folder), words});
    become(words);
  } catch (const std::exception& error) {
    const Fd failure(openat(root.get(), folder.failure().filename().c_str(), O_WRONLY | O_CREAT, 0600));
    write_all(failure ? failure.get() : STDERR_FILENO, error.what());
  }
  return kNotStartedStatus;
}

}  // namespace torchpulse
