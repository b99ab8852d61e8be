#include "tune/gain.h"

#include <algorithm>
#include <cmath>

#include "base/stats.h"

namespace torchpulse::tune {
namespace {

// Two runs can agree by luck. So the estimate starts from the noise of a quiet machine, which counts as two repeats.
constexpr double kAssumedNoise = 0.03, kAssumedRepeats = 2;

}  // namespace

double Gain::low() const { return factor * std::exp(-student_t_95(degrees_of_freedom) * error); }

double Gain::high() const { return factor * std::exp(student_t_95(degrees_of_freedom) * error); }

double typical(const Times& times) {
  double sum = 0;
  for (const double time : times) sum += std::log(time);
  return std::exp(sum / static_cast<double>(times.size()));
}

Gain gain_between(const Times& before, const Times& after, const std::vector<Times>& repeats, double noise) {
  double squares = kAssumedRepeats * std::pow(std::max(kAssumedNoise, noise), 2), freedom = kAssumedRepeats;
  for (const Times& times : repeats) {
    if (times.empty()) continue;
    const double centre = typical(times);
    for (const double time : times) squares += std::pow(std::log(time / centre), 2);
    freedom += static_cast<double>(times.size() - 1);
  }
  const double weight = 1 / static_cast<double>(before.size()) + 1 / static_cast<double>(after.size());
  return {typical(before) / typical(after), std::sqrt(squares / freedom * weight), freedom};
}

Gain gain_in_pairs(const Times& before, const Times& after) {
  constexpr double kOutlier = 2.5, kNoiseOfAPair = 0.01, kUsualDistances = 6;
  constexpr size_t kFewestToTrim = 6;
  const double least_before = *std::min_element(before.begin(), before.end());
  const double least_after = *std::min_element(after.begin(), after.end());
  std::vector<double> all, usual;
  for (size_t i = 0; i < before.size(); ++i) {
    all.push_back(std::log(before[i] / after[i]));
    if (before[i] < kOutlier * least_before && after[i] < kOutlier * least_after) usual.push_back(all.back());
  }
  std::vector<double> ratios = usual.size() >= 2 ? usual : all, distances;
  const double middle = *median(ratios);
  for (const double ratio : ratios) distances.push_back(std::abs(ratio - middle));
  const double farthest = kUsualDistances * std::max(*median(distances), kNoiseOfAPair);
  if (ratios.size() >= kFewestToTrim)
    std::erase_if(ratios, [&](double ratio) { return std::abs(ratio - middle) > farthest; });
  const auto count = static_cast<double>(ratios.size());
  const double centre = *mean(ratios), freedom = count - 1 + kAssumedRepeats;
  double squares = kAssumedRepeats * kNoiseOfAPair * kNoiseOfAPair;
  for (const double ratio : ratios) squares += std::pow(ratio - centre, 2);
  return {std::exp(centre), std::sqrt(squares / freedom / count), freedom};
}

double wander(const Times& steps) {
  constexpr std::ptrdiff_t kParts = 4, kLeastSteps = 8;
  const std::ptrdiff_t size = std::ssize(steps) / kParts;
  if (size < kLeastSteps) return 0;
  std::vector<double> logarithms;
  for (std::ptrdiff_t part = 0; part < kParts; ++part) {
    const auto first = steps.begin() + part * size;
    logarithms.push_back(std::log(std::max(*mean(Times(first, first + size)), 1e-9)));
  }
  // More than this comes from the script, as from a pause or a queue of batches.
  constexpr double kMostWander = 0.1;
  return std::min(*standard_deviation(logarithms), kMostWander);
}

Gain with_fixed_share(const Gain& gain, double share) {
  const double factor = 1 / (share + (1 - share) / gain.factor);
  return {factor, gain.error * (1 - share * factor), gain.degrees_of_freedom};
}

Gain both(const Gain& first, const Gain& second) {
  return {first.factor * second.factor, std::hypot(first.error, second.error),
          std::min(first.degrees_of_freedom, second.degrees_of_freedom)};
}

}  // namespace torchpulse::tune
