#include "doctor/doctor.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/outputs.h"
#include "cli/verbs.h"
#include "present/terminal/screens.h"
#include "sensors/apple/apple.h"
#include "sensors/machine.h"

namespace torchpulse {

int doctor_verb(Arguments& arguments) {
  bool json = false;
  std::string snapshot;
  arguments.flag("--json", json, "Print the checks as JSON");
  arguments.option("--snapshot", "FILE", snapshot, "Also save a Mac's raw sensor readings, for a bug report");
  arguments.parse();

  if (!snapshot.empty()) {
    refuse_to_replace_other_file(snapshot, OutputKind::snapshot);
    write_file(snapshot, take_snapshot());
    fmt::print(stderr, "Wrote {}\n", printable(snapshot));
  }
  if (Terminal::of(STDERR_FILENO).interactive) fmt::print(stderr, "Loading PyTorch and training a small model...\n");
  const auto checkup = doctor::examine_machine(Machine().read_settled(300 * kMillisecond));
  fmt::print("{}", json ? dump_json(doctor::checkup_json(checkup)) + '\n'
                        : doctor::doctor_screen(checkup, Terminal::of(STDOUT_FILENO)));
  return checkup.ok() ? 0 : 1;
}

}  // namespace torchpulse
