#include "store/catalog.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstring>
#include <memory>
#include <tuple>

#include "base/clock.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "store/file_reader.h"
#include "store/listing.h"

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

constexpr std::string_view kIgnoreEverything = "# Made by torchpulse. Empty this file to commit runs.\n*\n";

fs::path gitignore_path() { return fs::path(kRunsFolder) / ".gitignore"; }

Error folder_failure(const fs::path& folder) {
  const char* cause = std::strerror(errno);
  return Error(fmt::format("cannot create {}: {}; choose another folder with --out", folder.string(), cause));
}

// Several times quicker than fs::directory_iterator, which splits each path into its parts.
std::vector<std::string> entry_names(const fs::path& folder) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> handle(opendir(folder.c_str()), closedir);
  if (!handle) return names;
  while (const dirent* entry = readdir(handle.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  return names;
}

std::optional<int64_t> modified_ns(const std::string& file) {
  struct stat status {};
  return stat(file.c_str(), &status) == 0 ? std::optional(status.st_mtime * kSecond) : std::nullopt;
}

struct DatedRun {
  std::optional<int64_t> time_ns;  // absent if it is no run
  std::string name;

  bool operator<(const DatedRun& other) const { return std::tie(time_ns, name) < std::tie(other.time_ns, other.name); }
};

std::optional<int64_t> start_of(const fs::path& folder) {
  const std::vector<fs::path> files = run_files(folder);
  if (files.empty()) return std::nullopt;
  if (const auto listing = kept_listing(folder, content_stamp(files))) return listing->start_unix_ns;
  try {
    return read_run_info(files.front()).start_unix_ns;
  } catch (const Error&) {
    return modified_ns(files.front()).value_or(0);
  }
}

// The runs among the entries of `parent`, oldest first.
std::vector<DatedRun> by_start(const fs::path& parent, const std::vector<std::string>& names) {
  std::vector<DatedRun> runs(names.size());
  for_each_in_parallel(names.size(), [&](size_t i) { runs[i] = {start_of(parent / names[i]), names[i]}; });
  std::erase_if(runs, [](const DatedRun& run) { return !run.time_ns; });
  std::sort(runs.begin(), runs.end());
  return runs;
}

std::optional<int64_t> last_change_of(const std::string& folder) {
  if (const auto time = modified_ns(folder + "/run.db")) return time;
  const std::vector<fs::path> files = run_files(folder);
  return files.empty() ? std::nullopt : modified_ns(files.front());
}

}  // namespace

std::vector<fs::path> run_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const std::string& name : entry_names(folder)) {
    if (name == "run.db" || (name.starts_with("node-") && name.ends_with(".db"))) files.push_back(folder / name);
  }
  std::sort(files.begin(), files.end());
  return files;
}

std::vector<fs::path> list_runs(const fs::path& parent) {
  std::vector<fs::path> runs;
  for (const DatedRun& run : by_start(parent, entry_names(parent))) runs.push_back(parent / run.name);
  return runs;
}

std::vector<fs::path> latest_runs(size_t count) {
  // A file's time is coarse, and may be by another machine's clock.
  constexpr int64_t kFileTimeSlack = 5 * kSecond;
  const fs::path parent = kRunsFolder;
  std::vector<DatedRun> unread;
  for (std::string& name : entry_names(parent)) {
    if (const auto changed = last_change_of(parent.native() + '/' + name)) unread.push_back({changed, std::move(name)});
  }
  std::sort(unread.begin(), unread.end());

  // No run began after its file was last written. So read the last written, and then those that may yet beat them.
  std::vector<std::string> names;
  const auto take_next = [&] {
    names.push_back(std::move(unread.back().name));
    unread.pop_back();
  };
  while (!unread.empty() && names.size() < count) take_next();
  std::vector<DatedRun> runs = by_start(parent, names);
  const int64_t earliest = runs.empty() ? 0 : *runs.front().time_ns;
  while (!unread.empty() && *unread.back().time_ns + kFileTimeSlack >= earliest) take_next();
  if (names.size() > count) runs = by_start(parent, names);

  std::vector<fs::path> folders;
  for (size_t i = runs.size() - std::min(count, runs.size()); i < runs.size(); ++i)
    folders.push_back(parent / runs[i].name);
  return folders;
}

void make_runs_folder() {
  if (mkdir(kRunsFolder, 0777) != 0 && errno != EEXIST) throw folder_failure(kRunsFolder);
  const Fd file(open(gitignore_path().c_str(), O_WRONLY | O_CREAT | O_EXCL, 0666));
  if (file) write_all(file.get(), kIgnoreEverything);
}

void remove_empty_runs_folder() {
  if (entry_names(kRunsFolder).size() == 1 && try_read_file(gitignore_path(), kKiB) == kIgnoreEverything)
    unlink(gitignore_path().c_str());
  rmdir(kRunsFolder);
}

bool lies_in_runs_folder(const fs::path& folder) {
  std::error_code ignored;
  return fs::absolute(folder, ignored).lexically_normal().parent_path().filename() == kRunsFolder;
}

fs::path new_run_folder(const std::string& name) {
  constexpr size_t kLongestName = 60;
  std::string label = valid_utf8(fs::path(name).extension() == ".py" ? fs::path(name).stem().string() : name);
  const auto awkward = [](unsigned char letter) {
    return letter < 0x80 && !std::isalnum(letter) && letter != '_' && letter != '.';
  };
  std::replace_if(label.begin(), label.end(), awkward, '-');
  const std::string stem = format_local_time(unix_ns(), "%Y%m%d-%H%M%S-") + clip(label, kLongestName);
  make_runs_folder();
  for (int attempt = 1;; ++attempt) {
    fs::path folder = fs::path(kRunsFolder) / (attempt == 1 ? stem : fmt::format("{}-{}", stem, attempt));
    if (mkdir(folder.c_str(), 0777) == 0) return folder;
    if (errno != EEXIST) throw folder_failure(folder);
  }
}

bool has_automatic_name(const fs::path& folder) {
  constexpr std::string_view kForm = "00000000-000000-";
  const std::string name = folder.filename();
  const auto fits = [](char form, unsigned char letter) {
    return form == '0' ? std::isdigit(letter) != 0 : letter == '-';
  };
  return name.size() >= kForm.size() && std::equal(kForm.begin(), kForm.end(), name.begin(), fits);
}

fs::path named_run_folder(const std::string& name) {
  constexpr size_t kMostBytes = 200;
  const bool is_plain = !name.empty() && name.size() <= kMostBytes && name.find('/') == std::string::npos &&
                        name[0] != '.' && name[0] != '-' && printable(name) == name;
  if (!is_plain)
    throw Error(
        fmt::format("'{}' cannot name a run; choose a short word with no / that starts with neither . nor -", name));
  if (has_automatic_name(name))
    throw Error(fmt::format("'{}' has the form of an unnamed run's folder; start the name with a word", name));
  return fs::path(kRunsFolder) / name;
}

fs::path resolve_run(const std::string& argument) {
  std::error_code ignored;
  if (!argument.empty()) {
    const fs::path named = fs::path(kRunsFolder) / argument;
    if (!fs::exists(argument, ignored)) return fs::exists(named, ignored) ? named : fs::path(argument);
    // A run may be called "data" or "train.py", as something else here is.
    const bool is_bare = argument.find('/') == std::string::npos && argument[0] != '.';
    const bool is_run = !run_files(argument).empty() || argument.ends_with(".db");
    return is_bare && !is_run && !run_files(named).empty() ? named : fs::path(argument);
  }
  const auto runs = latest_runs(1);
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
