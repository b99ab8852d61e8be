// The user's Python, and our package inside it.
#pragma once

#include "base/process.h"

namespace torchpulse {

// TORCHPULSE_PYTHON; else the active environment's Python; else the one beside this program if it has torch; else
// the one in PATH. Throws Error if there is none.
fs::path find_python();

// The folder of the torchpulse package that belongs to this program. Throws Error.
fs::path package_folder();

// Holds the sitecustomize.py that loads the package and starts its plug-ins.
fs::path boot_folder();

// What makes a Python process able to `import torchpulse`, wherever that is installed.
std::map<std::string, std::string> python_environment();

// `python -m module arguments`, with python_environment().
Command python_module(const std::string& module, const std::vector<std::string>& arguments = {});

// What the user typed after a verb, as a command: SCRIPT.py gets Python in front. Throws Error for a missing script.
std::vector<std::string> user_command(const std::vector<std::string>& words);

}  // namespace torchpulse
