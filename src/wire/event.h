// What the probe tells the recorder. Both come from one wheel, so the format needs no history; the ring's header
// carries kWireVersion to refuse a mix.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace torchpulse::wire {

constexpr uint32_t kWireVersion = 3;
constexpr size_t kMaxText = 64 * 1024;
constexpr size_t kMaxDepth = 8;

// Each type's fields are those of the record of that name in records.h, the only file that reads Event::a and b.
enum class Type : uint8_t {
  none,
  enter,  // a span begins: Fetch, Forward, Backward or Update, as its call says
  leave,
  wait,
  step,  // ExplicitStep
  loss,
  scalar,
  phase_enter,  // site is a name
  phase_leave,
  memory,
  memory_peak,  // Memory
  process_size,
  sample,  // the training thread is at `site`
  window_begin,
  window_end,
  window_done,
  gpu_stall,
  other_thread_call,  // a thread that is not recorded has called a model
  // Each of the rest is followed by `a` bytes of text.
  site,   // SiteDefinition: the file, a zero byte, and the function
  name,   // defines the name `site`
  model,  // ModelDefinition: its class, a zero byte, and the class whose method called it
  stall,  // the training thread's stack
  table,  // rows of tables.h; `site` is their Table
  note,   // a JSON document; `site`, unless it is 0, is its line
  end
};

constexpr std::array<std::string_view, static_cast<size_t>(Type::end)> kTypeNames = {
    "none",   "enter",        "leave",       "wait",        "step",        "loss",
    "scalar", "phase_enter",  "phase_leave", "memory",      "memory_peak", "process_size",
    "sample", "window_begin", "window_end",  "window_done", "gpu_stall",   "other_thread_call",
    "site",   "name",         "model",       "stall",       "table",       "note"};
static_assert(kTypeNames.back() == "note");

enum class Call : uint8_t {
  iter,
  next,
  forward,
  backward,
  step,
  save,
  compile,
  collective,
  item,
  to_bool,
  to_float,
  to_int,
  tolist,
  print,
  nonzero,
  cpu,
  synchronize,
  to,
  copy,
  tensor,
  replay,  // only as a line's cost: a replay travels as a Forward
  end
};

constexpr std::array<std::string_view, static_cast<size_t>(Call::end)> kCallNames = {
    "iter", "next",   "forward", "backward", "step", "save",        "compile", "collective", "item",   "bool",  "float",
    "int",  "tolist", "print",   "nonzero",  "cpu",  "synchronize", "to",      "copy_",      "tensor", "replay"};

enum Flag : uint8_t {
  // forward
  kModel = 1,  // not a mere loss function, metric or transform
  kGradients = 2,
  kTrainingMode = 4,
  kReplay = 8,
  // backward
  kAccumulates = 1,  // backward(), not autograd.grad()
  kBuildsGraph = 2,  // part of a loss, as in a gradient penalty
  kDividedLoss = 4,
  // leave: it raised, or the loader had no more
  kFailed = 1,
  // wait
  kOnHost = 1,  // a CPU tensor: no wait, only evidence of a step
  kUpload = 2,
  kNonBlocking = 4,
  kHasValue = 8,
};

// What travels. Use the records of records.h to make or read one.
struct Event {
  int64_t time_ns = 0;
  Type type = Type::none;
  Call call = Call::iter;
  uint8_t depth = 0;
  uint8_t flags = 0;
  uint32_t site = 0;  // 0 for none
  int64_t a = 0;
  int64_t b = 0;

  bool has_text() const { return type >= Type::site; }
};
static_assert(sizeof(Event) == 32);

}  // namespace torchpulse::wire
