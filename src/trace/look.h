// What the host did in one close look: its operators, with their places and costs. The caller holds a lock.
#pragma once

#include <compare>
#include <deque>
#include <optional>
#include <string>
#include <unordered_set>

#include "base/phase.h"
#include "trace/storage_log.h"

namespace torchpulse::trace {

struct Place {
  uint32_t site = 0;          // the user's innermost line
  uint32_t library_site = 0;  // a library's line under it, if there is one; 0 once the look is closed
  uint32_t layer = 0;         // a name
  auto operator<=>(const Place&) const = default;
};

// An operator that Python called, with all that it called in turn, or one node of a backward pass.
struct Operator {
  int64_t start_ns = 0, end_ns = 0;
  Place place;
  uint32_t name = 0;
  int32_t origin = -1;  // the forward operator, whose place and name a node has
  Phase phase = Phase::other;
  uint8_t traits = 0;
  Arithmetic arithmetic = Arithmetic::other;
  bool has_batched_product = false, has_softmax = false;
  double flops = 0, bytes = 0;
  int64_t largest = 0;  // the elements of its largest tensor
};

// An operator at any depth that does work of its own: roughly one kernel.
struct WorkItem {
  int64_t start_ns = 0;
  int32_t op = -1;
  uint32_t name = 0;
  double flops = 0, bytes = 0;
};

// A call of the training thread that the probe's hooks see.
struct HostSpan {
  int64_t start_ns = 0, end_ns = 0;
  uint32_t site = 0;
  Phase phase = Phase::other;
};

struct HostSample {
  int64_t time_ns = 0;
  uint32_t site = 0;
};

// Where one thread stands.
class Caller {
 public:
  bool is_training_thread = false;

  // Whether an operator that begins now was called by Python, so that the stack shows its line.
  bool is_in_python() const { return layers_.empty() ? is_training_thread && frames_.empty() : is_at_layer(); }
  bool is_in_backward() const { return open_nodes_ > 0; }
  // -1 outside all of them.
  int32_t open_operator() const { return frames_.empty() || is_at_layer() ? -1 : frames_.back().op; }
  uint32_t layer() const { return layers_.empty() ? 0 : layers_.back().name; }

  void enter_layer(uint32_t name) { layers_.push_back({name, frames_.size()}); }
  void leave_layer() {
    if (!layers_.empty()) layers_.pop_back();
  }

 private:
  friend class Look;
  static constexpr size_t kMostInputs = 8;

  struct Frame {
    const void* key = nullptr;
    uint32_t name = 0;
    int32_t op = -1;
    bool owns_op = false, accumulates_gradient = false;
    int64_t start_ns = 0;
    std::array<TensorFacts, kMostInputs> inputs{};
    size_t input_count = 0;
    size_t known_blocks = 0;  // so many were there before it began
    double inner_flops = 0, inner_bytes = 0;
  };
  struct Layer {
    uint32_t name;
    size_t frames;  // that were open when it began
  };

  bool is_at_layer() const { return !layers_.empty() && layers_.back().frames == frames_.size(); }

  std::vector<Frame> frames_;
  std::vector<Layer> layers_;
  // Autograd numbers each thread's nodes as it makes them: from each of these numbers on, they were that operator's.
  std::vector<std::pair<int64_t, int32_t>> sequence_;
  int open_nodes_ = 0;
  int32_t last_node_ = -1;
};

class Look {
 public:
  // Where and when an operator begins. `place` and `phase` count only if its caller is in Python.
  struct Entry {
    int64_t time_ns = 0;
    Place place;
    Phase phase = Phase::other;
    int64_t next_node_number = 0;
  };

  // On a GPU the allocator says how much there is besides what the look has seen being made. On a CPU nothing does, so
  // there every tensor that an operator is given counts.
  Look(int64_t start_ns, StorageLog::Access access, bool counts_inputs);

  // Numbers count from 1.
  uint32_t name_number(std::string_view name);
  std::string_view name(uint32_t number) const { return number == 0 ? "" : names_[number - 1].kind.plain_name; }
  // The same for a name that is no operator's.
  uint32_t label_number(std::string_view label);

  // `key` tells the operator's end from those of others.
  void enter(Caller& caller, const void* key, uint32_t name, Tensors inputs, const Entry& entry);
  void leave(Caller& caller, const void* key, Tensors outputs, int64_t time_ns);
  // The node that `caller` is evaluating has this number.
  void enter_node(Caller& caller, int64_t node_number);
  // For work that reaches the GPU outside any operator.
  int32_t add_launch(std::string_view name, uint8_t traits, const Entry& entry);

  void end_step(int64_t time_ns);
  void close(int64_t time_ns);

  int64_t start_ns() const { return start_ns_; }
  int64_t end_ns() const { return end_ns_; }
  const std::vector<int64_t>& step_ends_ns() const { return step_ends_ns_; }
  const std::vector<Operator>& operators() const { return operators_; }
  const std::vector<WorkItem>& items() const { return items_; }
  bool is_complete() const { return operators_.size() < kMostOperators; }
  // The first line at which every step but the first brought a tensor of a shape that the look had not seen.
  std::optional<Place> place_of_new_shapes() const;

  Caller training_thread;
  StorageLog storages;
  std::vector<HostSpan> spans;
  std::vector<HostSample> samples;

 private:
  static constexpr size_t kMostOperators = 1 << 19;

  struct Name {
    std::string text;
    OperatorKind kind;
  };

  int32_t add_operator(const Operator& added);
  void note_memory(const Caller::Frame& frame, Tensors outputs);
  void note_shapes(const Operator& op, Tensors outputs);
  void choose_lines();
  void mark_attention();

  int64_t start_ns_, end_ns_ = 0;
  bool counts_inputs_;
  std::deque<Name> names_;
  std::unordered_map<std::string_view, uint32_t> name_numbers_;
  std::vector<Operator> operators_;
  std::vector<WorkItem> items_;
  std::vector<int64_t> step_ends_ns_;
  std::unordered_set<uint64_t> shapes_;
  std::vector<std::optional<Place>> first_new_shapes_{1};  // of each step
};

}  // namespace torchpulse::trace
