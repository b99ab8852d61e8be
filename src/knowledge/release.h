#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>

namespace torchpulse {

// The first two numbers of a version of PyTorch, Python or macOS, or a CUDA capability.
struct Release {
  int first = 0;
  int second = 0;

  auto operator<=>(const Release&) const = default;
  std::string text() const { return std::to_string(first) + '.' + std::to_string(second); }
};

// "2.10.0+cpu" is 2.10, and "26" is 26.0. Nothing for text that starts with no number.
std::optional<Release> parse_release(std::string_view version);

// What the verbs other than doctor need.
constexpr Release kOldestSupportedPython = {3, 10};
constexpr Release kOldestSupportedTorch = {2, 1};

}  // namespace torchpulse
