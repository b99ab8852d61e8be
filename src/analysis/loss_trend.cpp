#include "analysis/loss_trend.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/stats.h"
#include "store/notes.h"

namespace torchpulse {
namespace {

// If the loss recovers from a NaN, as under a scaler, that step is left out. The middle of a long run is thinned out.
std::vector<Point> finite_losses(const Rank& rank, int64_t from) {
  constexpr int64_t kWholeEnds = 5000, kMostInMiddle = 10'000;
  const int64_t first = std::max<int64_t>(from - rank.first_step, 0), end = std::ssize(rank.steps);
  const int64_t stride = std::max<int64_t>((end - first) / kMostInMiddle, 1);
  std::vector<Point> losses;
  for (int64_t i = first; i < end; ++i) {
    const Step& step = rank.steps[static_cast<size_t>(i)];
    if (!step.has_loss || !std::isfinite(step.loss)) continue;
    losses.push_back({rank.first_step + i, step.loss});
    if (std::ssize(losses) > kWholeEnds && i + stride < end - kWholeEnds) i += stride - 1;
  }
  return losses;
}

double loss_quantile(std::span<const Point> losses, double share) {
  std::vector<double> values;
  for (const Point& point : losses) values.push_back(point.value);
  return quantile(std::move(values), share).value_or(0);
}

// In a GAN or in reinforcement learning the target moves, and a loss may soundly rise a hundredfold. Those have a
// second optimizer, or call their models many times for each backward pass without a DataLoader.
bool has_fixed_objective(const Rank& rank) {
  if (notes_of<OptimizerNote>(rank).size() > 1) return false;
  const auto loaders = notes_of<LoaderNote>(rank);
  if (std::any_of(loaders.begin(), loaders.end(), [](const LoaderNote& note) { return note.training.is_true(); }))
    return true;
  double forwards = 0, backwards = 0;
  for (const Site& site : rank.sites) {
    if (site.call == "forward") forwards += static_cast<double>(site.calls);
    if (site.call == "backward") backwards += static_cast<double>(site.calls);
  }
  constexpr double kModelAndLossFunction = 2.5;
  return forwards <= kModelAndLossFunction * backwards;
}

}  // namespace

bool loss_has_fallen(const Rank& rank, int64_t from) {
  constexpr size_t kFewest = 4, kMost = 200;
  constexpr double kLeastFall = 0.1;
  const std::vector<Point> losses = finite_losses(rank, from);
  const size_t count = std::min(losses.size() / 4, kMost);
  if (count < kFewest) return false;
  const auto first = std::span(losses).first(count), last = std::span(losses).last(count);
  const double before = loss_quantile(first, 0.5);
  return loss_quantile(last, 0.75) < loss_quantile(first, 0.25) &&
         loss_quantile(last, 0.5) < before - kLeastFall * std::abs(before);
}

std::optional<Setback> setback_of(const Rank& rank) {
  constexpr size_t kStretches = 10, kShortest = 10;
  constexpr double kLeastRise = 0.05;
  const std::vector<Point> losses = finite_losses(rank, 0);
  const size_t count = losses.size() / kStretches;
  if (count < kShortest || !has_fixed_objective(rank)) return std::nullopt;
  const auto first = std::span(losses).first(count), last = std::span(losses).last(count);
  auto best = first;
  for (size_t i = 1; i + 1 < kStretches; ++i) {
    const auto stretch = std::span(losses).subspan(i * count, count);
    if (loss_quantile(stretch, 0.75) < loss_quantile(best, 0.75)) best = stretch;
  }
  const Setback setback{loss_quantile(best, 0.5), loss_quantile(last, 0.5)};
  const bool is_clear = loss_quantile(last, 0.25) > loss_quantile(best, 0.75) &&
                        setback.last - setback.best > kLeastRise * std::abs(loss_quantile(first, 0.5));
  return is_clear ? std::optional(setback) : std::nullopt;
}

std::optional<Divergence> divergence_of(const Rank& rank) {
  constexpr size_t kFewest = 3, kShortest = 8, kLongest = 50;
  constexpr double kExplosive = 1e5, kFarAbove = 5, kOrdinary = 2;
  const std::vector<Point> losses = finite_losses(rank, 0);
  if (losses.size() <= kFewest) return std::nullopt;
  const size_t block = std::clamp(losses.size() / 10, kShortest, kLongest);
  // One batch may be easy, so a stretch of losses sets the level if it is higher. The lowest does: all others may have
  // diverged already.
  std::optional<double> lowest;
  for (size_t i = 0; i + 2 * block <= losses.size(); i += block) {
    const double middle = loss_quantile(std::span(losses).subspan(i, block), 0.5);
    lowest = std::min(lowest.value_or(middle), middle);
  }
  const double first = std::abs(losses.front().value);
  const double level = std::max(first, lowest.value_or(0));

  // A loss near 0, as of a policy, has no scale of its own.
  const double latest = std::abs(loss_quantile(std::span(losses).last(kFewest), 0.5));
  const bool is_explosive = latest >= kExplosive * std::max(first, 1.0);
  if (!is_explosive) {
    if (!lowest || *lowest < 0 || !has_fixed_objective(rank)) return std::nullopt;
    if (loss_quantile(std::span(losses).last(block), 0.25) < std::max(kFarAbove * level, level + 1))
      return std::nullopt;
  }
  const auto is_ordinary = [first](const Point& point) { return std::abs(point.value) <= kOrdinary * first; };
  const auto before = std::find_if(losses.rbegin() + 1, losses.rend(), is_ordinary);
  return Divergence{*before, losses.back(), is_explosive};
}

bool ends_with_bad_loss(const Rank& rank) {
  const auto last =
      std::find_if(rank.steps.rbegin(), rank.steps.rend(), [](const Step& step) { return step.has_loss; });
  return last != rank.steps.rend() && !std::isfinite(last->loss);
}

}  // namespace torchpulse
