// Where runs are found.
#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace torchpulse {

constexpr const char* kRunsFolder = "torchpulse-runs";

// The run files in a run's folder: one for each node.
std::vector<fs::path> run_files(const fs::path& folder);

// The runs in `parent`, oldest first.
std::vector<fs::path> list_runs(const fs::path& parent = kRunsFolder);

// The last `count` of list_runs(), found without reading the others where their files' times allow it.
std::vector<fs::path> latest_runs(size_t count);

// Creates kRunsFolder, with a .gitignore that keeps it out of the user's commits. Throws Error.
void make_runs_folder();
// Removes kRunsFolder if it holds nothing but that file.
void remove_empty_runs_folder();
bool lies_in_runs_folder(const fs::path& folder);

// kRunsFolder/<time>-<name>, which no other run has or will take. Throws Error if it cannot be created.
fs::path new_run_folder(const std::string& name);

// Whether it has the form that new_run_folder() gives.
bool has_automatic_name(const fs::path& folder);

// kRunsFolder/<name>, for `run --name`. It is not created. Throws Error if no folder should be called so.
fs::path named_run_folder(const std::string& name);

// What the user means by RUN: a path, or the name of a run in kRunsFolder, or if empty the latest. Throws Error.
fs::path resolve_run(const std::string& argument);

// The folders of this user's runs that are being recorded on this machine now.
std::vector<fs::path> live_runs();

// Lists `folder` among live_runs() for as long as it lives. Failure is silent: the run matters more.
class LiveRun {
 public:
  explicit LiveRun(const fs::path& folder);
  LiveRun(const LiveRun&) = delete;
  LiveRun& operator=(const LiveRun&) = delete;
  ~LiveRun();

  // To be called now and then: systems delete what lies in /tmp untouched for days, as macOS does after three.
  void refresh();

 private:
  fs::path folder_, entry_;
  Fd lock_;
};

}  // namespace torchpulse
