#include "launch/stand_ins.h"

#include <fmt/format.h>

#include "base/text.h"
#include "launch/python.h"

namespace torchpulse {
namespace {

// Runs the program of its own name that comes after it in PATH.
constexpr const char* kPythonStandIn = R"(#!/bin/sh
boot={boot} own={own} name={name} passed=
case ":$PYTHONPATH:" in *":$boot:"*) ;; *) export PYTHONPATH="$boot${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac
case ":$PATH:" in *":$own:"*) ;; *) passed=1 ;; esac
set -f
IFS=:
for folder in $PATH; do
  if [ "$folder" = "$own" ]; then
    passed=1
  elif [ "$passed" ] && [ -f "${{folder:-.}}/$name" ] && [ -x "${{folder:-.}}/$name" ]; then
    exec "${{folder:-.}}/$name" "$@"
  fi
done
echo "$name: not found" >&2
exit 127
)";

void write_program(const fs::path& path, const std::string& text) {
  write_file(path, text);
  fs::permissions(path, fs::perms::owner_all);
}

}  // namespace

void write_python_stand_ins(const SandboxFolder& folder) {
  for (const char* name : {"python", "python3", "torchrun"}) {
    if (!find_in_path(name)) continue;
    write_program(folder.programs() / name,
                  fmt::format(fmt::runtime(kPythonStandIn), fmt::arg("boot", shell_join({boot_folder()})),
                              fmt::arg("own", shell_join({folder.programs()})), fmt::arg("name", name)));
  }
}

void write_file_command_stand_ins(const SandboxFolder& folder, std::map<std::string, std::string> environment) {
  environment["PYTHONPATH"] = boot_folder().string();
  environment["TORCHPULSE_PLUGINS"] = "";
  std::string exports;
  for (const auto& [name, value] : environment) exports += fmt::format("export {}={}\n", name, shell_join({value}));
  // By its path, so that the working folder is not searched for modules.
  const fs::path script = package_folder() / "_sandbox" / "file_commands.py";
  const fs::path python = find_python();
  const fs::path program = python.has_parent_path() ? fs::absolute(python) : find_in_path(python).value_or(python);
  for (const char* name : {"cp", "ln", "mkdir", "mv", "rm", "rmdir", "tee", "touch"}) {
    write_program(folder.programs() / name,
                  fmt::format("#!/bin/sh\n{}exec {} \"$@\"\n", exports, shell_join({program, script, name})));
  }
}

}  // namespace torchpulse
