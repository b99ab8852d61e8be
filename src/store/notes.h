// The kinds of note, each as a struct. Only this file knows the names under which their fields are stored.
//
// python/torchpulse/_guest/notes.py and src/probe/notes.h write them; tests/cpp/store/notes_test.cpp holds all three
// to the same kinds, names and types. A field that is missing, of another type or out of range is absent.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "store/run.h"

namespace torchpulse {

// True, false or absent. It does not convert to bool, so that "is known" cannot be mistaken for "is true".
class NoteFlag {
 public:
  NoteFlag() = default;
  NoteFlag(bool value) : value_(value) {}

  bool is_true() const { return value_ == true; }
  bool is_false() const { return value_ == false; }

 private:
  std::optional<bool> value_;
};

using NoteCount = std::optional<int64_t>;  // never negative
using NoteNumber = std::optional<double>;  // always finite
using NoteText = std::optional<std::string>;

// When and where a note was made.
struct NoteOrigin {
  int64_t time_ns = 0;
  int64_t step = 0;
  std::optional<Location> location;
  size_t position = 0;  // in Rank::notes, which orders notes of different kinds
};

// The process and its device. It is stored as part of the Rank, not as a note.
struct ProcessNote : NoteOrigin {
  static constexpr std::string_view kKind = "process";
  NoteText python, torch;
  NoteCount rank, world_size;
  NoteText built_for;  // the type of GPU that this PyTorch was built for; "cpu" if none, or if it found none
  NoteText device, name, uuid, capability;
  NoteCount cores, memory_limit_bytes;

  void each_field(auto visit) {
    visit("python", python);
    visit("torch", torch);
    visit("rank", rank);
    visit("world_size", world_size);
    visit("built_for", built_for);
    visit("device", device);
    visit("name", name);
    visit("uuid", uuid);
    visit("capability", capability);
    visit("cores", cores);
    visit("memory_limit_bytes", memory_limit_bytes);
  }
};

// An outermost module, at its call. A later note with the same id replaces it.
struct ModelNote : NoteOrigin {
  static constexpr std::string_view kKind = "model";
  NoteCount id;
  NoteText class_name;
  NoteCount parameters;
  NoteText dtype, device;
  NoteText autocast;  // its dtype; absent while autocast is off
  NoteFlag compiled, training, has_conv;
  NoteFlag tf32_matmul, tf32_conv;  // on CUDA

  // Its number in Segment::modules. A module has one note for calls without gradients, and one for calls with them.
  NoteCount module() const { return id ? NoteCount(*id / 2) : std::nullopt; }
  bool has_float32_weights() const { return dtype == "float32"; }
  bool autocasts_to_half() const { return autocast == "float16" || autocast == "bfloat16"; }

  void each_field(auto visit) {
    visit("id", id);
    visit("class", class_name);
    visit("parameters", parameters);
    visit("dtype", dtype);
    visit("device", device);
    visit("autocast", autocast);
    visit("compiled", compiled);
    visit("training", training);
    visit("has_conv", has_conv);
    visit("tf32_matmul", tf32_matmul);
    visit("tf32_conv", tf32_conv);
  }
};

// An optimizer, at its step.
struct OptimizerNote : NoteOrigin {
  static constexpr std::string_view kKind = "optimizer";
  NoteText class_name;
  NoteCount tensors;
  NoteFlag fused, foreach;

  void each_field(auto visit) {
    visit("class", class_name);
    visit("tensors", tensors);
    visit("fused", fused);
    visit("foreach", foreach);
  }
};

// A DataLoader, at the loop over it. A later note with the same id replaces it.
struct LoaderNote : NoteOrigin {
  static constexpr std::string_view kKind = "loader";
  NoteCount id;
  NoteText dataset;   // its class
  NoteFlag iterable;  // the dataset is an IterableDataset
  NoteCount length;   // in batches; absent until the end of the first pass if only the script's code knows it
  NoteCount batch_size, num_workers, prefetch_factor;
  NoteFlag persistent_workers, pin_memory;
  NoteText start_method;
  NoteFlag made_anew;  // it has taken the place of another that was read on the same line
  // Set by the recorder.
  NoteFlag training;     // its batches have been trained on
  NoteCount passes;      // that were begun
  NoteCount restart_ns;  // of all passes: up to the first batch, and in the call that found no further one

  void each_field(auto visit) {
    visit("id", id);
    visit("dataset", dataset);
    visit("iterable", iterable);
    visit("length", length);
    visit("batch_size", batch_size);
    visit("num_workers", num_workers);
    visit("prefetch_factor", prefetch_factor);
    visit("persistent_workers", persistent_workers);
    visit("pin_memory", pin_memory);
    visit("start_method", start_method);
    visit("made_anew", made_anew);
    visit("training", training);
    visit("passes", passes);
    visit("restart_ns", restart_ns);
  }
};

// A line that belongs to the DataLoader with this id.
struct LoaderLineNote : NoteOrigin {
  static constexpr std::string_view kKind = "loader-line";
  NoteCount id;
  NoteText part;  // "constructor", or "samples" for the Dataset's method that makes them

  void each_field(auto visit) {
    visit("id", id);
    visit("part", part);
  }
};

// How the script's DataLoaders start their workers, or would if they had any.
struct MultiprocessingNote : NoteOrigin {
  static constexpr std::string_view kKind = "multiprocessing";
  NoteText start_method, sharing_strategy;
  NoteFlag interactive;  // the main module has no file, as in a notebook

  void each_field(auto visit) {
    visit("start_method", start_method);
    visit("sharing_strategy", sharing_strategy);
    visit("interactive", interactive);
  }
};

// The framework that runs the step.
struct FrameworkNote : NoteOrigin {
  static constexpr std::string_view kKind = "framework";
  NoteText name;  // "trainer", "lightning" or "accelerate"

  void each_field(auto visit) { visit("name", name); }
};

// How long the loop that takes the steps will go on. A later note replaces it.
struct PlanNote : NoteOrigin {
  static constexpr std::string_view kKind = "plan";
  NoteCount steps_left;  // after the note's own step; absent if that is no longer known
  NoteFlag at_most;      // the loop may end sooner

  void each_field(auto visit) {
    visit("steps_left", steps_left);
    visit("at_most", at_most);
  }
};

// The shapes of the model's inputs, for one value of Step::shape.
struct ShapeNote : NoteOrigin {
  static constexpr std::string_view kKind = "shape";
  NoteCount id;
  NoteText text;

  void each_field(auto visit) {
    visit("id", id);
    visit("text", text);
  }
};

// One compilation by torch.compile, at the compiled function.
struct CompileNote : NoteOrigin {
  static constexpr std::string_view kKind = "compile";
  NoteCount duration_ns;
  NoteText reason;  // why the code compiled before did not fit

  void each_field(auto visit) {
    visit("duration_ns", duration_ns);
    visit("reason", reason);
  }
};

// A setting of the recipe. A later note with the same name replaces it.
struct SettingNote : NoteOrigin {
  static constexpr std::string_view kKind = "setting";
  NoteText name, value;
  NoteFlag used;    // it has taken effect
  NoteText reason;  // why it has not, or why it first stepped aside

  void each_field(auto visit) {
    visit("name", name);
    visit("value", value);
    visit("used", used);
    visit("reason", reason);
  }
};

// A long pause, at the line where the training thread stood.
struct StallNote : NoteOrigin {
  static constexpr std::string_view kKind = "stall";
  NoteNumber seconds;
  NoteText stack;
  NoteFlag begins_pass;  // it waited for the first batch of a pass over a loader
  // Once the pause is over: how much longer it lasted, and whether the call in which it stood then raised.
  NoteCount further_ns;
  NoteFlag raised;

  void each_field(auto visit) {
    visit("seconds", seconds);
    visit("stack", stack);
    visit("begins_pass", begins_pass);
    visit("further_ns", further_ns);
    visit("raised", raised);
  }
};

// The error that ended the script, at the innermost line of the user's code.
struct ExceptionNote : NoteOrigin {
  static constexpr std::string_view kKind = "exception";
  NoteText type, message, traceback;

  void each_field(auto visit) {
    visit("type", type);
    visit("message", message);
    visit("traceback", traceback);
  }
};

// A hook that is off, so that its readings are absent.
struct HookFailedNote : NoteOrigin {
  static constexpr std::string_view kKind = "hook-failed";
  NoteText hook, error;

  void each_field(auto visit) {
    visit("hook", hook);
    visit("error", error);
  }
};

// Threads other than the recorded one use PyTorch.
struct OtherThreadsNote : NoteOrigin {
  static constexpr std::string_view kKind = "other-threads";

  void each_field(auto /*visit*/) {}
};

// A census of the script's variables was taken.
struct CensusNote : NoteOrigin {
  static constexpr std::string_view kKind = "census";
  NoteCount mapped_bytes;  // of files, on Linux

  void each_field(auto visit) { visit("mapped_bytes", mapped_bytes); }
};

// A variable that grew between two censuses, at the line that seems to add to it.
struct HolderNote : NoteOrigin {
  static constexpr std::string_view kKind = "holder";
  NoteText name;
  NoteCount items, device_bytes, host_bytes;
  NoteCount steps;                                  // between the two
  NoteNumber added_device_bytes, added_host_bytes;  // one of them may be negative
  NoteFlag keeps_graph, bounded, in_dataset;

  void each_field(auto visit) {
    visit("name", name);
    visit("items", items);
    visit("device_bytes", device_bytes);
    visit("host_bytes", host_bytes);
    visit("steps", steps);
    visit("added_device_bytes", added_device_bytes);
    visit("added_host_bytes", added_host_bytes);
    visit("keeps_graph", keeps_graph);
    visit("bounded", bounded);
    visit("in_dataset", in_dataset);
  }
};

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

// One batch's attention_mask, at the model's call.
struct PaddingNote : NoteOrigin {
  static constexpr std::string_view kKind = "padding";
  NoteCount rows, width;
  NoteCount tokens, longest;  // that are no padding: in all rows, and in the fullest

  void each_field(auto visit) {
    visit("rows", rows);
    visit("width", width);
    visit("tokens", tokens);
    visit("longest", longest);
  }
};

// What one optimizer did during a look at learning, at its step.
struct UpdateLookNote : NoteOrigin {
  static constexpr std::string_view kKind = "update-look";
  NoteCount look;  // numbers the looks of the process
  NoteCount id;
  NoteText class_name;
  NoteCount steps;  // of the look
  NoteCount updates;
  NoteCount backwards;  // backward passes
  NoteCount tensors;
  NoteCount trainable;      // those that require a gradient
  NoteCount reached;        // those that had a gradient after a backward pass
  NoteCount with_gradient;  // those that had one at an update
  NoteCount unused;         // trainable, with no gradient, and in no model that was called
  NoteNumber first_rate;    // the largest among the groups
  NoteNumber last_rate;
  NoteNumber gradient_norm;  // of this rank's part
  NoteFlag gradient_finite;
  NoteFlag scaled;            // a GradScaler made the updates
  NoteText dtype;             // of the largest sampled tensor
  NoteFlag changed;           // a sampled weight, during the look
  NoteFlag changed_before;    // between the look before and this one
  NoteNumber changed_share;   // of the sampled weights that had a gradient
  NoteCount intervals;        // from one update to the next
  NoteCount stale_intervals;  // in which backward added to the gradients of the update before
  NoteCount stale_tensors;

  void each_field(auto visit) {
    visit("look", look);
    visit("id", id);
    visit("class", class_name);
    visit("steps", steps);
    visit("updates", updates);
    visit("backwards", backwards);
    visit("tensors", tensors);
    visit("trainable", trainable);
    visit("reached", reached);
    visit("with_gradient", with_gradient);
    visit("unused", unused);
    visit("first_rate", first_rate);
    visit("last_rate", last_rate);
    visit("gradient_norm", gradient_norm);
    visit("gradient_finite", gradient_finite);
    visit("scaled", scaled);
    visit("dtype", dtype);
    visit("changed", changed);
    visit("changed_before", changed_before);
    visit("changed_share", changed_share);
    visit("intervals", intervals);
    visit("stale_intervals", stale_intervals);
    visit("stale_tensors", stale_tensors);
  }
};

// What became of one model during a look at learning, at its call.
struct ModelLookNote : NoteOrigin {
  static constexpr std::string_view kKind = "model-look";
  NoteCount look;
  NoteCount id;
  NoteText class_name;
  NoteCount steps;          // of the look
  NoteCount trainable;      // tensors that require a gradient
  NoteCount strays;         // tensors with a gradient that no optimizer holds
  NoteText stray;           // the name of the first
  NoteCount unlisted;       // layers or parameters in one plain list or dict, with a gradient that no optimizer applies
  NoteText unlisted_in;     // the name of that list
  NoteFlag changed;         // a sampled weight, during the look
  NoteFlag changed_before;  // between the look before and this one
  NoteCount passes;         // backward passes after a call with gradients
  NoteCount eval_passes;    // those with no call in training mode
  NoteCount dropouts;       // layers that the mode affects, among those being trained
  NoteCount norms;          // the same for batch norm
  NoteFlag fresh_norms;     // they have never gathered statistics
  NoteFlag mixed_modes;     // some of those layers are not in the model's mode
  NoteCount training_calls;       // in training mode, without gradients
  NoteCount training_call_steps;  // with such a call
  NoteFlag was_training;          // it has ever been called with gradients in training mode
  NoteFlag was_evaluated;         // it has ever been called without gradients in eval mode

  void each_field(auto visit) {
    visit("look", look);
    visit("id", id);
    visit("class", class_name);
    visit("steps", steps);
    visit("trainable", trainable);
    visit("strays", strays);
    visit("stray", stray);
    visit("unlisted", unlisted);
    visit("unlisted_in", unlisted_in);
    visit("changed", changed);
    visit("changed_before", changed_before);
    visit("passes", passes);
    visit("eval_passes", eval_passes);
    visit("dropouts", dropouts);
    visit("norms", norms);
    visit("fresh_norms", fresh_norms);
    visit("mixed_modes", mixed_modes);
    visit("training_calls", training_calls);
    visit("training_call_steps", training_call_steps);
    visit("was_training", was_training);
    visit("was_evaluated", was_evaluated);
  }
};

// A line that a finding on learning may point to. A later note with the same `what` and id replaces it.
struct LandmarkNote : NoteOrigin {
  static constexpr std::string_view kKind = "landmark";
  NoteText what;  // "optimizer-made", "model-made", "eval", "library-eval" or "no-grad-call"
  NoteCount id;   // as in the notes of looks

  void each_field(auto visit) {
    visit("what", what);
    visit("id", id);
  }
};

// An optimizer holds a model's weights and has never stepped, or has done so at last. At the line that made it.
struct IdleOptimizerNote : NoteOrigin {
  static constexpr std::string_view kKind = "idle-optimizer";
  NoteFlag idle;

  void each_field(auto visit) { visit("idle", idle); }
};

// A model's output held NaN or +inf, at its call.
struct BadOutputNote : NoteOrigin {
  static constexpr std::string_view kKind = "bad-output";
  NoteText class_name;
  NoteFlag nan;
  NoteFlag gradients;  // the call recorded them
  NoteCount calls;     // that were checked in this look
  NoteCount bad_calls;
  NoteFlag input_finite;
  NoteText weight;  // the name of one that is not finite
  NoteText layer;   // the first whose output was not finite
  NoteText layer_class;
  NoteText dtype;  // of that output

  void each_field(auto visit) {
    visit("class", class_name);
    visit("nan", nan);
    visit("gradients", gradients);
    visit("calls", calls);
    visit("bad_calls", bad_calls);
    visit("input_finite", input_finite);
    visit("weight", weight);
    visit("layer", layer);
    visit("layer_class", layer_class);
    visit("dtype", dtype);
  }
};

// What was found when a loss first was not finite. Its line is one that seems to call `suspect`.
struct BadLossNote : NoteOrigin {
  static constexpr std::string_view kKind = "bad-loss";
  NoteFlag updated;            // the step's update had already been made
  NoteText variable;           // a tensor outside the graph, of the batch's size, that is not finite
  NoteFlag variable_is_input;  // the model was given it
  NoteFlag batch_finite;       // the model's inputs were found, and are finite
  NoteFlag weights_finite;
  NoteText weight;   // the name of one that is not
  NoteText dtype;    // of the weights
  NoteText suspect;  // a function in the loss's graph whose value or gradient can be infinite

  void each_field(auto visit) {
    visit("updated", updated);
    visit("variable", variable);
    visit("variable_is_input", variable_is_input);
    visit("batch_finite", batch_finite);
    visit("weights_finite", weights_finite);
    visit("weight", weight);
    visit("dtype", dtype);
    visit("suspect", suspect);
  }
};

// `run --find-nan` begins or ends to check every operator.
struct NanSearchNote : NoteOrigin {
  static constexpr std::string_view kKind = "nan-search";
  NoteFlag on;

  void each_field(auto visit) { visit("on", on); }
};

// Where `run --find-nan` saw a value arise that reached the loss, a weight or an output. At the operator's line.
struct NanOriginNote : NoteOrigin {
  static constexpr std::string_view kKind = "nan-origin";
  NoteText stage;  // "data", "forward", "backward" or "update"
  NoteText op;
  NoteText layer;
  NoteText layer_class;
  NoteText dtype;
  NoteFlag nan;  // otherwise it was infinite
  NoteCount steps_ago;

  void each_field(auto visit) {
    visit("stage", stage);
    visit("op", op);
    visit("layer", layer);
    visit("layer_class", layer_class);
    visit("dtype", dtype);
    visit("nan", nan);
    visit("steps_ago", steps_ago);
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

using NoteKinds =
    std::tuple<ProcessNote, ModelNote, OptimizerNote, LoaderNote, MultiprocessingNote, FrameworkNote, ShapeNote,
               CompileNote, SettingNote, StallNote, ExceptionNote, HookFailedNote, OtherThreadsNote, CensusNote,
               HolderNote, CpuFallbackNote, CudaOnlyCallNote, HiddenCostNote, HeapNote, SwitchNote, CpuUseNote,
               KeptHooksNote, PaddingNote, LoaderLineNote, UpdateLookNote, ModelLookNote, LandmarkNote,
               IdleOptimizerNote, BadOutputNote, BadLossNote, NanSearchNote, NanOriginNote, PlanNote, OpsStartNote,
               OpsOperatorNote, OpsLayerNote, OpsEndNote>;

namespace note_fields {

void read(const Note& note, std::string_view key, NoteFlag& field);
void read(const Note& note, std::string_view key, NoteCount& field);
void read(const Note& note, std::string_view key, NoteNumber& field);
void read(const Note& note, std::string_view key, NoteText& field);

void write(Note& note, std::string_view key, const NoteFlag& field);
void write(Note& note, std::string_view key, const NoteCount& field);
void write(Note& note, std::string_view key, const NoteNumber& field);
void write(Note& note, std::string_view key, const NoteText& field);

}  // namespace note_fields

// Nothing if `note` is of another kind.
template <typename Kind>
std::optional<Kind> note_as(const Note& note, size_t position = 0) {
  if (note.kind != Kind::kKind) return std::nullopt;
  Kind typed;
  static_cast<NoteOrigin&>(typed) = {note.time_ns, note.step, note.location, position};
  typed.each_field([&note](std::string_view key, auto& field) { note_fields::read(note, key, field); });
  return typed;
}

// The form in which a note is stored. Absent fields are left out.
template <typename Kind>
Note stored_note(Kind typed) {
  Note note{.kind = std::string(Kind::kKind), .time_ns = typed.time_ns, .step = typed.step, .location = typed.location};
  typed.each_field([&note](std::string_view key, const auto& field) { note_fields::write(note, key, field); });
  return note;
}

// Oldest first.
template <typename Kind>
std::vector<Kind> notes_of(const Rank& rank) {
  std::vector<Kind> found;
  for (size_t i = 0; i < rank.notes.size(); ++i) {
    if (auto typed = note_as<Kind>(rank.notes[i], i)) found.push_back(std::move(*typed));
  }
  return found;
}

template <typename Kind>
std::optional<Kind> last_note(const Rank& rank) {
  for (size_t i = rank.notes.size(); i-- > 0;) {
    if (auto typed = note_as<Kind>(rank.notes[i], i)) return typed;
  }
  return std::nullopt;
}

}  // namespace torchpulse
