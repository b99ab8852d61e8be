// Real work on the device.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "doctor/checks.h"
#include "launch/reply.h"

namespace torchpulse::doctor {
namespace {

constexpr const char* kWrongResults =
    "Do not trust results from this device. Update PyTorch and the system or driver, and unset PYTORCH_* variables.";

// The best cubic leaves a squared error of 8.8 over the 2,000 points; from our start, 2,000 steps come close to it.
constexpr double kLargestFinalLoss = 15;
// The descent contracts, so rounding in another order of summation stays near 1e-6.
constexpr double kCoefficientTolerance = 1e-3;

struct Fit {
  std::vector<double> coefficients;  // NaN where the device gave no finite number
  double loss = NAN;
  std::string error;
};

Fit fit_cubic(const Ask& ask, const std::string& device) {
  const Reply reply =
      ask("fit",
          {{"device", device}, {"start", {0.4, -0.6, -0.3, 0.5}}, {"points", 2000}, {"steps", 2000}, {"rate", 1e-6}});
  if (!reply.ok()) return {.error = fmt::format("Training on {} failed: {}", device, reply.error)};
  Fit fit{.loss = number_at(reply.value, "loss").value_or(NAN)};
  for (const Json& value : reply.value.at("coefficients")) {
    fit.coefficients.push_back(value.is_number() ? value.get<double>() : NAN);
  }
  return fit;
}

std::string polynomial(const Fit& fit) {
  std::string text = fmt::format("y = {:.4f}", fit.coefficients.at(0));
  const char* terms[] = {"x", "x^2", "x^3"};
  for (size_t power = 1; power <= std::size(terms); ++power) {
    const double value = fit.coefficients.at(power);
    text += fmt::format(" {} {:.4f} {}", value < 0 ? '-' : '+', std::abs(value), terms[power - 1]);
  }
  return text;
}

bool agree(const Fit& one, const Fit& other) {
  return std::equal(one.coefficients.begin(), one.coefficients.end(), other.coefficients.begin(),
                    other.coefficients.end(),
                    [](double a, double b) { return std::abs(a - b) <= kCoefficientTolerance; });
}

}  // namespace

Check check_tensor(const Ask& ask, const std::string& device) {
  const Reply reply = ask("tensor", {{"device", device}, {"numbers", {1.0, -2.5, 4.0}}});
  if (!reply.ok()) {
    return {"tensor", Grade::fail, fmt::format("A tensor cannot be put on {}: {}", device, reply.error),
            "Mend what failed above, and close programs that fill the GPU's memory. If it stays, update PyTorch."};
  }
  const Json doubled = {{"created", {2.0, 2.0, 2.0}}, {"moved", {2.0, -5.0, 8.0}}};
  if (reply.value != doubled) {
    return {"tensor", Grade::fail,
            fmt::format("Doubling on {} gave {}, not {}", device, dump_json(reply.value, -1), dump_json(doubled, -1)),
            kWrongResults};
  }
  return {"tensor", Grade::pass, fmt::format("A tensor can be created on {} and moved to it", device)};
}

Check check_command_buffers(const Ask& ask) {
  const Reply reply = ask("command_buffers", {});
  const std::string obstacle = !reply.ok()               ? reply.error
                               : reply.value.is_string() ? reply.value.get<std::string>()
                                                         : "no answer";
  if (obstacle.empty()) return {"gpu-timing", Grade::pass, "Metal gives the GPU's times for a command buffer"};
  return {
      "gpu-timing", Grade::notice, "Metal's command buffers cannot be timed: " + obstacle,
      "Runs take the GPU's time from its counters, and cannot show it by line. Please report this, with the output of "
      "`torchpulse doctor --json`."};
}

Check check_training(const Ask& ask, const std::string& device) {
  const Fit fit = fit_cubic(ask, device);
  const Fit reference = device == "cpu" || !fit.error.empty() ? fit : fit_cubic(ask, "cpu");
  if (!reference.error.empty()) {
    return {"training", Grade::fail, reference.error, "Update PyTorch, and the system or the GPU's driver."};
  }
  const std::string result = fmt::format("Fitting sin(x) on {} gives {}", device, polynomial(fit));
  if (device != "cpu" && !agree(fit, reference)) {
    return {"training", Grade::fail, fmt::format("{}, but the CPU gives {}", result, polynomial(reference)),
            kWrongResults};
  }
  if (!(fit.loss < kLargestFinalLoss)) {
    return {"training", Grade::fail, fmt::format("{}, which is no fit (loss {:.3g})", result, fit.loss), kWrongResults};
  }
  return {"training", Grade::pass,
          fmt::format("{} (loss {:.2f}){}", result, fit.loss, device == "cpu" ? "" : ", and the CPU agrees")};
}

}  // namespace torchpulse::doctor
