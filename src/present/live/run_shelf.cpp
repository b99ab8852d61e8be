#include "present/live/run_shelf.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "store/catalog.h"
#include "store/file_reader.h"

namespace torchpulse::live {
namespace {

fs::path one_spelling(const fs::path& path) {
  std::error_code ignored;
  return (fs::weakly_canonical(fs::absolute(path, ignored), ignored) / "").parent_path();
}

// A run may be named by its folder or by its file.
std::vector<fs::path> files_of_run(const fs::path& run) {
  std::error_code ignored;
  return fs::is_regular_file(run, ignored) ? std::vector{run} : run_files(run);
}

int64_t start_or_zero(const fs::path& run) {
  try {
    const std::vector<fs::path> files = files_of_run(run);
    return files.empty() ? 0 : read_run_info(files.front()).start_unix_ns;
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace

std::string run_id(const fs::path& folder) { return fmt::format("{:016x}", std::hash<std::string>()(folder.string())); }

std::string run_stamp(const fs::path& folder) {
  std::string stamp;
  std::error_code ignored;
  for (const fs::path& file : files_of_run(folder)) {
    const auto written = static_cast<int64_t>(fs::last_write_time(file, ignored).time_since_epoch().count());
    stamp += fmt::format("{} {} ", written, fs::file_size(file, ignored));
  }
  return stamp;
}

RunShelf::RunShelf(const fs::path& parent) : parent_(one_spelling(parent)) {
  std::error_code ignored;
  project_ = one_spelling(fs::absolute(parent, ignored).parent_path());
}

void RunShelf::add(const fs::path& folder) { starts_.try_emplace(one_spelling(folder), 0); }

void RunShelf::refresh() {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(parent_, ignored)) {
    if (entry.is_directory(ignored)) add(entry.path());
  }
  // A new run may have taken the folder of one that was deleted.
  for (const fs::path& folder : live_runs()) starts_[one_spelling(folder)] = 0;
  std::erase_if(starts_, [&ignored](const auto& known) { return !fs::exists(known.first, ignored); });
  runs_.clear();
  for (auto& [folder, start] : starts_) {
    if (start == 0) start = start_or_zero(folder);
    if (start != 0 || !files_of_run(folder).empty()) runs_.push_back(folder);
  }
  std::stable_sort(runs_.begin(), runs_.end(), [this](auto& a, auto& b) { return starts_.at(a) > starts_.at(b); });
}

std::optional<fs::path> RunShelf::latest() const {
  for (const fs::path& folder : runs_) {
    const bool is_within = *folder.lexically_relative(project_).begin() != "..";
    if (is_within || folder.parent_path() == parent_) return folder;
  }
  return std::nullopt;
}

std::optional<fs::path> RunShelf::find(std::string_view id) const {
  const auto found = std::find_if(runs_.begin(), runs_.end(), [id](auto& folder) { return run_id(folder) == id; });
  return found == runs_.end() ? std::nullopt : std::optional(*found);
}

}  // namespace torchpulse::live
