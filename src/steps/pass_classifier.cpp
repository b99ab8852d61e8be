#include "steps/pass_classifier.h"

namespace torchpulse::steps {

void PassClassifier::begin_fetch() {
  before_fetch_ = pass_;
  pass_ = Pass::fetching;
}

void PassClassifier::note_loader_call(const wire::Fetch& fetch) {
  last_loader_ = fetch.loader;
  if (fetch.begins_pass) new_pass_ = true;
}

bool PassClassifier::is_evaluation(const wire::Forward& forward, bool has_batch) {
  if (modules_.size() > kMaxKnown) modules_.clear();
  Module& module = modules_[forward.module];
  if (forward.gradients && forward.training_mode) module.trained = true;
  latest_with_gradients_ = forward.gradients ? forward.module : 0;
  // A frozen part may be switched to eval() for good, and a model may train without ever leaving it.
  if (forward.gradients && (forward.training_mode || !module.trained || module.trains_in_eval_mode)) return false;
  const bool left_training_mode = module.trained && !forward.training_mode;
  if (fetching() && last_loader_ != 0) return !trains(last_loader_) || (left_training_mode && new_pass_);
  return evaluating() || (has_batch && fetch_followed_evaluation()) || left_training_mode;
}

void PassClassifier::note_backward() {
  // A model whose output is differentiated trains, in whichever mode it is.
  if (evaluating()) modules_[latest_with_gradients_].trains_in_eval_mode = true;
}

void PassClassifier::note_step_work() {
  if (training_loaders_.size() > kMaxKnown) training_loaders_.clear();
  if (training_loader_ != 0) training_loaders_.insert(training_loader_);
  new_pass_ = false;
  has_trained_ = true;
}

}  // namespace torchpulse::steps
