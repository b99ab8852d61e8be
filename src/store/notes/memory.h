// Notes on what takes memory.
#pragma once

#include "store/notes/fields.h"

namespace torchpulse {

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
  NoteFlag of_metric;  // it belongs to a torchmetrics Metric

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
    visit("of_metric", of_metric);
  }
};

// The most that the process may take of the training device's memory. A later note replaces it.
struct MemoryLimitNote : NoteOrigin {
  static constexpr std::string_view kKind = "memory-limit";
  NoteCount bytes;
  NoteText cause;    // "free" on the card, "fraction", MPS's "watermark", or the process's "address-space"
  NoteFlag expands;  // CUDA's allocator has expandable segments

  void each_field(auto visit) {
    visit("bytes", bytes);
    visit("cause", cause);
    visit("expands", expands);
  }
};

// What filled the device's memory at the peak of a close look, or when it ran out. Its holders follow it.
struct MemoryAccountNote : NoteOrigin {
  static constexpr std::string_view kKind = "memory-account";
  NoteCount weights_bytes;
  NoteCount gradients_bytes;
  NoteCount optimizer_bytes;
  NoteCount activations_bytes;
  NoteCount other_bytes;
  NoteCount trainable_bytes;
  NoteCount optimizers;        // that the script has made
  NoteCount state_per_weight;  // tensors that they keep, if PyTorch's own
  NoteCount trainable_parameters;
  NoteCount frozen_parameters;
  NoteCount growing_bytes;        // the part of it all that grows with the batch
  NoteCount batch_peak_bytes;     // all that was alive when that part was largest
  NoteCount batch_growing_bytes;  // and that part then
  NoteText failed_in;             // only after a shortage: "forward", "backward", "update" or "other"
  NoteNumber forward_share;       // of the model's layers, that the failed call had reached
  NoteCount batch_size;           // the first length of its input
  NoteCount open_calls;           // with gradients since the last backward pass, if more than usual
  NoteFlag training_mode;         // of the last of those

  void each_field(auto visit) {
    visit("weights_bytes", weights_bytes);
    visit("gradients_bytes", gradients_bytes);
    visit("optimizer_bytes", optimizer_bytes);
    visit("activations_bytes", activations_bytes);
    visit("other_bytes", other_bytes);
    visit("trainable_bytes", trainable_bytes);
    visit("optimizers", optimizers);
    visit("state_per_weight", state_per_weight);
    visit("trainable_parameters", trainable_parameters);
    visit("frozen_parameters", frozen_parameters);
    visit("growing_bytes", growing_bytes);
    visit("batch_peak_bytes", batch_peak_bytes);
    visit("batch_growing_bytes", batch_growing_bytes);
    visit("failed_in", failed_in);
    visit("forward_share", forward_share);
    visit("batch_size", batch_size);
    visit("open_calls", open_calls);
    visit("training_mode", training_mode);
  }
};

// The calls of models without gradients, as the run ends. A batch is the first length of the input.
struct PlainCallsNote : NoteOrigin {
  static constexpr std::string_view kKind = "plain-calls";
  NoteCount largest_batch;
  NoteCount last_batch;  // if the run's last call of a model was one of them
  NoteCount last_calls;  // in a row, with that batch

  // Calls like the last have passed, so its batch is not too large by itself.
  bool is_last_usual() const { return last_calls >= 4; }

  void each_field(auto visit) {
    visit("largest_batch", largest_batch);
    visit("last_batch", last_batch);
    visit("last_calls", last_calls);
  }
};

// The tensors at that peak that one line or one layer had made.
struct MemoryHolderNote : NoteOrigin {
  static constexpr std::string_view kKind = "memory-holder";
  NoteCount bytes;
  NoteText layer;  // its path, a line break and its class; absent for a line

  void each_field(auto visit) {
    visit("bytes", bytes);
    visit("layer", layer);
  }
};

// A streak of model calls that recorded gradients, at their line. A later note with the same id replaces it.
struct UnusedGraphNote : NoteOrigin {
  static constexpr std::string_view kKind = "unused-graph";
  NoteCount id;
  NoteCount calls;
  NoteFlag training_mode;
  NoteCount grown_bytes;  // of the device's tensors, or on a CPU of the process
  NoteFlag used;          // by the backward pass that ended it; absent while none has

  void each_field(auto visit) {
    visit("id", id);
    visit("calls", calls);
    visit("training_mode", training_mode);
    visit("grown_bytes", grown_bytes);
    visit("used", used);
  }
};

// In each step of a close look, this line was the first to make a tensor of a new shape.
struct NewShapesNote : NoteOrigin {
  static constexpr std::string_view kKind = "new-shapes";

  void each_field(auto /*visit*/) {}
};

// A large collection of Python objects in the dataset of a loader with workers, at the line that seems to make it.
struct DatasetObjectsNote : NoteOrigin {
  static constexpr std::string_view kKind = "dataset-objects";
  NoteText name;
  NoteCount items;

  void each_field(auto visit) {
    visit("name", name);
    visit("items", items);
  }
};

}  // namespace torchpulse
