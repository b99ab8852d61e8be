#pragma once

#include <algorithm>
#include <vector>

#include "loops/marks.h"

namespace torchpulse::loops {

// How far back, in events, a later mark can still change what the steps were. The recorder keeps at least so many.
constexpr uint64_t kRevisableEvents = 131072;

// The marks from `first` up to `end`, which is not among them.
struct MarkRange {
  uint64_t first = 0, end = 0;
};

// The latest marks, by their numbers. Its memory is bounded, and is touched only as it fills.
class MarkLog {
 public:
  static constexpr uint64_t kCapacity = kRevisableEvents / 2;

  void add(const Mark& mark) {
    if (end_ < kCapacity) {
      marks_.reserve(kCapacity);
      marks_.push_back(mark);
    } else {
      marks_[end_ % kCapacity] = mark;
    }
    ++end_;
  }

  uint64_t oldest() const { return end_ - marks_.size(); }
  uint64_t end() const { return end_; }
  const Mark& operator[](uint64_t number) const { return marks_[number % kCapacity]; }

  // The part of the range that is still here.
  MarkRange kept(MarkRange range) const {
    return {std::max(range.first, oldest()), std::max({range.first, range.end, oldest()})};
  }

  // The numbers of the last `most` marks of one source in the range, in order.
  std::vector<uint64_t> last_of(StepSource source, MarkRange range, size_t most) const {
    range = kept(range);
    std::vector<uint64_t> numbers;
    for (uint64_t number = range.end; number > range.first && numbers.size() < most; --number) {
      if ((*this)[number - 1].source == source) numbers.push_back(number - 1);
    }
    std::reverse(numbers.begin(), numbers.end());
    return numbers;
  }

 private:
  std::vector<Mark> marks_;
  uint64_t end_ = 0;
};

}  // namespace torchpulse::loops
