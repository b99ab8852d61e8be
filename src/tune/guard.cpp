#include "tune/guard.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/stats.h"
#include "base/units.h"

namespace torchpulse::tune {
namespace {

constexpr size_t kStretches = 4, kShortestStretch = 8;
constexpr double kStandardErrors = 3.5;
constexpr double kRepeatFactor = 2;
// A loss that is this share of its steps early or late is the same curve. It matters where a loss drops steeply.
constexpr double kShift = 0.1;
// Of the largest mean loss: a difference that counts for nothing, once a loss has all but reached 0.
constexpr double kNegligible = 1e-5;

bool is_finite(const Losses& losses, size_t step) {
  return step < losses.size() && losses[step] && std::isfinite(*losses[step]);
}

// The step-to-step scatter of a series. Second differences take out its trend.
double scatter(const std::vector<double>& values) {
  std::vector<double> squares;
  for (size_t i = 2; i < values.size(); ++i)
    squares.push_back(std::pow(values[i] - 2 * values[i - 1] + values[i - 2], 2));
  return std::sqrt(mean(squares).value_or(0) / 6);
}

struct Stretch {
  size_t from, to;
  double reference, candidate, standard_error;
};

std::optional<Stretch> stretch_of(const Losses& reference, const Losses& candidate, size_t from, size_t to) {
  std::vector<double> theirs, differences;
  for (size_t step = from; step < to; ++step) {
    if (!is_finite(reference, step) || !is_finite(candidate, step)) continue;
    theirs.push_back(*reference[step]);
    differences.push_back(*candidate[step] - *reference[step]);
  }
  if (theirs.empty()) return std::nullopt;
  // On the same batches the differences hardly scatter, and the check is strict. On other batches they scatter as two
  // independent runs do. More than that is the candidate's own doing, and earns it nothing.
  const double noise = std::min(scatter(differences), std::sqrt(2.0) * scatter(theirs));
  return Stretch{from, to, *mean(theirs), *mean(theirs) + *mean(differences),
                 noise / std::sqrt(static_cast<double>(theirs.size()))};
}

// How far the reference's own mean moves toward the candidate's when its steps are shifted a little.
double shift_allowance(const Losses& reference, const Stretch& stretch) {
  const auto shift = static_cast<size_t>(kShift * static_cast<double>(stretch.from));
  const double direction = stretch.candidate > stretch.reference ? 1 : -1;
  double allowance = 0;
  for (const size_t from : {stretch.from - shift, stretch.from + shift}) {
    const auto shifted = mean_loss(reference, from, from + stretch.to - stretch.from);
    if (shift > 0 && shifted) allowance = std::max(allowance, direction * (*shifted - stretch.reference));
  }
  return allowance;
}

double chance_allowance(const Losses& reference, const std::vector<Losses>& repeats, const Stretch& stretch) {
  double apart = 0;
  for (const Losses& repeat : repeats) {
    if (const auto other = stretch_of(reference, repeat, stretch.from, stretch.to)) {
      apart = std::max(apart, std::abs(other->candidate - other->reference));
    }
  }
  return std::max(
      {kStandardErrors * stretch.standard_error, kRepeatFactor * apart, shift_allowance(reference, stretch)});
}

}  // namespace

std::optional<double> mean_loss(const Losses& losses, size_t from, size_t to) {
  std::vector<double> finite;
  for (size_t step = from; step < std::min(to, losses.size()); ++step) {
    if (is_finite(losses, step)) finite.push_back(*losses[step]);
  }
  return mean(finite);
}

std::optional<std::string> check_agreement(const std::vector<Agreement>& models) {
  // Rounding alone moves the gradients of a deep, untrained net by a third, and it trains as well.
  constexpr double kOutputs = 0.5, kGradients = 0.5, kOutputChances = 1.5, kGradientChances = 3;
  for (const Agreement& model : models) {
    if (model.outputs > kOutputs + kOutputChances * model.output_chance) {
      return fmt::format("on the same batch, the outputs of {} are off by {} times their spread", model.model,
                         format_number(model.outputs));
    }
    if (model.gradients > kGradients + kGradientChances * model.gradient_chance) {
      return fmt::format("on the same batch, the gradients of {} are off by {} times their size", model.model,
                         format_number(model.gradients));
    }
  }
  return std::nullopt;
}

std::optional<std::string> check_outputs(const std::vector<Agreement>& models) {
  if (models.empty()) return "its outputs could not be compared with the script's own";
  for (const Agreement& model : models) {
    if (model.outputs > kOutputTolerance) {
      return fmt::format("the outputs of {} move by {:.1f}% of their spread, and {} is allowed", model.model,
                         100 * model.outputs, format_share(kOutputTolerance));
    }
  }
  return std::nullopt;
}

GuardResult check_losses(const Losses& reference, const Losses& candidate, const std::vector<Losses>& repeats) {
  GuardResult result;
  const size_t common = std::min(reference.size(), candidate.size());
  for (size_t step = 0; step < candidate.size(); ++step) {
    result.steps += is_finite(reference, step) && candidate[step];
    // Past its end, the reference is taken to go on as it ended.
    if (candidate[step] && !is_finite(candidate, step) && is_finite(reference, std::min(step, common - 1))) {
      return {false, false, result.steps, 0, fmt::format("the loss is not finite at step {}", step + 1)};
    }
  }
  const size_t count = std::clamp<size_t>(common / kShortestStretch, 1, kStretches);
  double largest = 0;
  for (size_t i = 0; i < count; ++i) {
    const auto stretch = stretch_of(reference, candidate, common * i / count, common * (i + 1) / count);
    if (!stretch) continue;
    const double size = std::abs(stretch->reference), distance = std::abs(stretch->candidate - stretch->reference);
    largest = std::max(largest, size);
    if (size > 0) result.deviation = std::max(result.deviation, distance / size);
    if (distance <= kLossTolerance * size + kNegligible * largest + chance_allowance(reference, repeats, *stretch))
      continue;
    result.passed = false;
    result.detail = fmt::format("mean loss {} instead of {} in steps {} to {}", format_number(stretch->candidate),
                                format_number(stretch->reference), stretch->from + 1, stretch->to);
  }
  return result;
}

}  // namespace torchpulse::tune
