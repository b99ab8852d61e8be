#include "launch/python.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/error.h"

namespace torchpulse {
namespace {

bool present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// Where a package can lie, for a program in prefix/bin: a build folder, `pip install --target`, an environment.
std::optional<fs::path> installed_package(const fs::path& prefix, const std::string& name) {
  std::vector<fs::path> parents = {prefix / "python", prefix};
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(prefix / "lib", ignored)) {
    if (!entry.path().filename().string().starts_with("python")) continue;
    parents.push_back(entry.path() / "site-packages");
    parents.push_back(entry.path() / "dist-packages");
  }
  for (const fs::path& parent : parents) {
    if (present(parent / name / "__init__.py")) return parent / name;
  }
  return std::nullopt;
}

// Only the Python itself knows what its .pth files and the system's packages give it. PYTHONPATH and the working
// folder would give the same to any Python, so they do not count.
bool has_torch(const fs::path& prefix) {
  constexpr const char* kQuestion =
      "import sys; sys.path[:] = filter(None, sys.path); from importlib.util import find_spec; "
      "sys.exit(not getattr(find_spec('torch'), 'origin', None))";
  if (installed_package(prefix, "torch")) return true;
  try {
    return capture({.words = {(prefix / "bin" / "python3").string(), "-E", "-c", kQuestion}}, 20 * kSecond).exit.ok();
  } catch (const Error&) {
    return false;
  }
}

fs::path own_prefix() { return executable_path().parent_path().parent_path(); }

void check_script(const std::string& path) {
  if (!present(path)) throw Error(fmt::format("{}: no such script or command; check the name and the folder", path));
  if (access(path.c_str(), R_OK) != 0) throw Error(fmt::format("{} is not readable; check its permissions", path));
  if (path.ends_with(".ipynb"))
    throw Error(fmt::format("{} is a notebook; put its training inside `with torchpulse.record():`", path));
  if (path.ends_with(".sh")) throw Error(fmt::format("{0} is a shell script; give it as a command: -- bash {0}", path));
}

}  // namespace

fs::path find_python() {
  if (const auto chosen = environment_variable("TORCHPULSE_PYTHON")) return *chosen;
  const fs::path beside = own_prefix() / "bin" / "python3";
  const auto active = environment_variable("VIRTUAL_ENV");
  if (active && present(fs::path(*active) / "bin" / "python")) return fs::path(*active) / "bin" / "python";
  const auto conda = environment_variable("CONDA_PREFIX");
  const bool own_is_venv = present(own_prefix() / "pyvenv.cfg");
  if (present(beside) && has_torch(own_prefix()) && (own_is_venv || !conda || !has_torch(*conda))) return beside;
  for (const char* name : {"python", "python3"}) {
    if (const auto found = find_in_path(name)) return *found;
  }
  if (present(beside)) return beside;
  throw Error("no python or python3 is in PATH; activate your environment or set TORCHPULSE_PYTHON");
}

fs::path package_folder() {
  if (const auto found = installed_package(own_prefix(), "torchpulse")) return *found;
  throw Error(fmt::format("the torchpulse Python package is not under {}; install the wheel again with pip",
                          own_prefix().string()));
}

fs::path boot_folder() { return package_folder() / "_boot"; }

std::map<std::string, std::string> python_environment() {
  std::string path = boot_folder().string();
  if (const auto users = environment_variable("PYTHONPATH")) path += ':' + *users;
  return {{"PYTHONPATH", path}};
}

Command python_module(const std::string& module, const std::vector<std::string>& arguments) {
  Command command{.words = {find_python().string(), "-m", module}, .environment = python_environment()};
  command.words.insert(command.words.end(), arguments.begin(), arguments.end());
  return command;
}

std::vector<std::string> user_command(const std::vector<std::string>& words) {
  const size_t start = !words.empty() && words[0] == "-u" ? 1 : 0;
  if (words.size() == start) throw Error("no script given; name one, as in train.py, or put a command after --");
  const std::string& first = words[start];
  const bool is_program =
      first.find('/') == std::string::npos ? find_in_path(first).has_value() : access(first.c_str(), X_OK) == 0;
  if (start == 0 && !first.ends_with(".py") && is_program) return words;
  if (first == "-m" && words.size() == start + 1) throw Error("-m needs a module, as in -m pkg.train");
  if (first == "-c" && words.size() == start + 1) throw Error("-c needs Python code, as in -c 'import train'");
  if (first != "-m" && first != "-c") check_script(first);
  std::vector<std::string> command = {find_python().string()};
  command.insert(command.end(), words.begin(), words.end());
  return command;
}

}  // namespace torchpulse
