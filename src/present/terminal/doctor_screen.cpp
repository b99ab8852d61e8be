#include <fmt/format.h>

#include <algorithm>

#include "doctor/doctor.h"
#include "present/terminal/screens.h"

namespace torchpulse::doctor {
namespace {

std::string grade_label(Grade grade, const Terminal& terminal) {
  if (grade == Grade::fail) return terminal.paint(Ink::red, "FAIL  ");
  return grade == Grade::notice ? terminal.paint(Ink::yellow, "note  ") : terminal.paint(Ink::green, "ok    ");
}

std::string doctor_verdict(const Checkup& checkup) {
  const auto failed = std::count_if(checkup.checks.begin(), checkup.checks.end(),
                                    [](const Check& check) { return check.grade == Grade::fail; });
  if (failed > 0) return fmt::format("Not ready: {} check{} failed.", failed, failed == 1 ? "" : "s");
  return fmt::format("Ready to train on the {}{}, with device \"{}\".", checkup.device_type == "cpu" ? "CPU" : "GPU",
                     checkup.device_name.empty() ? "" : " (" + checkup.device_name + ")", checkup.device_type);
}

}  // namespace

std::string doctor_screen(const Checkup& checkup, const Terminal& terminal) {
  std::string screen;
  for (const Check& check : checkup.checks) {
    screen += hanging(check.detail, 6, terminal, grade_label(check.grade, terminal));
    if (!check.advice.empty()) screen += hanging(check.advice, 9, terminal, "      -> ");
  }
  return screen + '\n' + hanging(doctor_verdict(checkup), 0, terminal);
}

}  // namespace torchpulse::doctor
