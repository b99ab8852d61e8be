#include "record/run_info.h"

#include <sys/utsname.h>

#include "base/clock.h"
#include "base/process.h"
#include "base/secrets.h"
#include "record/project_file.h"
#include "sensors/apple/apple.h"

namespace torchpulse {
namespace {

// By name, never by pattern: no other variable can be known to hold no secret.
constexpr const char* kSpeedVariables[] = {"CUDA_VISIBLE_DEVICES",
                                           "CUDA_LAUNCH_BLOCKING",
                                           "CUBLAS_WORKSPACE_CONFIG",
                                           "NVIDIA_TF32_OVERRIDE",
                                           "PYTORCH_ALLOC_CONF",
                                           "PYTORCH_CUDA_ALLOC_CONF",
                                           "PYTORCH_ENABLE_MPS_FALLBACK",
                                           "PYTORCH_MPS_HIGH_WATERMARK_RATIO",
                                           "PYTORCH_MPS_LOW_WATERMARK_RATIO",
                                           "PYTORCH_MPS_FAST_MATH",
                                           "PYTORCH_MPS_PREFER_METAL",
                                           "OMP_NUM_THREADS",
                                           "MKL_NUM_THREADS",
                                           "TORCH_COMPILE_DISABLE",
                                           "TORCHDYNAMO_DISABLE"};

}  // namespace

std::string run_name(const std::vector<std::string>& command) {
  for (size_t i = 0; i < command.size(); ++i) {
    const std::string& word = command[i];
    if (word == "-c") break;
    if (word == "-m" && i + 1 < command.size() && !command[i + 1].starts_with("torch.distributed"))
      return command[i + 1];
    if (word.ends_with(".py") || word.ends_with(".sh")) return fs::path(word).filename();
  }
  return command.empty() ? "run" : fs::path(command[0]).filename();
}

RunInfo describe_run(const std::string& name, const std::vector<std::string>& command) {
  RunInfo info{.name = name.empty() ? run_name(command) : name, .command = without_secrets(command)};
  std::error_code ignored;
  info.working_folder = fs::current_path(ignored);
  info.ignored_findings = read_project_file(info.working_folder).ignored_findings;
  info.torchpulse_version = TORCHPULSE_VERSION;
  info.start_unix_ns = unix_ns();
  info.recorder_pid = getpid();
  info.host = host_name();
  utsname system{};
  uname(&system);
  info.system = has_apple_sensors() ? "macos" : "linux";
  info.system_version = system.release;
  for (const char* variable : kSpeedVariables) {
    if (const char* value = std::getenv(variable)) info.environment[variable] = value;
  }
  return info;
}

}  // namespace torchpulse
