// The most that a GPU can do, from its design. docs/gpu-time.md gives the method.
#pragma once

#include <optional>
#include <string_view>

#include "base/operator_traits.h"
#include "knowledge/release.h"

namespace torchpulse {

// FLOPs a second for dense products, and bytes a second. Each is absent unless it is known.
struct Peaks {
  std::optional<double> float64, float32, tf32, half, eight_bit;
  std::optional<double> bandwidth;

  std::optional<double> flops_for(Arithmetic arithmetic, bool uses_tf32) const;
};

Peaks nvidia_peaks(std::string_view name, Release capability, double multiprocessors, double clock_mhz);
// `name` is as "Apple M2 Pro".
Peaks apple_peaks(std::string_view name, double cores, double clock_mhz);

}  // namespace torchpulse
