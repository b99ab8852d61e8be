#include "tune/failure.h"

#include "base/secrets.h"
#include "base/text.h"
#include "knowledge/shortage.h"

namespace torchpulse::tune {

bool says_out_of_memory(std::string_view output) { return shortage_in(cause_of_failure(output)) != Shortage::none; }

std::string cause_of_failure(std::string_view output) {
  // An exception's line follows the indented lines of its traceback; advice and progress bars may come after it.
  const size_t traceback = output.rfind("Traceback (most recent call last):");
  std::string cause;
  bool indented = false;
  for (const std::string& line : split(output.substr(traceback == output.npos ? 0 : traceback), '\n')) {
    if (line.empty()) continue;
    cause = line;
    if (traceback != output.npos && indented && line[0] != ' ') break;
    indented = line[0] == ' ';
  }
  return clip(printable(text_without_secrets(cause, output)), 300);
}

void hide_secrets(Measurement& measurement) {
  measurement.detail = text_without_secrets(measurement.detail, measurement.output);
  for (std::string& warning : measurement.warnings) warning = text_without_secrets(warning);
  for (SettingStatus& status : measurement.statuses) status.reason = text_without_secrets(status.reason);
}

}  // namespace torchpulse::tune
