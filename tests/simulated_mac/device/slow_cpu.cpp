#include "device/slow_cpu.h"

#include <ATen/record_function.h>

#include <thread>

#include "apple/stand_in/ledger.h"
#include "base/clock.h"
#include "device/tensors.h"

namespace simulated_mac {
namespace {

// Calling an operator and looking at its tensors is as quick as ever. Only arithmetic is slower.
constexpr int64_t kCallNs = 30'000, kTensorNs = 10'000;

double slowdown = 1;
thread_local int depth = 0;
thread_local std::optional<int64_t> slow_from_ns;  // for the outermost operator, if it is the CPU's

int64_t thread_time_ns() { return torchpulse::read_clock_ns(CLOCK_THREAD_CPUTIME_ID); }

bool is_cpu_work(const Values& arguments) {
  for (const c10::IValue& argument : arguments) {
    if (argument.isDevice() && !argument.toDevice().is_cpu()) return false;
    for (const at::Tensor& tensor : tensors_in(argument)) {
      if (!tensor.is_cpu() || tensor.key_set().has(c10::DispatchKey::Python)) return false;
    }
  }
  return true;
}

// The others are scopes around operators, such as a node of the backward pass.
bool is_operator(const at::RecordFunction& call) { return std::string_view(call.name()).starts_with("aten::"); }

std::unique_ptr<at::ObserverContext> before_operator(const at::RecordFunction& call) {
  if (!is_operator(call) || depth++ > 0) return nullptr;
  const std::string_view name = call.name();
  // These two fill a new model's weights, which would only delay the start.
  if (name == "aten::normal_" || name == "aten::uniform_") return nullptr;
  const Values arguments(call.inputs().begin(), call.inputs().end());
  if (is_cpu_work(arguments)) slow_from_ns = thread_time_ns() + kCallNs + kTensorNs * std::ssize(tensors_in(arguments));
  return nullptr;
}

void after_operator(const at::RecordFunction& call, at::ObserverContext*) {
  if (!is_operator(call) || --depth > 0 || !slow_from_ns) return;
  const auto arithmetic_ns = static_cast<double>(thread_time_ns() - *slow_from_ns);
  slow_from_ns.reset();
  std::this_thread::sleep_for(std::chrono::duration<double, std::nano>(arithmetic_ns * (slowdown - 1)));
}

}  // namespace

void slow_down_cpu() {
  slowdown = stand_in::mac_setting("CPU_SLOWDOWN");
  if (slowdown <= 1) return;
  at::addGlobalCallback(at::RecordFunctionCallback(before_operator, after_operator)
                            .needsInputs(true)
                            .scopes({at::RecordScope::FUNCTION}));
}

}  // namespace simulated_mac
