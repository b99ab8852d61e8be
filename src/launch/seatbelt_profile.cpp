#include "launch/seatbelt_profile.h"

namespace torchpulse {
namespace {

std::string scheme_string(const std::string& text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') literal += '\\';
    literal += c;
  }
  return literal + '"';
}

}  // namespace

std::string seatbelt_profile(const std::vector<fs::path>& writable) {
  // The last rule that matches decides.
  std::string profile = "(version 1)\n(allow default)\n(deny file-write*)\n(allow file-write* (subpath \"/dev\"))\n";
  for (const fs::path& folder : writable) profile += "(allow file-write* (subpath " + scheme_string(folder) + "))\n";
  return profile;
}

}  // namespace torchpulse
