#include "steps/late_values.h"

namespace torchpulse::steps {

std::optional<double> LateValues::value_of(const PendingLoss& pending) const {
  if (pending.value || pending.parts.empty()) return pending.value;
  double sum = -0.0;
  for (const int64_t part : pending.parts) {
    const Delivered& slot = delivered_[static_cast<uint64_t>(part) % kRemembered];
    if (slot.number != part) return std::nullopt;
    sum += slot.value;
  }
  return pending.sum ? sum : sum / static_cast<double>(pending.parts.size());
}

void LateValues::await(uint32_t name, int64_t step, const PendingLoss& pending) {
  if (const auto value = value_of(pending)) return sink_(name, {step, *value});
  for (const int64_t part : pending.parts) {
    if (delivered_[static_cast<uint64_t>(part) % kRemembered].number == part) continue;
    if (awaited_.size() >= kRemembered) awaited_.erase(awaited_.begin());
    awaited_[part] = {name, step, pending};
    return;
  }
}

void LateValues::deliver(int64_t number, double value) {
  delivered_[static_cast<uint64_t>(number) % kRemembered] = {number, value};
  if (const auto waiting = awaited_.extract(number))
    await(waiting.mapped().name, waiting.mapped().step, waiting.mapped().pending);
}

}  // namespace torchpulse::steps
