#include "knowledge/release.h"

#include <charconv>

namespace torchpulse {

Release parse_release(std::string_view version) {
  Release release;
  const char* end = version.data() + version.size();
  const char* dot = std::from_chars(version.data(), end, release.first).ptr;
  if (dot != version.data() && dot != end && *dot == '.') std::from_chars(dot + 1, end, release.second);
  return release;
}

}  // namespace torchpulse
