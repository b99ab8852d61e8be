#include "device/slow_cpu.h"

#include <ATen/record_function.h>

#include <thread>

#include "apple/stand_in/ledger.h"
#include "base/clock.h"
#include "device/tensors.h"

namespace simulated_mac {
namespace {

// Calling an operator is as quick as ever. Only arithmetic is slower.
constexpr int64_t kCallNs = 30'000;

double slowdown = 1;
thread_local int depth = 0;
thread_local std::optional<int64_t> began_ns;  // of the outermost operator, if it is the CPU's

int64_t thread_time_ns() { return torchpulse::read_clock_ns(CLOCK_THREAD_CPUTIME_ID); }

bool is_cpu_work(c10::ArrayRef<const c10::IValue> arguments) {
  for (const c10::IValue& argument : arguments) {
    if (argument.isDevice() && !argument.toDevice().is_cpu()) return false;
    for (const at::Tensor& tensor : tensors_in(argument)) {
      if (!tensor.is_cpu() || tensor.key_set().has(c10::DispatchKey::Python)) return false;
    }
  }
  return true;
}

std::unique_ptr<at::ObserverContext> before_operator(const at::RecordFunction& call) {
  if (depth++ == 0 && std::string_view(call.name()).starts_with("aten::") && is_cpu_work(call.inputs()))
    began_ns = thread_time_ns();
  return nullptr;
}

void after_operator(const at::RecordFunction&, at::ObserverContext*) {
  if (--depth > 0 || !began_ns) return;
  const auto arithmetic_ns = static_cast<double>(thread_time_ns() - *began_ns - kCallNs);
  began_ns.reset();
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
