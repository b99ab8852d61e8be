// Notes on what takes time.
#pragma once

#include "store/notes/fields.h"

namespace torchpulse {

// An operator that MPS runs on the CPU, at its call.
struct CpuFallbackNote : NoteOrigin {
  static constexpr std::string_view kKind = "cpu-fallback";
  NoteText op;
  NoteCount calls, steps;  // absent if it ran only outside the steps that were watched

  void each_field(auto visit) {
    visit("op", op);
    visit("calls", calls);
    visit("steps", steps);
  }
};

// A call that does nothing without CUDA.
struct CudaOnlyCallNote : NoteOrigin {
  static constexpr std::string_view kKind = "cuda-only-call";
  NoteText call;

  void each_field(auto visit) { visit("call", call); }
};

// What one line has spent on something that its source does not show, in the `span_ns` before this note. Only the
// largest few of a span are noted.
struct HiddenCostNote : NoteOrigin {
  static constexpr std::string_view kKind = "hidden-cost";
  // "forced-gc", "automatic-gc", "cache-flush", or "anomaly-stack" for the stacks that anomaly detection keeps.
  NoteText cause;
  NoteCount span_ns, calls, total_ns;

  void each_field(auto visit) {
    visit("cause", cause);
    visit("span_ns", span_ns);
    visit("calls", calls);
    visit("time_ns", total_ns);
  }
};

// The line that made the most long-lived Python objects before the first step.
struct HeapNote : NoteOrigin {
  static constexpr std::string_view kKind = "heap";
  NoteCount objects;  // an estimate

  void each_field(auto visit) { visit("objects", objects); }
};

// A switch that affects speed has been found on, or off again, at the line that set it.
struct SwitchNote : NoteOrigin {
  static constexpr std::string_view kKind = "switch";
  NoteText name;  // as in _recorder/watchers/switches.py
  NoteFlag on;

  void each_field(auto visit) {
    visit("name", name);
    visit("on", on);
  }
};

// Who used the CPU in the `span_ns` before this note. Its line is the one that set the number of threads.
struct CpuUseNote : NoteOrigin {
  static constexpr std::string_view kKind = "cpu-use";
  NoteCount threads;  // of PyTorch's operators
  NoteCount cores;    // that the process's affinity allows
  NoteCount span_ns;
  NoteCount training_thread_ns, other_threads_ns, workers_ns;  // CPU time
  NoteCount training_queued_ns, workers_queued_ns;             // spent waiting for a core; only on Linux

  void each_field(auto visit) {
    visit("threads", threads);
    visit("cores", cores);
    visit("span_ns", span_ns);
    visit("training_thread_ns", training_thread_ns);
    visit("other_threads_ns", other_threads_ns);
    visit("workers_ns", workers_ns);
    visit("training_queued_ns", training_queued_ns);
    visit("workers_queued_ns", workers_queued_ns);
  }
};

// Hooks that one line registered during a close look, and that were still there at its end.
struct KeptHooksNote : NoteOrigin {
  static constexpr std::string_view kKind = "kept-hooks";
  NoteCount hooks, steps;

  void each_field(auto visit) {
    visit("hooks", hooks);
    visit("steps", steps);
  }
};

// One batch's padding, at the model's call.
struct PaddingNote : NoteOrigin {
  static constexpr std::string_view kKind = "padding";
  NoteCount rows, width;
  NoteCount tokens, longest;  // that are no padding: in all rows, and in the fullest
  NoteCount squares;          // the sum of the square of each row's tokens
  NoteText source;      // "attention_mask", which is also meant if it is absent, "key_padding_mask" or "padding_idx"
  NoteFlag time_first;  // the model was given it transposed
  NoteFlag packed;      // a recurrent layer has been given its texts without their padding

  void each_field(auto visit) {
    visit("rows", rows);
    visit("width", width);
    visit("tokens", tokens);
    visit("longest", longest);
    visit("squares", squares);
    visit("source", source);
    visit("time_first", time_first);
    visit("packed", packed);
  }
};

// `run --ops` begins to time operators.
struct OpsStartNote : NoteOrigin {
  static constexpr std::string_view kKind = "ops-start";

  void each_field(auto /*visit*/) {}
};

// One operator's totals over the steps that were timed.
struct OpsOperatorNote : NoteOrigin {
  static constexpr std::string_view kKind = "ops-operator";
  NoteText name;
  NoteCount calls, total_ns;
  NoteNumber flops;

  void each_field(auto visit) {
    visit("name", name);
    visit("calls", calls);
    visit("time_ns", total_ns);
    visit("flops", flops);
  }
};

// The same for the operators of one layer.
struct OpsLayerNote : OpsOperatorNote {
  static constexpr std::string_view kKind = "ops-layer";
  NoteText class_name;

  void each_field(auto visit) {
    OpsOperatorNote::each_field(visit);
    visit("class", class_name);
  }
};

// `run --ops` is done. It has either a problem or the other fields.
struct OpsEndNote : NoteOrigin {
  static constexpr std::string_view kKind = "ops-end";
  NoteText problem;
  NoteCount steps;
  NoteNumber flops;
  NoteCount overhead_ns;  // of timing one operator
  NoteNumber peak_flops_per_s;
  NoteText dtype;  // of the peak

  void each_field(auto visit) {
    visit("problem", problem);
    visit("steps", steps);
    visit("flops", flops);
    visit("overhead_ns", overhead_ns);
    visit("peak_flops_per_s", peak_flops_per_s);
    visit("dtype", dtype);
  }
};

}  // namespace torchpulse
