// One process of the user's script: how long it is to run, and what it showed.
#pragma once

#include <functional>
#include <set>

#include "analysis/memory_account.h"
#include "analysis/recipe_status.h"
#include "analysis/summary.h"
#include "knowledge/features.h"
#include "knowledge/workers.h"
#include "tune/duel.h"
#include "tune/recipe.h"

namespace torchpulse::tune {

constexpr double kUnlimited = 1e9;

// The warm-up ends at either of its limits. The timed stretch then ends once it has both of its least, or at most_s.
struct Plan {
  int64_t warmup_steps = 10;
  double warmup_s = kUnlimited;
  int64_t least_steps = 0;
  double least_s = 0;
  double most_s = kUnlimited;
  double pause_wait_s = 0;  // but it goes on up to this, if an evaluation, a rollout or an epoch's end may come
  int64_t last_step = 0;    // if not 0, it ends there at the latest
  bool compares = false;    // afterwards, the models' outputs and gradients with the settings and without
  std::optional<Duelling> duelling;        // in place of a timed stretch
  double kill_after_s = kUnlimited;        // from the start of the process
  bool awaits_training = false;            // steps count only from the first backward pass
  std::string reseed;                      // to see what chance alone does to the losses: "all" or "after-first-step"
  std::optional<double> mps_memory_share;  // of Metal's recommended working set
  int64_t batch_parts = 1;                 // only the first of so many parts of a batch records gradients
};

// A random generator that a dataset or its collator holds.
struct LoaderGenerator {
  std::string path;  // as "dataset.rng"
  std::string kind;  // how it is seeded: "seed", "torch" or "numpy"; empty if `path` is no expression
};

struct LoaderFacts {
  int64_t workers = 0, prefetch_factor = 2;
  bool persistent = false, pinned = false;
  std::optional<int64_t> batch_size, batches;
  std::string kind;    // its classes, as in Recipe::tested_loader
  std::string hazard;  // why its workers must stay as they are
  std::vector<LoaderGenerator> generators;
  WorkerKind worker_kind;
  bool made_anew = false;  // in a loop, and so probably for each epoch
};

// What the script does that costs time and computes nothing.
struct Habits {
  double collections = 0, flushes = 0;  // in a step
  double collecting = 0, flushing = 0;  // as a share of the time
  bool detects_anomalies = false, blocks_launches = false, sets_threads = false;
};

// What decides which settings can apply.
struct ScriptFacts {
  Device device;
  std::string torch_version;
  std::string framework;
  std::string optimizer;  // its class
  int64_t cores = 1, threads = 1;
  std::optional<int64_t> free_host_memory_bytes;  // before the script took any
  bool has_model = false, has_convolutions = false, has_batch_norm = false;
  bool float32 = false;  // its weights are, and it uses no autocast
  bool compiled = false, can_fuse = false, cudnn_benchmark = false, tf32 = false;
  bool training_ahead = false;               // its code has training in it, but these steps were of another loop
  std::optional<LoaderFacts> loader;         // of the training loop
  double restart_share = 0;                  // of the time: starting its epochs
  int64_t operators = 0;                     // in a backward pass
  int64_t shapes = 0;                        // of the model's inputs
  std::string attention;                     // the CUDA kernel of scaled_dot_product_attention, if it is used
  bool infers_first = false;                 // models ran before the training, and so may again between its steps
  std::optional<double> steps_to_epoch_end;  // if the run stopped in its first epoch
  std::optional<int64_t> first_epoch_steps;  // if it began another
  bool infers = false;                       // nothing trains, so outputs stand in for the loss
  bool generates = false;                    // a step is a call of the generate() of transformers
  Habits habits;
  std::map<std::string, double> findings;  // with the speed-up that each expects, or 1

  Backend backend() const { return backend_of(device.type, torch_version, device.capability); }
};

using Losses = std::vector<std::optional<double>>;  // one for each step

// What some of the timed steps took beyond a later step. It is in Measurement::timed_s, but not in step_times_s.
struct EarlyCost {
  int64_t count = 0;
  double seconds = 0;

  double each_s() const { return count == 0 ? 0 : seconds / static_cast<double>(count); }
};

enum class Outcome : uint8_t { measured, failed, out_of_memory, timed_out, interrupted, distributed };

struct Measurement {
  Outcome outcome = Outcome::failed;
  std::string detail;       // one line on why it was not measured
  std::string output;       // then also the end of what the script printed
  bool too_short = false;   // it failed only in that it had too few steps to time
  bool obstructed = false;  // it failed because of how a trial is started, and `detail` has the remedy
  double process_s = 0;     // once a Lab has charged it, without bytecode_s
  double bytecode_s = 0;    // to compile Python's modules, which later processes find done

  bool script_ended = false;  // before the plan did
  int64_t steps = 0, warmup_steps = 0;
  double warm_at_s = 0;  // since `import torch`, without the time for bytecode
  double timed_s = 0;
  Times step_times_s;  // of the timed steps, on the host
  EarlyCost new_shapes, first_epoch;
  std::vector<uint32_t> shapes;  // one for each step, as Step::shape
  double ending_s = 0;           // from the last step to the script's end
  double first_batch_s = 0;      // the longest wait for one of the first, which holds the start of workers
  std::optional<double> samples_per_step;
  std::optional<int64_t> peak_memory_bytes;     // on the GPU, or of the process
  std::optional<int64_t> resting_memory_bytes;  // the part that stays between steps
  Losses losses;
  std::vector<Agreement> agreement;
  Summary summary;
  MemoryAccount memory;
  ScriptFacts facts;
  std::vector<std::string> warnings;
  std::vector<SettingStatus> statuses;

  bool ok() const { return outcome == Outcome::measured; }
  double step_s() const { return timed_s / static_cast<double>(steps - warmup_steps); }
};

using Runner = std::function<Measurement(const Recipe&, const Plan&)>;

}  // namespace torchpulse::tune
