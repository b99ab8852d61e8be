// The judgements of doctor. `python` and `backends` are the replies to the calls of those names.
#pragma once

#include "doctor/doctor.h"
#include "knowledge/release.h"

namespace torchpulse::doctor {

bool is_mac(const Json& python);
Check check_python_version(const Json& python);
Check check_architecture(const Json& python);
Check check_torch_version(const std::string& version, const Json& python);
Check check_macos_version(const Json& python, Release torch);
std::vector<Check> check_mps(const Json& python, const Json& backends, Release torch);
Check check_cuda(const Json& python, const Json& backends, const Reading& sensors);
std::vector<Check> check_mps_environment(const Json& python);
std::vector<Check> check_sensors(const Reading& sensors);

Check check_tensor(const Ask& ask, const std::string& device);
Check check_command_buffers(const Ask& ask);
Check check_training(const Ask& ask, const std::string& device);

}  // namespace torchpulse::doctor
