#include <algorithm>

#include "base/text.h"
#include "present/terminal/screens.h"

namespace torchpulse {

std::string hanging(std::string_view text, int indent, const Terminal& terminal, const std::string& label) {
  std::string lines;
  for (const std::string& line : wrap(printable(text), std::clamp(terminal.columns, 40, 120) - indent)) {
    lines += (lines.empty() && !label.empty() ? label : std::string(indent, ' ')) + line + '\n';
  }
  return lines;
}

}  // namespace torchpulse
