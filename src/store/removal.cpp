#include "store/removal.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/clock.h"
#include "base/error.h"
#include "store/catalog.h"
#include "store/file_reader.h"
#include "store/folder_lock.h"
#include "store/listing.h"

namespace torchpulse {
namespace {

// Even a damaged run, or one of a newer format, has this.
bool has_our_mark(const fs::path& file) {
  constexpr size_t kApplicationIdAt = 68;
  std::array<char, kApplicationIdAt + 4> bytes{};
  const Fd handle(open(file.c_str(), O_RDONLY | O_NONBLOCK));
  if (read(handle.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) return false;
  const std::string_view head(bytes.data(), bytes.size());
  return head.starts_with("SQLite format 3") && head.ends_with("TPLS");
}

std::vector<fs::path> marked_run_files(const fs::path& folder) {
  std::vector<fs::path> files = run_files(folder);
  std::erase_if(files, [](const fs::path& file) { return !has_our_mark(file); });
  return files;
}

// The recorder may be on another machine, where the folder's lock does not show it.
bool may_be_recording(const fs::path& file) {
  constexpr int64_t kSilenceSeconds = 120;
  try {
    return read_run_info(file).status == Status::running;
  } catch (const Error&) {
    struct stat status {};
    return stat(file.c_str(), &status) != 0 || unix_ns() / kSecond - status.st_mtime < kSilenceSeconds;
  }
}

void remove_own_file(const fs::path& file) {
  if (unlink(file.c_str()) == 0 || errno == ENOENT) return;
  const char* cause = std::strerror(errno);
  throw Error(fmt::format("cannot delete {}: {}; check its permissions", file.string(), cause));
}

}  // namespace

void require_removable(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::exists(folder, ignored))
    throw Error(fmt::format("{}: no such run; `torchpulse runs` lists the runs", folder.string()));
  const std::vector<fs::path> files = marked_run_files(folder);
  if (files.empty())
    throw Error(fmt::format("{} is not a run's folder; `torchpulse runs` lists the runs", folder.string()));
  if (folder_is_locked(folder))
    throw Error(fmt::format("{} is still being recorded; delete it once it has ended", folder.string()));
  if (std::any_of(files.begin(), files.end(), may_be_recording)) {
    throw Error(
        fmt::format("{} may still be being recorded; try again two minutes after its last change", folder.string()));
  }
}

bool remove_run(const fs::path& folder) {
  require_removable(folder);
  std::error_code failure;
  const fs::path real = fs::canonical(folder, failure);
  if (failure) throw Error(fmt::format("cannot delete {}: {}", folder.string(), failure.message()));
  for (const fs::path& file : marked_run_files(real)) {
    remove_own_file(file);
    remove_own_file(file.string() + "-journal");
    remove_own_file(fs::path(file).replace_extension(".events"));
  }
  remove_own_file(real / kListingFile);
  // Shell completion puts a slash after a link's name.
  const fs::path entry = folder.has_filename() ? folder : folder.parent_path();
  if (lies_in_runs_folder(entry) && fs::is_symlink(entry, failure)) remove_own_file(entry);
  return real != fs::current_path(failure) && rmdir(real.c_str()) == 0;
}

}  // namespace torchpulse
