#include "knowledge/peaks.h"

#include <algorithm>
#include <array>

namespace torchpulse {
namespace {

// FLOPs of one multiprocessor in one cycle; 0 for none.
struct NvidiaDesign {
  Release capability;
  double float64, float32, tf32, half, eight_bit;
  double highest_mhz = 1e9;  // at which tensor cores run
};

constexpr std::array kNvidiaDesigns = {
    NvidiaDesign{{7, 0}, 64, 128, 0, 1024, 0},          NvidiaDesign{{7, 5}, 4, 128, 0, 1024, 2048},
    NvidiaDesign{{8, 0}, 128, 128, 1024, 2048, 4096},   NvidiaDesign{{8, 6}, 4, 256, 512, 1024, 2048},
    NvidiaDesign{{8, 9}, 4, 256, 512, 1024, 2048},      NvidiaDesign{{9, 0}, 256, 256, 2048, 4096, 8192, 1830},
    NvidiaDesign{{10, 0}, 128, 256, 4096, 8192, 16384}, NvidiaDesign{{12, 0}, 4, 256, 512, 1024, 2048}};

struct AppleChip {
  std::string_view name;
  double gigabytes_per_s;
  double full_cores = 0, binned_gigabytes_per_s = 0;
};

constexpr std::array kAppleChips = {AppleChip{"M1", 68},
                                    AppleChip{"M1 Pro", 200},
                                    AppleChip{"M1 Max", 400},
                                    AppleChip{"M1 Ultra", 800},
                                    AppleChip{"M2", 100},
                                    AppleChip{"M2 Pro", 200},
                                    AppleChip{"M2 Max", 400},
                                    AppleChip{"M2 Ultra", 800},
                                    AppleChip{"M3", 100},
                                    AppleChip{"M3 Pro", 150},
                                    AppleChip{"M3 Max", 400, 40, 300},
                                    AppleChip{"M3 Ultra", 819},
                                    AppleChip{"M4", 120},
                                    AppleChip{"M4 Pro", 273},
                                    AppleChip{"M4 Max", 546, 40, 410},
                                    AppleChip{"M5", 153},
                                    AppleChip{"M5 Pro", 307},
                                    AppleChip{"M5 Max", 614, 40, 460}};

std::optional<double> if_positive(double value) { return value > 0 ? std::optional(value) : std::nullopt; }

}  // namespace

std::optional<double> Peaks::flops_for(Arithmetic arithmetic, bool uses_tf32) const {
  const std::array<std::optional<double>, kArithmeticCount> by_type = {
      std::nullopt, float64, uses_tf32 && tf32 ? tf32 : float32, half, eight_bit};
  return by_type[static_cast<size_t>(arithmetic)];
}

Peaks nvidia_peaks(std::string_view name, Release capability, double multiprocessors, double clock_mhz) {
  const auto design = std::find_if(kNvidiaDesigns.begin(), kNvidiaDesigns.end(),
                                   [capability](const NvidiaDesign& it) { return it.capability == capability; });
  if (design == kNvidiaDesigns.end()) return {};
  const double cycles = multiprocessors * clock_mhz * 1e6;
  // A GeForce card sums in float32, as PyTorch has it do, at half the rate.
  const double share = name.find("GeForce") != std::string_view::npos ? 0.5 : 1;
  const double tensor_cycles = share * multiprocessors * std::min(clock_mhz, design->highest_mhz) * 1e6;
  return {if_positive(design->float64 * cycles), if_positive(design->float32 * cycles),
          if_positive(design->tf32 * tensor_cycles), if_positive(design->half * tensor_cycles),
          if_positive(design->eight_bit * tensor_cycles)};
}

Peaks apple_peaks(std::string_view name, double cores, double clock_mhz) {
  if (name.starts_with("Apple ")) name.remove_prefix(6);
  const auto chip =
      std::find_if(kAppleChips.begin(), kAppleChips.end(), [name](const AppleChip& it) { return it.name == name; });
  if (chip == kAppleChips.end()) return {};
  // 128 lanes a core, and a multiply and an add in each cycle. From the M5 on, matrix units make 16 bits faster.
  const auto flops = if_positive(cores * 128 * 2 * clock_mhz * 1e6);
  const bool is_binned = cores > 0 && cores < chip->full_cores;
  return {.float32 = flops,
          .half = name < "M5" ? flops : std::nullopt,
          .bandwidth = 1e9 * (is_binned ? chip->binned_gigabytes_per_s : chip->gigabytes_per_s)};
}

}  // namespace torchpulse
