// The verdict of --against-cpu. Each fact compares one tensor that one layer computed from equal inputs.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "check/judge.h"
#include "launch/reply.h"

namespace torchpulse::check {
namespace {

std::string layer_name(const Json& fact) {
  const std::string layer = text_at(fact, "layer");
  return layer.empty() ? text_at(fact, "model") : layer;
}

std::string layer_key(const Json& fact) { return text_at(fact, "model") + '.' + text_at(fact, "layer"); }

// Well above the rounding of one layer, which is near 1e-6 in float32.
double tolerance_for(const Json& fact) {
  const std::string dtype = text_at(fact, "dtype");
  const double of_outputs = dtype == "bfloat16" ? 5e-2 : dtype == "float16" ? 1e-2 : 5e-4;
  return text_at(fact, "what") == "output" ? of_outputs : 4 * of_outputs;
}

// Some gradients are zero but for rounding, as that of a bias before a normalisation. So a gradient is measured against
// a share of the largest one of its layer, if that is more than its own size.
std::map<std::string, double> gradient_floors(const std::vector<const Json*>& facts) {
  std::map<std::string, double> floors;
  for (const Json* fact : facts) {
    if (!text_at(*fact, "what").starts_with("gradient of")) continue;
    double& floor = floors[layer_key(*fact)];
    floor = std::max(floor, 0.05 * fact->value("reference_rms", 0.0));
  }
  return floors;
}

// How the two differ; empty if they agree.
std::string disagreement(const Json& fact, double floor) {
  if (const auto count = fact.value("unmatched", int64_t{0})) {
    return fmt::format("in its shape, or in NaN or infinity at {} places", count);
  }
  constexpr double kNothing = 1e-12;
  const double overall = fact.value("error_rms", 0.0) / std::max({fact.value("reference_rms", 0.0), floor, kNothing});
  if (overall > tolerance_for(fact)) return fmt::format("by {:.3g}%", 100 * overall);
  // In a gradient, one value can differ by right: a tie, or a number at the very bend of a ReLU.
  const double worst = fact.value("error_max", 0.0) / std::max(fact.value("reference_max", 0.0), kNothing);
  if (text_at(fact, "what") != "output" || worst <= 10 * tolerance_for(fact)) return "";
  return fmt::format("at a few places, by up to {:.3g}% of its largest value", 100 * worst);
}

Problem wrong_layer_problem(const Json& fact, const std::string& how, const std::string& device) {
  const std::string what = text_at(fact, "what");
  return {.id = "wrong-result",
          .fails = true,
          .op = layer_name(fact),
          .location = location_of(fact),
          .detail = fmt::format("Layer {} ({}): from the same inputs, its {} on {} differs from the CPU's {}.",
                                layer_name(fact), text_at(fact, "type"), what == "gradient" ? "input's gradient" : what,
                                device, how),
          .advice =
              "Look for code in it that depends on the device. If there is none, PyTorch's kernel is at fault: "
              "upgrade PyTorch, or run this layer on the CPU."};
}

void compare_layers(const Trace& trace, CheckResult& result) {
  const auto facts = trace.all("layer");
  auto floors = gradient_floors(facts);
  std::set<std::string> compared, random, blamed;
  for (const Json* fact : facts) {
    if (fact->value("random", false)) {
      random.insert(layer_name(*fact));
      continue;
    }
    const std::string key = layer_key(*fact);
    compared.insert(key);
    const bool of_parameter = text_at(*fact, "what").starts_with("gradient of");
    const std::string how = disagreement(*fact, of_parameter ? floors[key] : 0);
    if (!how.empty() && blamed.insert(key).second) result.add(wrong_layer_problem(*fact, how, result.device));
  }
  result.examined = static_cast<int>(compared.size());
  if (!random.empty()) {
    result.notes.push_back(fmt::format("Not compared, as they draw random numbers: {}.", fmt::join(random, ", ")));
  }
}

}  // namespace

CheckResult judge_layers(const Trace& trace) {
  CheckResult result{.against_cpu = true, .torch_version = text_at(*trace.first("torch"), "version")};
  const Json* device = trace.first("device");
  result.device = device ? text_at(*device, "type") : "gpu";
  if (result.device.empty()) throw Error("--against-cpu needs a GPU, and PyTorch finds none; plain check needs none");
  compare_layers(trace, result);
  for (const Json* failure : trace.all("replay_failed")) {
    result.complete = false;
    result.add({.id = "script-error",
                .fails = true,
                .op = text_at(*failure, "model"),
                .location = location_of(*failure),
                .detail = fmt::format("{} could not be run on both devices: {}", text_at(*failure, "model"),
                                      first_line(text_at(*failure, "message"))),
                .advice = "If memory ran out, lower the batch size: every layer's output is kept."});
  }
  result.steps = device ? 1 : 0;
  judge_ending(trace, result);
  if (!device && result.problems.empty()) {
    throw Error("the script called no torch.nn.Module with parameters, so there are no layers to compare");
  }
  return result;
}

}  // namespace torchpulse::check
