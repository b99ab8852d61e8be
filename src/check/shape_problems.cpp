#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "check/judge.h"
#include "knowledge/features.h"
#include "launch/reply.h"

namespace torchpulse::check {
namespace {

using Shape = std::vector<int64_t>;

constexpr size_t kChurningShapes = 16;
// A large model is stopped after fewer steps. It then counts if no shape came twice.
constexpr int kFewestSteps = 4;
// Sizes that differ by multiples of this have been padded already.
constexpr int64_t kCoarse = 32;

int64_t size_step(const std::set<Shape>& shapes) {
  // Samples that vary count before their number, which the last batch of an epoch changes too.
  int64_t of_samples = 0, of_batches = 0;
  const Shape& first = *shapes.begin();
  for (const Shape& shape : shapes) {
    for (size_t axis = 0; axis < std::min(shape.size(), first.size()); ++axis) {
      int64_t& step = axis == 0 ? of_batches : of_samples;
      step = std::gcd(step, shape[axis] - first[axis]);
    }
  }
  return of_samples ? of_samples : of_batches;
}

const Json& at_commonest_line(const std::vector<const Json*>& calls) {
  std::map<std::pair<std::string, int>, int> counts;
  const auto line_of = [](const Json* call) { return std::pair(text_at(*call, "file"), call->value("line", 0)); };
  for (const Json* call : calls) ++counts[line_of(call)];
  return **std::max_element(calls.begin(), calls.end(),
                            [&](auto* a, auto* b) { return counts[line_of(a)] < counts[line_of(b)]; });
}

}  // namespace

std::optional<Problem> judge_shapes(const Trace& trace, int steps, Release release) {
  std::map<std::string, std::vector<const Json*>> models;
  for (const Json* call : trace.all("shape")) models[text_at(*call, "model")].push_back(call);
  for (const auto& [model, calls] : models) {
    std::set<Shape> shapes;
    for (const Json* call : calls) shapes.insert(call->value("shape", Shape()));
    const bool never_repeats = shapes.size() == calls.size() && std::ssize(calls) >= steps && steps >= kFewestSteps;
    if ((shapes.size() < kChurningShapes && !never_repeats) || size_step(shapes) >= kCoarse) continue;
    const bool can_free = Backend{DeviceKind::mps, release}.supports(Feature::empty_cache_frees_graphs);
    return Problem{
        .id = "shape-churn",
        .location = location_of(at_commonest_line(calls)),
        .detail = fmt::format(
            "The model got inputs of {} different shapes in {} calls, from [{}] to [{}]. MPS compiles "
            "and keeps a graph for each shape, so steps are slow and memory grows.",
            shapes.size(), calls.size(), fmt::join(*shapes.begin(), ", "), fmt::join(*shapes.rbegin(), ", ")),
        .advice =
            fmt::format("Pad or crop batches to a few fixed sizes, such as multiples of 64 (pad_to_multiple_of=64 "
                        "in a Hugging Face collator).{}",
                        can_free ? " torch.mps.empty_cache() frees the kept graphs." : "")};
  }
  return std::nullopt;
}

}  // namespace torchpulse::check
