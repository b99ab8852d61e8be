// The events by name. `from` reads an event that has the record's type, and `pack` makes one without its time.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>

#include "wire/event.h"

namespace torchpulse::wire {

constexpr uint8_t flag_if(bool holds, Flag flag) { return holds ? flag : 0; }

// iter(loader), or next() on its iterator.
struct Fetch {
  uint32_t site = 0;
  int64_t loader = 0;
  bool begins_pass = false;

  static Fetch from(const Event& event) { return {event.site, event.a, event.call == Call::iter}; }
  Event pack() const {
    return {.type = Type::enter, .call = begins_pass ? Call::iter : Call::next, .site = site, .a = loader};
  }
};

// A call of a module from outside any other.
struct Forward {
  uint32_t site = 0;
  uint32_t module = 0;
  uint32_t batch_size = 0;  // 0 if unknown
  uint32_t shape = 0;       // 0 if unknown
  bool is_model = false;    // not a mere loss function, metric or transform
  bool gradients = false;
  bool training_mode = false;
  bool is_replay = false;  // of a CUDA graph that holds the call

  static Forward from(const Event& event) {
    return {.site = event.site,
            .module = static_cast<uint32_t>(event.a),
            .batch_size = static_cast<uint32_t>(event.b),
            .shape = static_cast<uint32_t>(static_cast<uint64_t>(event.b) >> 32),
            .is_model = (event.flags & kModel) != 0,
            .gradients = (event.flags & kGradients) != 0,
            .training_mode = (event.flags & kTrainingMode) != 0,
            .is_replay = (event.flags & kReplay) != 0};
  }
  Event pack() const {
    return {.type = Type::enter,
            .call = Call::forward,
            .flags = static_cast<uint8_t>(flag_if(is_model, kModel) | flag_if(gradients, kGradients) |
                                          flag_if(training_mode, kTrainingMode) | flag_if(is_replay, kReplay)),
            .site = site,
            .a = module,
            .b = static_cast<int64_t>(uint64_t{shape} << 32 | batch_size)};
  }
};

struct Backward {
  uint32_t site = 0;
  int64_t loss = 0;           // the number under which its value comes, or 0
  bool accumulates = false;   // backward(), not autograd.grad()
  bool builds_graph = false;  // its result is part of a loss
  bool divided_loss = false;

  static Backward from(const Event& event) {
    return {.site = event.site,
            .loss = event.a,
            .accumulates = (event.flags & kAccumulates) != 0,
            .builds_graph = (event.flags & kBuildsGraph) != 0,
            .divided_loss = (event.flags & kDividedLoss) != 0};
  }
  Event pack() const {
    return {.type = Type::enter,
            .call = Call::backward,
            .flags = static_cast<uint8_t>(flag_if(accumulates, kAccumulates) | flag_if(builds_graph, kBuildsGraph) |
                                          flag_if(divided_loss, kDividedLoss)),
            .site = site,
            .a = loss};
  }
};

// optimizer.step()
struct Update {
  uint32_t site = 0;
  uint32_t optimizer = 0;

  static Update from(const Event& event) { return {event.site, static_cast<uint32_t>(event.a)}; }
  Event pack() const { return {.type = Type::enter, .call = Call::step, .site = site, .a = optimizer}; }
};

// The span at `depth` ends, and with it any inside it.
struct Leave {
  Call call{};
  uint8_t depth = 0;
  bool failed = false;      // it raised, or the loader had no more
  uint32_t batch_size = 0;  // of what next() gave

  static Leave from(const Event& event) {
    return {event.call, event.depth, (event.flags & kFailed) != 0, static_cast<uint32_t>(event.a)};
  }
  Event pack() const {
    return {.type = Type::leave, .call = call, .depth = depth, .flags = flag_if(failed, kFailed), .a = batch_size};
  }
};

// A read or a copy has ended.
struct Wait {
  uint32_t site = 0;
  Call call{};
  int64_t duration_ns = 0;
  bool on_host = false;  // of a CPU tensor: no wait, only evidence of a step
  bool upload = false;
  bool non_blocking = false;
  std::optional<double> value;  // that it read
  int64_t bytes = 0;            // that it copied

  // It gave the script a value, and so can be evidence of a step.
  bool is_read() const { return !upload && call != Call::synchronize && call != Call::nonzero; }

  static Wait from(const Event& event) {
    const bool has_value = (event.flags & kHasValue) != 0;
    return {.site = event.site,
            .call = event.call,
            .duration_ns = event.a,
            .on_host = (event.flags & kOnHost) != 0,
            .upload = (event.flags & kUpload) != 0,
            .non_blocking = (event.flags & kNonBlocking) != 0,
            .value = has_value ? std::optional(std::bit_cast<double>(event.b)) : std::nullopt,
            .bytes = has_value ? 0 : std::clamp<int64_t>(event.b, 0, int64_t{1} << 40)};
  }
  Event pack() const {
    return {.type = Type::wait,
            .call = call,
            .flags = static_cast<uint8_t>(flag_if(on_host, kOnHost) | flag_if(upload, kUpload) |
                                          flag_if(non_blocking, kNonBlocking) | flag_if(value.has_value(), kHasValue)),
            .site = site,
            .a = duration_ns,
            .b = value ? std::bit_cast<int64_t>(*value) : bytes};
  }
};

// torchpulse.step()
struct ExplicitStep {
  int64_t samples = 0;  // 0 for none
  int64_t loss = 0;     // the number under which its value comes, or 0

  static ExplicitStep from(const Event& event) { return {event.a, event.b}; }
  Event pack() const { return {.type = Type::step, .a = samples, .b = loss}; }
};

// The value of a loss or a scalar. From a GPU it comes late, out of order or never.
struct Loss {
  int64_t number = 0;
  double value = 0;

  static Loss from(const Event& event) { return {event.a, std::bit_cast<double>(event.b)}; }
  Event pack() const { return {.type = Type::loss, .a = number, .b = std::bit_cast<int64_t>(value)}; }
};

// torchpulse.log()
struct Scalar {
  uint32_t name = 0;
  int64_t number = 0;  // under which its value comes

  static Scalar from(const Event& event) { return {event.site, event.a}; }
  Event pack() const { return {.type = Type::scalar, .site = name, .a = number}; }
};

// A size travels as a negative number if it is absent.
inline std::optional<int64_t> size_in(int64_t field) { return field >= 0 ? std::optional(field) : std::nullopt; }

// The device allocator's figures, now or at their peaks.
struct Memory {
  std::optional<int64_t> allocated_bytes, reserved_bytes;
  bool is_peak = false;

  static Memory from(const Event& event) {
    return {size_in(event.a), size_in(event.b), event.type == Type::memory_peak};
  }
  Event pack() const {
    return {.type = is_peak ? Type::memory_peak : Type::memory,
            .a = allocated_bytes.value_or(-1),
            .b = reserved_bytes.value_or(-1)};
  }
};

// Completes a memory sample.
struct ProcessSize {
  std::optional<int64_t> bytes, peak_bytes;

  static ProcessSize from(const Event& event) { return {size_in(event.a), size_in(event.b)}; }
  Event pack() const { return {.type = Type::process_size, .a = bytes.value_or(-1), .b = peak_bytes.value_or(-1)}; }
};

// Kernel tracing has ended.
struct WindowEnd {
  int64_t steps = 0;  // that it covered; 0 if it was given up

  static WindowEnd from(const Event& event) { return {event.a}; }
  Event pack() const { return {.type = Type::window_end, .a = steps}; }
};

// The tables of the last window have all been sent.
struct WindowDone {
  int64_t kernel_count = 0, busy_ns = 0;

  static WindowDone from(const Event& event) { return {event.a, event.b}; }
  Event pack() const { return {.type = Type::window_done, .a = kernel_count, .b = busy_ns}; }
};

// Collectives have held the GPU up for so much longer.
struct GpuStall {
  int64_t duration_ns = 0;

  static GpuStall from(const Event& event) { return {event.a}; }
  Event pack() const { return {.type = Type::gpu_stall, .a = duration_ns}; }
};

struct SiteDefinition {
  uint32_t site = 0;
  int line = 0;

  static SiteDefinition from(const Event& event) { return {event.site, static_cast<int>(event.b)}; }
  Event pack() const { return {.type = Type::site, .site = site, .b = line}; }
};

struct ModelDefinition {
  uint32_t module = 0;
  int64_t parameters = 0;

  static ModelDefinition from(const Event& event) { return {event.site, event.b}; }
  Event pack() const { return {.type = Type::model, .site = module, .b = parameters}; }
};

// The stack sampler has looked at the training thread. Stack in store/run.h explains the fields.
struct Sample {
  enum class Activity : uint8_t { python, native, blocked, queued };
  // The recorder adds the last.
  enum Trait : uint8_t { kInPyTorch = 1, kWithoutPyTorch = 2, kInLibrary = 4, kAfterBackward = 8 };

  uint32_t site = 0;
  uint32_t caller = 0;  // a site
  uint32_t detail = 0;  // a name of three lines: the callee, the role and the part; 0 for none
  uint8_t traits = 0;
  Activity activity = Activity::native;
  int64_t weight_ns = 1;

  static Sample from(const Event& event) {
    return {.site = event.site,
            .caller = static_cast<uint16_t>(event.b >> 16),
            .detail = static_cast<uint16_t>(event.b),
            .traits = static_cast<uint8_t>(event.flags & 7),
            .activity = static_cast<Activity>(event.b >> 32 & 3),
            .weight_ns = std::clamp<int64_t>(event.a, 1, int64_t{1} << 40)};
  }
  Event pack() const {
    return {.type = Type::sample,
            .flags = traits,
            .site = site,
            .a = weight_ns,
            .b = static_cast<int64_t>(activity) << 32 | int64_t{caller} << 16 | detail};
  }
};

// No hook has run for long.
struct Stall {
  uint32_t site = 0;
  int64_t duration_ns = 0;

  static Stall from(const Event& event) { return {event.site, event.b}; }
  Event pack() const { return {.type = Type::stall, .site = site, .b = duration_ns}; }
};

}  // namespace torchpulse::wire
