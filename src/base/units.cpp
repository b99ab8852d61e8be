#include "base/units.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <ctime>

#include "base/clock.h"

namespace torchpulse {
namespace {

constexpr const char* kAbsent = "n/a";

bool showable(std::optional<double> value) { return value && std::isfinite(*value); }

std::string three_digits(double value) {
  const double size = std::abs(value);
  return fmt::format("{:.{}f}", value, size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2);
}

}  // namespace

std::string format_bytes(std::optional<double> bytes) {
  if (!showable(bytes)) return kAbsent;
  constexpr std::array kNames = {"B", "KiB", "MiB", "GiB", "TiB"};
  double value = *bytes;
  size_t unit = 0;
  for (; std::abs(value) >= 1023.5 && unit + 1 < kNames.size(); ++unit) value /= 1024;
  return unit == 0 ? fmt::format("{:.0f} B", value) : fmt::format("{} {}", three_digits(value), kNames[unit]);
}

std::string format_duration(std::optional<double> ns) {
  if (!showable(ns)) return kAbsent;
  const double size = std::abs(*ns);
  if (size < 999.5) return fmt::format("{:.0f} ns", *ns);
  if (size < 999.5e3) return three_digits(*ns / 1e3) + " µs";
  if (size < 999.5e6) return three_digits(*ns / 1e6) + " ms";
  if (size < 120e9) return three_digits(*ns / 1e9) + " s";
  const char* sign = *ns < 0 ? "-" : "";
  const double seconds = std::round(size / 1e9);
  if (seconds < 3600)
    return fmt::format("{}{:.0f} min {:.0f} s", sign, std::floor(seconds / 60), std::fmod(seconds, 60));
  const double minutes = std::round(seconds / 60);
  return fmt::format("{}{:.0f} h {:.0f} min", sign, std::floor(minutes / 60), std::fmod(minutes, 60));
}

std::string format_share(std::optional<double> share) {
  if (!showable(share)) return kAbsent;
  if (*share > 0 && *share < 0.005) return "<1%";
  return fmt::format("{:.0f}%", *share * 100);
}

std::string format_number(std::optional<double> value) {
  if (!value) return kAbsent;
  if (std::isnan(*value)) return "nan";
  const double size = std::abs(*value);
  if (size >= 999.95 && size < 1e12) return format_count(std::llround(*value));
  return fmt::format("{:.4g}", *value);
}

std::string format_count(int64_t count) {
  std::string text = std::to_string(count);
  const size_t sign = count < 0 ? 1 : 0;
  for (size_t end = text.size(); end > sign + 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string format_flops(double flops) {
  if (flops >= 0.9995e15) return fmt::format("{:.3g} PFLOP", flops / 1e15);
  if (flops >= 0.9995e12) return fmt::format("{:.3g} TFLOP", flops / 1e12);
  if (flops >= 0.9995e9) return fmt::format("{:.3g} GFLOP", flops / 1e9);
  return fmt::format("{:.3g} MFLOP", flops / 1e6);
}

std::string format_local_time(int64_t unix_ns, const char* pattern) {
  const time_t seconds = unix_ns / kSecond;
  tm parts{};
  std::array<char, 64> text{};
  if (!localtime_r(&seconds, &parts)) return kAbsent;
  return {text.data(), strftime(text.data(), text.size(), pattern, &parts)};
}

}  // namespace torchpulse
