#pragma once

#include <functional>
#include <map>

#include "steps/step_part.h"

namespace torchpulse::steps {

// Joins losses and logged scalars, which a GPU delivers late, out of order or never, to the steps that await them.
class LateValues {
 public:
  // `name` is 0 for a step's loss.
  using Sink = std::function<void(uint32_t name, Point point)>;
  explicit LateValues(Sink sink) : sink_(std::move(sink)) {}

  void deliver(int64_t number, double value);
  void await(uint32_t name, int64_t step, const PendingLoss& pending);
  // If all of its parts have come.
  std::optional<double> value_of(const PendingLoss& pending) const;

 private:
  struct Awaited {
    uint32_t name;
    int64_t step;
    PendingLoss pending;
  };
  struct Delivered {
    int64_t number = 0;
    double value = 0;
  };
  static constexpr size_t kRemembered = 8192;

  Sink sink_;
  std::vector<Delivered> delivered_ = std::vector<Delivered>(kRemembered);  // by number, wrapping around
  std::map<int64_t, Awaited> awaited_;                                      // by a part that has not come
};

}  // namespace torchpulse::steps
