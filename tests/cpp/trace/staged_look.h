// Plays PyTorch for a close look: tensors, and operators that are called at known times.
#pragma once

#include <deque>
#include <string>

#include "trace/attribution.h"

namespace torchpulse::trace {

struct FakeStorage {
  bool is_alive = true;
  int pins = 0;
  bool was_pinned_dead = false;  // in PyTorch that is a write to freed memory
};

inline FakeStorage& storage_of(const void* storage) { return *static_cast<FakeStorage*>(const_cast<void*>(storage)); }
inline void release(const TensorFacts& tensor) { storage_of(tensor.storage).is_alive = false; }

constexpr StorageLog::Access kFakeAccess{[](const void* storage) {
                                           ++storage_of(storage).pins;
                                           storage_of(storage).was_pinned_dead |= !storage_of(storage).is_alive;
                                         },
                                         [](const void* storage) { return storage_of(storage).is_alive; }};

// Of float32, with a storage of its own.
inline TensorFacts tensor(std::initializer_list<int64_t> lengths) {
  static std::deque<FakeStorage> storages;
  TensorFacts facts{
      .storage = &storages.emplace_back(), .elements = 1, .element_bytes = 4, .arithmetic = Arithmetic::float32};
  for (const int64_t length : lengths) {
    facts.lengths.at(static_cast<size_t>(facts.rank++)) = length;
    facts.elements *= length;
  }
  facts.storage_bytes = 4 * facts.elements;
  return facts;
}

using TensorList = std::vector<TensorFacts>;

// Each call begins at `time_ns`, and the clock moves on by `call_ns` when it ends.
class StagedLook {
 public:
  static constexpr int64_t kStartNs = 1'000'000;

  explicit StagedLook(bool counts_inputs = false) : look(kStartNs, kFakeAccess, counts_inputs) {}

  // Returns the operator that it is a part of.
  int32_t enter(std::string_view name, uint32_t line, const TensorList& inputs = {}) {
    const Place place{.site = line, .library_site = library_line, .layer = caller->layer()};
    look.enter(*caller, &keys_[depth_++], look.name_number(name), inputs, {time_ns, place, phase, next_node});
    return caller->open_operator();
  }
  void leave(const TensorList& outputs = {}) { look.leave(*caller, &keys_[--depth_], outputs, time_ns += call_ns); }

  // It makes one node of the graph, which has the number that `next_node` had.
  int32_t call(std::string_view name, uint32_t line, const TensorList& inputs = {}, const TensorList& outputs = {}) {
    const int32_t op = enter(name, line, inputs);
    ++next_node;
    leave(outputs);
    return op;
  }

  int32_t enter_node(const std::string& name, int64_t number) {
    const int32_t op = enter("autograd::engine::evaluate_function: " + name, 0);
    look.enter_node(*caller, number);
    return op;
  }

  const Operator& op(int32_t index) const { return look.operators().at(static_cast<size_t>(index)); }
  void end_step() { look.end_step(time_ns); }
  const Look& close() {
    look.close(time_ns);
    return look;
  }

  Look look;
  Caller* caller = &look.training_thread;
  int64_t time_ns = kStartNs, call_ns = 10, next_node = 100;
  Phase phase = Phase::forward;
  uint32_t library_line = 0;

 private:
  std::array<char, 16> keys_{};
  size_t depth_ = 0;
};

}  // namespace torchpulse::trace
