// What a close look can tell of an operator, besides its cost. Both are stored as numbers.
#pragma once

#include <cstdint>

namespace torchpulse {

// The data type of most of its arithmetic.
enum class Arithmetic : uint8_t { other, float64, float32, half, eight_bit };
constexpr int kArithmeticCount = 5;

enum OperatorTrait : uint8_t {
  kOfAttentionScores = 1,  // it makes, changes or uses the whole matrix of scores
  kUncounted = 2,          // its FLOPs or bytes are not all known: a custom operator, a compiled graph, a replay
  kGraphReplay = 4,
};

}  // namespace torchpulse
