#include "trace/look.h"

#include <algorithm>
#include <utility>

namespace torchpulse::trace {
namespace {

int64_t most_elements(Tensors tensors) {
  int64_t most = 0;
  for (const TensorFacts& tensor : tensors) most = std::max(most, tensor.elements);
  return most;
}

int32_t maker_of(const std::vector<std::pair<int64_t, int32_t>>& sequence, int64_t node_number) {
  const auto after = std::partition_point(sequence.begin(), sequence.end(),
                                          [node_number](const auto& entry) { return entry.first <= node_number; });
  return after == sequence.begin() ? -1 : std::prev(after)->second;
}

}  // namespace

Look::Look(int64_t start_ns, StorageLog::Access access, bool counts_inputs)
    : storages(access), start_ns_(start_ns), counts_inputs_(counts_inputs) {
  training_thread.is_training_thread = true;
}

uint32_t Look::name_number(std::string_view name) {
  if (const auto known = name_numbers_.find(name); known != name_numbers_.end()) return known->second;
  Name& added = names_.emplace_back(Name{std::string(name), {}});
  added.kind = OperatorKind::of(added.text);
  return name_numbers_[added.text] = static_cast<uint32_t>(names_.size());
}

uint32_t Look::label_number(std::string_view label) {
  const uint32_t number = name_number(label);
  names_[number - 1].kind.plain_name = names_[number - 1].text;
  return number;
}

int32_t Look::add_operator(const Operator& added) {
  if (!is_complete()) return -1;
  operators_.push_back(added);
  return static_cast<int32_t>(operators_.size()) - 1;
}

int32_t Look::add_launch(std::string_view name, uint8_t traits, const Entry& entry) {
  return add_operator({.start_ns = entry.time_ns,
                       .end_ns = entry.time_ns,
                       .place = entry.place,
                       .name = label_number(name),
                       .phase = entry.phase,
                       .traits = traits});
}

void Look::enter(Caller& caller, const void* key, uint32_t name, Tensors inputs, const Entry& entry) {
  const OperatorKind& kind = names_[name - 1].kind;
  Caller::Frame frame{.key = key, .name = name, .op = caller.open_operator(), .start_ns = entry.time_ns};
  frame.input_count = std::min(inputs.size(), frame.inputs.size());
  std::copy_n(inputs.begin(), frame.input_count, frame.inputs.begin());
  frame.owns_op = kind.is_backward_node || frame.op < 0;
  frame.accumulates_gradient = frame.owns_op ? kind.accumulates_gradient : caller.frames_.back().accumulates_gradient;
  caller.open_nodes_ += kind.is_backward_node;
  if (frame.owns_op) {
    const Phase phase = caller.is_in_backward() ? Phase::backward : entry.phase;
    Operator op{.start_ns = entry.time_ns, .end_ns = entry.time_ns, .place = entry.place, .name = name, .phase = phase};
    // A gradient is accumulated right after the node that made it.
    if (kind.accumulates_gradient && caller.last_node_ >= 0)
      op.place = operators_[static_cast<size_t>(caller.last_node_)].place;
    frame.op = add_operator(op);
    if (kind.is_backward_node) caller.last_node_ = frame.op;
    if (!kind.is_backward_node && frame.op >= 0) caller.sequence_.emplace_back(entry.next_node_number, frame.op);
  }
  // Now, since an operator such as set_ may have freed an input's storage by its end.
  if (counts_inputs_ && frame.op >= 0) {
    for (const TensorFacts& input : inputs) storages.add(input, MemoryPart::other);
  }
  frame.known_blocks = storages.blocks().size();
  caller.frames_.push_back(frame);
}

void Look::enter_node(Caller& caller, int64_t node_number) {
  const int32_t node = caller.open_operator();
  if (node < 0 || caller.frames_.back().accumulates_gradient || !caller.is_in_backward()) return;
  // A pass inside a pass is through layers that this thread has just computed again.
  const int32_t origin = maker_of((caller.open_nodes_ > 1 ? caller : training_thread).sequence_, node_number);
  if (origin < 0) return;
  Operator& op = operators_[static_cast<size_t>(node)];
  const Operator& forward = operators_[static_cast<size_t>(origin)];
  op.origin = origin;
  op.place = forward.place;
  op.name = forward.name;
}

void Look::leave(Caller& caller, const void* key, Tensors outputs, int64_t time_ns) {
  auto& frames = caller.frames_;
  if (std::none_of(frames.rbegin(), frames.rend(), [key](const Caller::Frame& it) { return it.key == key; })) return;
  // An operator that ends on another thread leaves its frame behind.
  while (frames.back().key != key) frames.pop_back();
  const Caller::Frame& frame = frames.back();
  const OperatorKind& kind = names_[frame.name - 1].kind;
  const Tensors inputs(frame.inputs.data(), frame.input_count);
  caller.open_nodes_ -= kind.is_backward_node;

  // An operator that is made of others costs what they do, so nothing counts twice.
  const double flops = std::max(kind.flops ? kind.flops(inputs, outputs) : 0, frame.inner_flops);
  const double bytes = std::max(kind.traffic(inputs, outputs), frame.inner_bytes);
  if (frame.op >= 0) {
    Operator& op = operators_[static_cast<size_t>(frame.op)];
    const bool is_own_work = flops > frame.inner_flops || (bytes > 0 && frame.inner_bytes == 0);
    if (is_own_work && items_.size() < kMostOperators)
      items_.push_back({frame.start_ns, frame.op, frame.name, flops - frame.inner_flops, bytes - frame.inner_bytes});
    if (flops - frame.inner_flops > op.flops && !inputs.empty()) {
      op.flops = flops - frame.inner_flops;
      op.arithmetic = inputs[std::min<size_t>(1, inputs.size() - 1)].arithmetic;
    }
    if (op.flops == 0 && is_own_work && !outputs.empty()) op.arithmetic = outputs.front().arithmetic;
    op.has_batched_product |= kind.is_batched_product;
    op.has_softmax |= kind.is_softmax;
    op.largest = std::max({op.largest, most_elements(inputs), most_elements(outputs)});
    if (kind.is_custom) op.traits |= kUncounted;
    note_memory(frame, outputs);
    if (frame.owns_op) {
      op.end_ns = time_ns;
      op.flops = flops;
      op.bytes = bytes;
      if (!kind.is_backward_node) note_shapes(op, outputs);
    }
  }
  const bool passes_cost_on = !frame.owns_op;
  frames.pop_back();
  if (!passes_cost_on) return;
  frames.back().inner_flops += flops;
  frames.back().inner_bytes += bytes;
}

void Look::note_memory(const Caller::Frame& frame, Tensors outputs) {
  const Tensors inputs(frame.inputs.data(), frame.input_count);
  const Phase phase = operators_[static_cast<size_t>(frame.op)].phase;
  bool follows_activation = false, follows_batch = inputs.empty(), follows_weight = false;
  for (const TensorFacts& input : inputs) {
    const StorageLog::Block* block = storages.find(input.storage);
    follows_activation |= block && block->part == MemoryPart::activations;
    follows_weight |= block && block->part == MemoryPart::weights;
    follows_batch |= !block || block->part >= MemoryPart::activations;
  }
  const bool in_passes = phase == Phase::forward || phase == Phase::backward;
  const bool is_activation = phase != Phase::optimizer && (in_passes || follows_activation);
  const bool grows = phase != Phase::optimizer && (in_passes || follows_batch);
  for (const TensorFacts& output : outputs) {
    if (shares_storage(output, inputs) && !frame.accumulates_gradient) continue;
    const MemoryPart part = is_activation ? MemoryPart::activations : MemoryPart::other;
    StorageLog::Block* block = storages.add(output, part, grows, frame.op);
    if (!block) continue;
    // It may have handed its output to an inner operator, where that passed for a tensor from before the look.
    if (block->made_by < 0 && block >= storages.blocks().data() + frame.known_blocks) {
      block->part = part;
      block->grows_with_batch = grows;
      block->made_by = frame.op;
    }
    if (frame.accumulates_gradient && block->part >= MemoryPart::activations) block->part = MemoryPart::gradients;
    if (frame.accumulates_gradient || (follows_weight && names_[frame.name - 1].kind.is_cast))
      block->grows_with_batch = false;
  }
  storages.update();
}

void Look::note_shapes(const Operator& op, Tensors outputs) {
  for (const TensorFacts& output : outputs) {
    uint64_t hash = op.name;
    for (const int64_t length : output.lengths) hash = (hash + static_cast<uint64_t>(length)) * 0x9E3779B97F4A7C15 + 1;
    if (shapes_.insert(hash).second && !first_new_shapes_.back()) first_new_shapes_.back() = op.place;
  }
}

std::optional<Place> Look::place_of_new_shapes() const {
  constexpr size_t kFewestSteps = 3;
  const size_t steps = step_ends_ns_.size();
  if (steps < kFewestSteps) return std::nullopt;
  const auto later = std::span(first_new_shapes_).subspan(1, steps - 1);
  const bool is_steady = std::all_of(later.begin(), later.end(), [](const auto& place) { return place.has_value(); });
  return is_steady ? later.back() : std::nullopt;
}

void Look::end_step(int64_t time_ns) {
  step_ends_ns_.push_back(time_ns);
  first_new_shapes_.emplace_back();
}

void Look::close(int64_t time_ns) {
  end_ns_ = time_ns;
  storages.close();
  choose_lines();
  mark_attention();
  std::stable_sort(items_.begin(), items_.end(), [](auto& a, auto& b) { return a.start_ns < b.start_ns; });
}

// A line that runs the whole loop, such as trainer.train(), says nothing. There the library's line is taken.
void Look::choose_lines() {
  std::unordered_set<uint32_t> updating, whole_loops;
  for (const Operator& op : operators_) {
    if (op.phase == Phase::optimizer) updating.insert(op.place.site);
  }
  for (const Operator& op : operators_) {
    if (op.phase == Phase::forward && updating.contains(op.place.site)) whole_loops.insert(op.place.site);
  }
  for (Operator& op : operators_) {
    const uint32_t library_site = std::exchange(op.place.library_site, 0);
    if (library_site != 0 && whole_loops.contains(op.place.site)) op.place.site = library_site;
  }
}

// A softmax between two batched products, where the largest tensor of all three is the same: the matrix of scores.
void Look::mark_attention() {
  constexpr ptrdiff_t kFarthest = 24;
  const ptrdiff_t count = std::ssize(operators_);
  const auto at = [this](ptrdiff_t index) -> Operator& { return operators_[static_cast<size_t>(index)]; };
  for (ptrdiff_t softmax = 0; softmax < count; ++softmax) {
    if (!at(softmax).has_softmax || at(softmax).origin >= 0 || (at(softmax).traits & kUncounted) != 0) continue;
    const int64_t scores = at(softmax).largest;
    const auto product_towards = [&](ptrdiff_t step) -> ptrdiff_t {
      for (ptrdiff_t i = softmax; i >= 0 && i < count && std::abs(i - softmax) <= kFarthest; i += step) {
        if (at(i).has_batched_product) return at(i).largest == scores ? i : -1;
      }
      return -1;
    };
    const ptrdiff_t first = product_towards(-1), last = product_towards(1);
    for (ptrdiff_t i = first; first >= 0 && i <= last; ++i) {
      if (at(i).largest == scores) at(i).traits |= kOfAttentionScores;
    }
  }
  for (Operator& op : operators_) {
    if (op.origin >= 0) op.traits |= at(op.origin).traits;
  }
}

}  // namespace torchpulse::trace
