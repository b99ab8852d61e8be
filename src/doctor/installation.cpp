// Python, PyTorch, the system and the GPU's driver.
#include <fmt/format.h>

#include "doctor/checks.h"
#include "knowledge/features.h"
#include "launch/reply.h"

namespace torchpulse::doctor {
namespace {

bool is_arm_python(const Json& python) { return text_at(python, "machine") == "arm64"; }

bool has_apple_silicon(const Json& python) {
  const std::string chip = text_at(python, "chip");
  // Rosetta calls the processor "VirtualApple".
  return is_arm_python(python) || python.value("translated", false) || chip.find("Apple") != std::string::npos;
}

std::string macos_version(const Json& python) {
  const std::string reported = text_at(python, "macos");
  return reported.empty() || parse_release(reported) == Release{10, 16} ? text_at(python, "kernel_macos") : reported;
}

// An Intel Mac need not have a GPU that PyTorch can use.
Grade grade_of_missing_mps(const Json& python) { return has_apple_silicon(python) ? Grade::fail : Grade::notice; }

std::string upgrade_torch(const Json& python) {
  return fmt::format("{} -m pip install --upgrade torch", text_at(python, "path"));
}

std::string remedy_for_unavailable_mps(const Json& python, Release torch) {
  if (!has_apple_silicon(python)) return "Training will use the CPU.";
  if (!is_arm_python(python)) return "Use an arm64 Python, as above.";
  if (check_macos_version(python, torch).grade == Grade::fail) return "Update macOS, as above.";
  return "macOS is new enough, whatever PyTorch's own message says. A virtual machine or a sandbox hides the GPU: run "
         "this in a terminal on the Mac itself.";
}

}  // namespace

bool is_mac(const Json& python) { return text_at(python, "system") == "Darwin"; }

Check check_python_version(const Json& python) {
  const std::string version = text_at(python, "version");
  Check check{"python-version", Grade::pass, fmt::format("Python {} at {}", version, text_at(python, "path"))};
  if (parse_release(version) < kOldestSupportedPython) {
    check.grade = Grade::notice;
    check.advice = "It can train, but run, tune, check and bench need Python 3.10 or later.";
  }
  return check;
}

Check check_architecture(const Json& python) {
  if (is_arm_python(python) && !python.value("translated", false)) {
    return {"python-architecture", Grade::pass, "Python is arm64, and not under Rosetta"};
  }
  if (!has_apple_silicon(python)) return {"python-architecture", Grade::notice, "This Mac has an Intel processor"};
  return {"python-architecture", Grade::fail,
          fmt::format("Python is {} and runs under Rosetta", text_at(python, "machine")),
          "Install an arm64 Python (from python.org, Homebrew in /opt/homebrew, or Miniforge), make a new environment "
          "with it, and untick \"Open using Rosetta\" for your terminal."};
}

Check check_torch_version(const std::string& version, const Json& python) {
  const auto torch = parse_release(version);
  if (!torch) return {"torch-version", Grade::notice, fmt::format("PyTorch's version, '{}', cannot be read", version)};
  const Release first_with_mps = *first_torch_with(Feature::tensors, DeviceKind::mps);
  if (torch < first_with_mps) {
    return {"torch-version", Grade::fail,
            fmt::format("PyTorch {} is older than {}, the first release that uses a Mac's GPU", version,
                        first_with_mps.text()),
            "Run: " + upgrade_torch(python)};
  }
  const std::string is_new_enough = fmt::format("PyTorch {} is {} or later", version, first_with_mps.text());
  if (torch < kOldestSupportedTorch) {
    return {"torch-version", Grade::notice, is_new_enough,
            fmt::format("It can train, but run, tune, check and bench need {} or later: {}",
                        kOldestSupportedTorch.text(), upgrade_torch(python))};
  }
  return {"torch-version", Grade::pass, is_new_enough};
}

Check check_macos_version(const Json& python, Release torch) {
  const std::string version = macos_version(python);
  const auto macos = parse_release(version);
  const Release needed = oldest_macos_for(torch);
  const std::string need = fmt::format("PyTorch {} needs {} or later for the GPU", torch.text(), needed.text());
  if (!macos || macos == Release{10, 16}) {
    return {"macos-version", Grade::notice, "The version of macOS is unknown; " + need, "See it with: sw_vers"};
  }
  Check check{"macos-version", Grade::pass, fmt::format("macOS {}; {}", version, need)};
  if (macos >= needed) return check;
  check.grade = grade_of_missing_mps(python);
  check.advice = fmt::format("Update macOS to {} or later", needed.text());
  if (const auto beyond = first_torch_beyond(*macos)) {
    check.advice += fmt::format(", or run: {} -m pip install 'torch<{}'", text_at(python, "path"), beyond->text());
  }
  return check;
}

std::vector<Check> check_mps(const Json& python, const Json& backends, Release torch) {
  const Grade missing = grade_of_missing_mps(python);
  if (!backends.value("mps_built", false)) {
    return {{"mps-built", missing, "This PyTorch was built without MPS, the back end for a Mac's GPU",
             missing == Grade::fail ? "With an arm64 Python, run: " + upgrade_torch(python) + " --force-reinstall"
                                    : "Training will use the CPU."}};
  }
  const Check built{"mps-built", Grade::pass, "torch.backends.mps.is_built() is True"};
  if (backends.value("mps_available", false)) {
    return {built, {"mps-available", Grade::pass, "torch.backends.mps.is_available() is True"}};
  }
  return {built,
          {"mps-available", missing, "torch.backends.mps.is_available() is False",
           remedy_for_unavailable_mps(python, torch)}};
}

Check check_cuda(const Json& python, const Json& backends, const Reading& sensors) {
  const std::string cuda = text_at(backends, "cuda_version");
  if (backends.value("cuda_available", false)) {
    return {"gpu", Grade::pass, fmt::format("CUDA {} and its driver work: {}", cuda, text_at(backends, "cuda_name"))};
  }
  if (sensors.gpus.empty()) return {"gpu", Grade::notice, "No GPU was found", "Training will use the CPU."};
  const std::string& card = sensors.gpus.front().name;
  if (cuda.empty()) {
    return {"gpu", Grade::fail, fmt::format("This machine has a GPU ({}), but this PyTorch has no CUDA", card),
            "Install a CUDA build of PyTorch; pytorch.org/get-started gives the command."};
  }
  if (const Json& variables = python.at("environment"); variables.contains("CUDA_VISIBLE_DEVICES")) {
    const std::string visible = text_at(variables, "CUDA_VISIBLE_DEVICES");
    if (text_at(backends, "cuda_warning").empty() || visible.empty()) {
      return {"gpu", Grade::notice, fmt::format("CUDA_VISIBLE_DEVICES='{}' hides the GPU ({})", visible, card),
              "Unset it to train on the GPU."};
    }
  }
  const std::string warning = first_line(text_at(backends, "cuda_warning"));
  return {"gpu", Grade::fail,
          fmt::format("CUDA {} cannot use the GPU ({}){}", cuda, card, warning.empty() ? "" : ": " + warning),
          "Update the NVIDIA driver, or install a PyTorch built for the CUDA version that nvidia-smi shows."};
}

}  // namespace torchpulse::doctor
