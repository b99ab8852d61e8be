#include "launch/confine.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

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
    if (level != ProtectionLevel::none) restrict_this_process({level, folder, writable_folders(folder), words});
    become(words);
  } catch (const std::exception& error) {
    const Fd failure(openat(root.get(), folder.failure().filename().c_str(), O_WRONLY | O_CREAT, 0600));
    write_all(failure ? failure.get() : STDERR_FILENO, error.what());
  }
  return kNotStartedStatus;
}

}  // namespace torchpulse
