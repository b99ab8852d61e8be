#include "store/catalog.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstring>

#include "base/clock.h"
#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "store/file_reader.h"

namespace torchpulse {
namespace {

// Not under TMPDIR, which can differ between the shell that trains and the one that watches.
std::optional<fs::path> live_registry() {
  const fs::path folder =
      environment_variable("TORCHPULSE_LIVE_FOLDER").value_or(fmt::format("/tmp/torchpulse-{}", getuid()));
  mkdir(folder.c_str(), 0700);
  struct stat status {};
  const bool ours = lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == getuid() &&
                    (status.st_mode & 022) == 0;
  return ours ? std::optional(folder) : std::nullopt;
}

int64_t start_of(const fs::path& file) {
  try {
    return read_run_info(file).start_unix_ns;
  } catch (const Error&) {
    struct stat status {};
    stat(file.c_str(), &status);
    return status.st_mtime * kSecond;
  }
}

}  // namespace

std::vector<fs::path> run_files(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    if (name == "run.db" || (name.starts_with("node-") && name.ends_with(".db"))) files.push_back(entry.path());
  }
  std::sort(files.begin(), files.end());
  return files;
}

std::vector<fs::path> list_runs(const fs::path& parent) {
  std::vector<std::pair<int64_t, fs::path>> dated;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(parent, ignored)) {
    const auto files = run_files(entry.path());
    if (!files.empty()) dated.emplace_back(start_of(files.front()), entry.path());
  }
  std::sort(dated.begin(), dated.end());
  std::vector<fs::path> runs;
  for (auto& run : dated) runs.push_back(std::move(run.second));
  return runs;
}

fs::path new_run_folder(const std::string& name) {
  constexpr size_t kLongestName = 60;
  std::string label = valid_utf8(fs::path(name).extension() == ".py" ? fs::path(name).stem().string() : name);
  const auto awkward = [](unsigned char letter) {
    return letter < 0x80 && !std::isalnum(letter) && letter != '_' && letter != '.';
  };
  std::replace_if(label.begin(), label.end(), awkward, '-');
  const std::string stem = format_local_time(unix_ns(), "%Y%m%d-%H%M%S-") + clip(label, kLongestName);
  const auto fail = [](const fs::path& folder) {
    const char* cause = std::strerror(errno);
    return Error(fmt::format("cannot create {}: {}; choose another folder with --out", folder.string(), cause));
  };
  if (mkdir(kRunsFolder, 0777) != 0 && errno != EEXIST) throw fail(kRunsFolder);
  for (int attempt = 1;; ++attempt) {
    fs::path folder = fs::path(kRunsFolder) / (attempt == 1 ? stem : fmt::format("{}-{}", stem, attempt));
    if (mkdir(folder.c_str(), 0777) == 0) return folder;
    if (errno != EEXIST) throw fail(folder);
  }
}

fs::path resolve_run(const std::string& argument) {
  std::error_code ignored;
  if (!argument.empty()) {
    const fs::path named = fs::path(kRunsFolder) / argument;
    return !fs::exists(argument, ignored) && fs::exists(named, ignored) ? named : fs::path(argument);
  }
  const auto runs = list_runs();
  if (runs.empty()) {
    throw Error(fmt::format("there is no run in ./{}; record one with `torchpulse run train.py`, or name its folder",
                            kRunsFolder));
  }
  return runs.back();
}

std::vector<fs::path> live_runs() {
  std::vector<fs::path> folders;
  const auto registry = live_registry();
  if (!registry) return folders;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(*registry, ignored)) {
    const auto folder = try_read_file(entry.path(), 4096);
    if (!folder || folder->empty()) continue;
    const Fd file(open(entry.path().c_str(), O_RDONLY));
    if (flock(file.get(), LOCK_SH | LOCK_NB) == 0) {
      fs::remove(entry.path(), ignored);  // its recorder was killed
    } else {
      folders.emplace_back(*folder);
    }
  }
  std::sort(folders.begin(), folders.end());
  folders.erase(std::unique(folders.begin(), folders.end()), folders.end());
  return folders;
}

LiveRun::LiveRun(const fs::path& folder) {
  std::error_code ignored;
  folder_ = fs::absolute(folder, ignored);
  refresh();
}

void LiveRun::refresh() {
  if (lock_ && utimensat(AT_FDCWD, entry_.c_str(), nullptr, 0) == 0) return;
  const auto registry = live_registry();
  if (!registry) return;
  std::string name = (*registry / "run-XXXXXX").string();
  lock_ = Fd(mkstemp(name.data()));
  if (!lock_) return;
  entry_ = name;
  flock(lock_.get(), LOCK_EX);
  write_all(lock_.get(), folder_.string());
}

LiveRun::~LiveRun() {
  if (lock_) unlink(entry_.c_str());
}

}  // namespace torchpulse
