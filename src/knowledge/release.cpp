#include "knowledge/release.h"

#include <charconv>

namespace torchpulse {

std::optional<Release> parse_release(std::string_view version) {
  Release release;
  const char* end = version.data() + version.size();
  const auto [dot, error] = std::from_chars(version.data(), end, release.first);
  if (error != std::errc() || release.first < 0) return std::nullopt;
  if (dot != end && *dot == '.') std::from_chars(dot + 1, end, release.second);
  return release;
}

}  // namespace torchpulse
