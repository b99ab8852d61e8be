#include "cli/run_place.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/text.h"
#include "store/catalog.h"

namespace torchpulse {

RunPlace::RunPlace(const std::string& out, const std::string& name, const std::string& script)
    : name_(name), folder_(out), is_ours_(out.empty()) {
  if (name.empty()) {
    if (out.empty()) folder_ = new_run_folder(script);
    return;
  }
  const fs::path named = named_run_folder(name);
  std::error_code failure;
  // The link to a run that has been deleted by other means.
  if (fs::is_symlink(named, failure) && !fs::exists(named, failure)) unlink(named.c_str());
  // The nodes of one job share a name, as they may a folder. Each has a file of another name than run.db.
  const bool is_same = out.empty() || fs::weakly_canonical(fs::absolute(named), failure) ==
                                          fs::weakly_canonical(fs::absolute(out), failure);
  if (fs::exists(named / "run.db", failure) || (fs::exists(named, failure) && !is_same)) {
    throw Error(fmt::format("there is already a run called {}; choose another name, or: torchpulse delete {}", name,
                            shell_join({name})));
  }
  // It would be listed twice.
  if (!is_same && lies_in_runs_folder(out))
    throw Error(fmt::format("in {} a run's folder is its name; leave out --out", kRunsFolder));
  make_runs_folder();
  if (out.empty()) folder_ = named;
  if (is_same) return;
  fs::create_directory_symlink(fs::absolute(out), named, failure);
  if (!failure) link_ = named;
  if (failure && failure != std::errc::file_exists)
    throw Error(fmt::format("cannot create {}: {}; leave out --name or --out", named.string(), failure.message()));
}

void RunPlace::abandon() const {
  if (!link_.empty()) unlink(link_.c_str());
  if (is_ours_) rmdir(folder_.c_str());
  if (is_ours_ || !name_.empty()) remove_empty_runs_folder();
}

}  // namespace torchpulse
