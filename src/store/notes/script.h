// Notes on what the script has set up, and on how it fared.
#pragma once

#include "store/notes/fields.h"

namespace torchpulse {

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
  NoteFlag compiled, training, has_conv, has_batch_norm;
  NoteFlag has_time_first;          // a layer has batch_first=False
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
    visit("has_batch_norm", has_batch_norm);
    visit("has_time_first", has_time_first);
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

// Metal has reported a command buffer as failed, for the first time with this code.
struct FailedBufferNote : NoteOrigin {
  static constexpr std::string_view kKind = "failed-buffer";
  NoteCount code;  // an MTLCommandBufferError; 0 if it gave none

  void each_field(auto visit) { visit("code", code); }
};

// What the driver says of an NVIDIA GPU's limits.
struct DevicePeakNote : NoteOrigin {
  static constexpr std::string_view kKind = "device-peak";
  NoteCount clock_mhz;
  NoteNumber bandwidth_bytes_per_s;

  void each_field(auto visit) {
    visit("clock_mhz", clock_mhz);
    visit("bandwidth_bytes_per_s", bandwidth_bytes_per_s);
  }
};

}  // namespace torchpulse
