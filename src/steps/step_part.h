#pragma once

#include <vector>

#include "store/run.h"
#include "wire/records.h"

namespace torchpulse::steps {

struct SiteKey {
  uint32_t site = 0;
  wire::Call call{};
  Phase phase{};
  auto operator<=>(const SiteKey&) const = default;
};

struct SiteCost {
  SiteKey key;
  int64_t calls = 0, time_ns = 0, idle_ns = 0, bytes = 0;
};

struct PhaseSample {
  wire::Sample sample;
  Phase phase{};
};

// A value that is known, or the numbers under which the probe reports its parts.
struct PendingLoss {
  std::optional<double> value;
  std::vector<int64_t> parts;
  bool sum = false;        // the script has divided the parts; otherwise the loss is their mean
  bool from_grad = false;  // autograd.grad() gave it, and a backward() replaces it

  bool empty() const { return !value && parts.empty(); }
  // Takes in the loss of one backward pass.
  void add(const wire::Backward& backward);
};

// A stretch of the training thread's time that holds one mark: an optimizer's step, say, with the data, forward and
// backward before it and whatever follows. A step is one part, or several in a loop such as a GAN's.
struct StepPart {
  static constexpr size_t kMaxListed = 4096;

  Step step;  // without its loss
  std::vector<SiteCost> costs;
  std::vector<std::pair<uint32_t, int64_t>> named_ns;
  std::vector<PhaseSample> samples;
  std::vector<uint32_t> modules;  // the models that it called outside an evaluation
  PendingLoss loss;
  bool has_mark = false;
  bool begins_step = false;  // as its mark does
  bool fresh_batch = false;  // it began with a batch from a loader
  // `step` as it was when the loop last did something that it does regularly. If the segment ends in this part, the
  // time after that is not the loop's.
  Step settled;

  SiteCost& cost(const SiteKey& key);
  void add_module(uint32_t module);
  // Adds the part that follows this one.
  void absorb(const StepPart& next);
  void relabel_as_evaluation();
  // Without what followed `settled`.
  StepPart as_last() const;
  // Empties it, and keeps its memory.
  void reset(int64_t start_ns);
};

}  // namespace torchpulse::steps
