#pragma once

#include <unordered_map>
#include <unordered_set>

#include "wire/records.h"

namespace torchpulse::steps {

// What the training thread is in the middle of.
//
//   from \ on    a fetch    a model call that evaluates    work of a step, or a checkpoint    the loader's end
//   stepping     fetching   evaluating                     stepping
//   evaluating   fetching   evaluating                     stepping
//   fetching     fetching   evaluating                     stepping (not for a checkpoint)    stepping
enum class Pass : uint8_t {
  stepping,
  fetching,  // until a model takes the batch, it is open whether that is for the next step or an evaluation
  evaluating,
};

// Tells an evaluation from the calls without gradients that training itself makes: a teacher, a target network, a
// generator. It learns which modules and loaders train.
class PassClassifier {
 public:
  Pass pass() const { return pass_; }
  bool fetching() const { return pass_ == Pass::fetching; }
  bool evaluating() const { return pass_ == Pass::evaluating; }
  // Of the latest fetch.
  bool fetch_followed_evaluation() const { return before_fetch_ == Pass::evaluating; }

  void begin_fetch();
  void begin_evaluation() { pass_ = Pass::evaluating; }
  void begin_stepping() { pass_ = Pass::stepping; }

  void note_loader_call(const wire::Fetch& fetch);
  void note_loader_end(bool exhausted) { loader_exhausted_ = exhausted; }
  int64_t last_loader() const { return last_loader_; }
  bool loader_exhausted() const { return loader_exhausted_; }
  int64_t training_loader() const { return training_loader_; }

  // `has_batch`: a loader has given a batch that no model has had yet.
  bool is_evaluation(const wire::Forward& forward, bool has_batch);
  // The latest batch is for a step.
  void note_batch_of_step() { training_loader_ = last_loader_; }
  // Call it before begin_stepping().
  void note_backward();
  // The step has done what its segment is for.
  void note_step_work();

  bool has_trained() const { return has_trained_; }
  bool trains(int64_t loader) const { return training_loaders_.contains(loader); }
  const std::unordered_set<int64_t>& training_loaders() const { return training_loaders_; }

 private:
  static constexpr size_t kMaxKnown = 4096;
  struct Module {
    bool trained = false, trains_in_eval_mode = false;
  };

  Pass pass_ = Pass::stepping, before_fetch_ = Pass::stepping;
  std::unordered_map<uint32_t, Module> modules_;
  uint32_t latest_with_gradients_ = 0;
  std::unordered_set<int64_t> training_loaders_;
  int64_t last_loader_ = 0, training_loader_ = 0;
  bool loader_exhausted_ = false;
  bool new_pass_ = false;  // iter() has been called since the last step, so the training set may now be evaluated
  bool has_trained_ = false;
};

}  // namespace torchpulse::steps
