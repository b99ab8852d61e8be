// Does the script still learn as it did?
#pragma once

#include "tune/measurement.h"

namespace torchpulse::tune {

// How far a mean loss may lie from the reference's, beyond what chance explains.
constexpr double kLossTolerance = 0.05;

struct GuardResult {
  bool passed = true;
  bool finite = true;
  int64_t steps = 0;     // with a loss on both sides; 0 if nothing could be checked
  double deviation = 0;  // the largest, as a share of the reference's mean loss
  std::string detail;    // where it failed
};

// Compares mean losses in a few stretches of the steps that both have. `repeats` are other runs that are as good as the
// reference, and the distance between those and it is put down to chance.
GuardResult check_losses(const Losses& reference, const Losses& candidate, const std::vector<Losses>& repeats = {});

// How the models differ from the script's own on the same batch, if by more than rounding and chance may.
std::optional<std::string> check_agreement(const std::vector<Agreement>& models);

// The same where nothing trains. No loss then shows what a difference does, so only a slight one is allowed.
constexpr double kOutputTolerance = 0.05;
std::optional<std::string> check_outputs(const std::vector<Agreement>& models);

// The mean of the finite losses of steps [from, to).
std::optional<double> mean_loss(const Losses& losses, size_t from, size_t to);

}  // namespace torchpulse::tune
