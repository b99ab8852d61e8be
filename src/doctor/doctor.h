// Is this machine ready to train?
#pragma once

#include <string>
#include <vector>

#include "launch/worker.h"
#include "sensors/reading.h"

namespace torchpulse::doctor {

enum class Grade { pass, notice, fail };

struct Check {
  std::string id;
  Grade grade = Grade::pass;
  std::string detail;
  std::string advice;
};

struct Checkup {
  std::string device_type;  // empty if PyTorch could not say
  std::string device_name;
  std::vector<Check> checks;

  bool ok() const;
};

// Examines the user's Python. Whatever is wrong with it becomes a check.
Checkup examine_machine(const Reading& sensors);

// The same, for the Python behind `ask`.
Checkup examine(const Ask& ask, const Reading& sensors);

Json checkup_json(const Checkup& checkup);

}  // namespace torchpulse::doctor
