#include "launch/sandbox.h"

#include <fmt/format.h>
#include <sys/file.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/units.h"
#include "launch/obstacle.h"
#include "launch/paths.h"
#include "launch/stand_ins.h"

namespace torchpulse {
namespace {

// A process of its own, so that it outlives us. It ends the groups in $1/groups, but never ours, $2. Where there
// is a /proc, a daemon that has left them is known by its environment; reading that of a stuck process may block.
constexpr const char* kJanitorScript = R"(
read -r nothing
for group in $(sort -u "$1/groups"); do
  [ "$group" -gt 1 ] && [ "$group" != "$2" ] && kill -s KILL -- "-$group"
done
for found in $(timeout -s KILL 5 grep -lszxF "TORCHPULSE_SANDBOX=$1" /proc/[0-9]*/environ); do
  found=${found#/proc/}
  kill -s KILL "${found%/environ}"
done
for pause in 0 1; do
  rm -rf "$1" && exit
  sleep $pause
  chmod -R u+rwx "$1"
done
rm -rf "$1"
)";

// DataLoader workers make sockets below the temporary folder, and hang if the path exceeds the 103 bytes that a Mac
// allows. The longest is that of PyTorch's manager of shared memory.
constexpr size_t kLongestFolder = 103 - std::string_view("/t/torch-shm-dir-123456/manager.sock").size();

std::map<std::string, std::string> trackers_switched_off(const fs::path& results) {
  return {{"WANDB_MODE", "disabled"},
          {"SWANLAB_MODE", "disabled"},
          {"NEPTUNE_MODE", "debug"},
          {"CLEARML_OFFLINE_MODE", "1"},
          {"COMET_AUTO_LOG_DISABLE", "1"},
          {"COMET_START_ONLINE", "0"},
          {"COMET_OFFLINE_DIRECTORY", (results / "comet").string()},
          {"TRACKIO_DIR", (results / "trackio").string()},
          {"MLFLOW_TRACKING_URI", "sqlite:///" + (results / "mlflow.db").string()}};
}

// A job may have put its data into $TMPDIR, and must find it under the new value too.
void link_users_temporary_files(const SandboxFolder& folder) {
  if (!environment_variable("TMPDIR")) return;
  for (const fs::path& entry : entries_of(users_temporary_folder(), 2000)) {
    std::error_code ignored;
    if (entry != folder.root) fs::create_symlink(entry, folder.temporary() / entry.filename(), ignored);
  }
}

// From the user's PATH. Given only its name, Python would take our stand-in for itself, and miss its environment.
fs::path program_of(const Command& command) {
  const std::string& name = command.words.at(0);
  const auto found = name.find('/') == name.npos ? find_in_path(name) : fs::path(name);
  if (found && access(found->c_str(), X_OK) == 0) return *found;
  const char* cause = std::strerror(found ? errno : ENOENT);
  throw Error(fmt::format("cannot start {}: {}; check the command and PATH", name, cause));
}

}  // namespace

Sandbox::Sandbox(Protection protection)
    : protection_(std::move(protection)),
      temporary_(kLongestFolder),
      folder_{real_path(temporary_.path())},
      no_input_(open("/dev/null", O_RDWR)) {
  for (const fs::path& part : {folder_.temporary(), folder_.results(), folder_.programs()}) fs::create_directory(part);
  create_caches();
  write_python_stand_ins(folder_);
  if (protection_.redirects_python) {
    write_file_command_stand_ins(folder_, environment());
    link_users_temporary_files(folder_);
  }
  Pipe lifeline;
  janitor_.emplace(
      Command{.words = {"/bin/sh", "-c", kJanitorScript, "sh", folder_.root.string(), std::to_string(getpgrp())},
              .environment = {{"PATH", "/usr/bin:/bin:" + environment_variable("PATH").value_or("")}},
              .in = lifeline.read.get(),
              .out = no_input_.get(),
              .err = no_input_.get(),
              .own_group = true});
  lifeline_ = std::move(lifeline.write);
}

Sandbox::~Sandbox() {
  lifeline_.close();
  janitor_->wait();
  cache_locks_.clear();
  // Deepest first. One that the command has filled, or that another sandbox holds, stays.
  for (const fs::path& folder : created_caches_) {
    const Fd lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY));
    if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) rmdir(folder.c_str());
  }
}

// The kernel can only leave a folder writable that exists.
void Sandbox::create_caches() {
  std::string list;
  for (const fs::path& folder : protection_.caches.folders) {
    std::error_code error;
    std::vector<fs::path> missing;
    for (fs::path part = folder; !fs::exists(part, error) && !error; part = part.parent_path()) {
      missing.push_back(part);
    }
    fs::create_directories(folder, error);
    if (error) continue;
    created_caches_.insert(created_caches_.begin(), missing.begin(), missing.end());
    cache_locks_.emplace_back(open(folder.c_str(), O_RDONLY | O_DIRECTORY));
    flock(cache_locks_.back().get(), LOCK_SH | LOCK_NB);
    list += folder.string() + '\0';
  }
  write_file(folder_.caches(), list);
}

// What torchpulse._sandbox reads.
std::map<std::string, std::string> Sandbox::environment() const {
  return {{"TORCHPULSE_SANDBOX", folder_.root.string()},
          {"TORCHPULSE_SANDBOX_REDIRECT", protection_.redirects_python ? "1" : ""},
          {"TORCHPULSE_SANDBOX_TMPDIR", users_temporary_folder().string()}};
}

Command Sandbox::enclose(Command command) const {
  command.words.at(0) = program_of(command);
  const std::vector<std::string> confine = {executable_path(), "confine",    "--level", level_name(protection_.level),
                                            "--folder",        folder_.root, "--"};
  command.words.insert(command.words.begin(), confine.begin(), confine.end());
  command.own_group = true;
  if (command.in < 0) command.in = no_input_.get();
  for (const auto& added : {trackers_switched_off(results()), protection_.caches.environment, environment()}) {
    for (const auto& [name, value] : added) command.environment[name] = value;
  }
  command.environment["PATH"] =
      folder_.programs().string() + ':' + environment_variable("PATH").value_or("/usr/bin:/bin");
  // Compilers and shells need a folder in which the kernel lets them write.
  if (protection_.redirects_python) command.environment["TMPDIR"] = folder_.temporary().string();
  return command;
}

std::optional<std::string> Sandbox::setup_failure() const { return try_read_file(folder_.failure(), kMiB); }

void Sandbox::require_started() const {
  if (const auto failure = setup_failure()) throw Error("the command was not started: " + *failure);
}

std::optional<std::string> Sandbox::gap() const { return try_read_file(folder_.gap(), kMiB); }

bool Sandbox::attached() const { return fs::exists(folder_.attached()); }

std::optional<std::string> Sandbox::obstacle(std::string_view output) const {
  if (!fs::exists(folder_.caches())) {
    return fmt::format("the script removed the trial's own folder, {}; set TMPDIR to a folder that it does not clear",
                       folder_.root.string());
  }
  return find_obstacle(protection_, output, names_only_in(folder_.python_copy()));
}

}  // namespace torchpulse
