#include "doctor/doctor.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/clock.h"
#include "base/error.h"
#include "base/secrets.h"
#include "doctor/checks.h"
#include "launch/python.h"
#include "launch/reply.h"

namespace torchpulse::doctor {
namespace {

// The first import of a large PyTorch from a cold disk can take a minute.
constexpr int64_t kDoctorPatience = 120 * kSecond;

// Valid in any Python. It skips the package's __init__, which needs 3.10.
constexpr const char* kStartDoctor = R"(
import runpy, sys, types
if sys.version_info < (3, 7):
    sys.exit("version %d.%d is too old" % sys.version_info[:2])
package = sys.modules["torchpulse"] = types.ModuleType("torchpulse")
package.__path__ = [sys.argv[1]]
runpy.run_module("torchpulse._doctor")
)";

Check no_python(const std::string& why) {
  return {"python-version", Grade::fail, why,
          "Install Python 3.10 or later and activate its environment, or set TORCHPULSE_PYTHON to it."};
}

std::string pip_command(const Json& python, const char* options) {
  return fmt::format("{} -m pip install {}torch", text_at(python, "path"), options);
}

// Nothing, after adding the reason to `checks`, if PyTorch cannot be used.
std::optional<std::string> load_torch(const Ask& ask, const Json& python, std::vector<Check>& checks) {
  const Reply found = ask("locate", {});
  if (found.ok() && found.value.is_null()) {
    checks.push_back({"torch-import", Grade::fail, "PyTorch is not installed for this Python",
                      "Activate the environment that has it, or run: " + pip_command(python, "")});
    return std::nullopt;
  }
  const std::string file = found.ok() ? found.value.get<std::string>() : "";
  if (file.ends_with("/torch.py")) {
    checks.push_back({"torch-import", Grade::fail, file + " hides PyTorch", "Give that file another name."});
    return std::nullopt;
  }
  const Reply loaded = ask("load", {});
  if (!loaded.ok()) {
    checks.push_back({"torch-import", Grade::fail, "import torch failed: " + loaded.error,
                      "The installation is broken or was made for another Python or processor. Run: " +
                          pip_command(python, "--force-reinstall ")});
    return std::nullopt;
  }
  checks.push_back({"torch-import", Grade::pass, "PyTorch loads from " + fs::path(file).parent_path().string()});
  return loaded.value.get<std::string>();
}

void append(std::vector<Check>& checks, const std::vector<Check>& more) {
  checks.insert(checks.end(), more.begin(), more.end());
}

void find_device(const Ask& ask, const Json& python, Release torch, const Reading& sensors, Checkup& checkup) {
  const Reply backends = ask("backends", {});
  if (!backends.ok()) {
    checkup.checks.push_back({"gpu", Grade::fail, "Asking PyTorch for a GPU failed: " + backends.error,
                              "Update the system or the GPU's driver, then run: " + pip_command(python, "--upgrade ")});
    return;
  }
  checkup.device_type = "cpu";
  checkup.device_name = sensors.host.cpu_name;
  if (is_mac(python)) {
    append(checkup.checks, check_mps(python, backends.value, torch));
    if (const std::string chip = text_at(python, "chip"); !chip.empty()) checkup.device_name = chip;
    if (backends.value.value("mps_available", false)) checkup.device_type = "mps";
    return;
  }
  checkup.checks.push_back(check_cuda(python, backends.value, sensors));
  if (backends.value.value("cuda_available", false)) {
    checkup.device_type = "cuda";
    checkup.device_name = text_at(backends.value, "cuda_name");
  }
}

void examine_python(const Ask& ask, const Reading& sensors, Checkup& checkup) {
  const Reply python = ask("python", {});
  if (!python.ok()) return checkup.checks.push_back(no_python(python.error));
  checkup.checks.push_back(check_python_version(python.value));
  if (is_mac(python.value)) checkup.checks.push_back(check_architecture(python.value));
  if (const auto version = load_torch(ask, python.value, checkup.checks)) {
    // A version that cannot be read is held to the least that any release needs.
    const Release torch = parse_release(*version).value_or(kOldestSupportedTorch);
    checkup.checks.push_back(check_torch_version(*version, python.value));
    if (is_mac(python.value)) checkup.checks.push_back(check_macos_version(python.value, torch));
    find_device(ask, python.value, torch, sensors, checkup);
  }
  append(checkup.checks, check_mps_environment(python.value));
}

}  // namespace

bool Checkup::ok() const {
  return std::none_of(checks.begin(), checks.end(), [](const Check& check) { return check.grade == Grade::fail; });
}

Checkup examine(const Ask& ask, const Reading& sensors) {
  Checkup checkup;
  examine_python(ask, sensors, checkup);
  const bool usable = !checkup.device_type.empty();
  if (usable) checkup.checks.push_back(check_tensor(ask, checkup.device_type));
  const bool computes = usable && checkup.checks.back().grade == Grade::pass;
  append(checkup.checks, check_sensors(sensors));
  if (computes && checkup.device_type == "mps") checkup.checks.push_back(check_command_buffers(ask));
  if (computes) checkup.checks.push_back(check_training(ask, checkup.device_type));
  // Details quote errors, and a checkup is made to be pasted into a bug report.
  for (Check& check : checkup.checks) check.detail = text_without_secrets(check.detail);
  return checkup;
}

Checkup examine_machine(const Reading& sensors) {
  const std::string package = package_folder().string();
  std::optional<Worker> worker;
  const Ask ask = [&](const std::string& call, const Json& arguments) {
    try {
      if (!worker) worker.emplace(Command{.words = {find_python().string(), "-c", kStartDoctor, package}});
      return worker->ask(call, arguments, kDoctorPatience);
    } catch (const Error& error) {
      return Reply{.error = error.what()};
    }
  };
  return examine(ask, sensors);
}

Json checkup_json(const Checkup& checkup) {
  Json checks = Json::array();
  for (const Check& check : checkup.checks) {
    checks.push_back({{"id", check.id},
                      {"ok", check.grade != Grade::fail},
                      {"notice", check.grade == Grade::notice},
                      {"detail", check.detail},
                      {"advice", text_or_null(check.advice)}});
  }
  return {{"schema", 1},
          {"ok", checkup.ok()},
          {"device", {{"type", text_or_null(checkup.device_type)}, {"name", text_or_null(checkup.device_name)}}},
          {"checks", checks}};
}

}  // namespace torchpulse::doctor
