// How much faster one thing is than another, given that no two processes run equally fast.
#pragma once

#include <vector>

namespace torchpulse::tune {

using Times = std::vector<double>;  // of one thing, each from its own process

constexpr double kLeastGain = 1.03;  // less is not worth a change
constexpr double kLeastSureGain = 1.01;
constexpr double kClearGain = 1.5;  // no heat and no noise explains it

struct Gain {
  double factor = 1;
  double error = 0;  // the standard error of its logarithm
  double degrees_of_freedom = 1;

  // The ends of its 95% interval.
  double low() const;
  double high() const;
};

double typical(const Times& times);

// `repeats` shows the noise: each entry is one thing measured several times, as `before` and `after` may be.
// `noise` is what else is known of it, as the standard deviation of a time's logarithm.
Gain gain_between(const Times& before, const Times& after, const std::vector<Times>& repeats, double noise = 0);

// From windows that were timed side by side. A pair in which one met a pause or a hiccup is left out.
Gain gain_in_pairs(const Times& before, const Times& after);

// The standard deviation of the logarithm of the mean step, from one quarter of a run to the next.
double wander(const Times& steps);

// The gain of a whole, of whose time this share stays as it is.
Gain with_fixed_share(const Gain& gain, double share);

// One gain on top of another that was measured apart.
Gain both(const Gain& first, const Gain& second);

}  // namespace torchpulse::tune
