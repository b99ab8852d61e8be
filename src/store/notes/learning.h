// Notes on whether the model learns.
#pragma once

#include "store/notes/fields.h"

namespace torchpulse {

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

}  // namespace torchpulse
