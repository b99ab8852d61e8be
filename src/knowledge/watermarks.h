// PYTORCH_MPS_HIGH_WATERMARK_RATIO and PYTORCH_MPS_LOW_WATERMARK_RATIO. If one is invalid, the first GPU tensor fails.
#pragma once

namespace torchpulse {

struct Watermarks {
  static constexpr double kLargest = 2;

  double high = 1.7;  // 0 is no limit
  double low = 1.4;

  double largest_low() const { return high == 0 ? kLargest : high; }
  bool high_is_valid() const { return high >= 0 && high <= kLargest; }
  bool low_is_valid() const { return low >= 0 && low <= largest_low(); }
};

}  // namespace torchpulse
