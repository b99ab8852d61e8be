// What `tune` found.
#pragma once

#include "tune/candidates.h"
#include "tune/gain.h"
#include "tune/guard.h"

namespace torchpulse::tune {

// One set of settings, and how it fared.
struct Trial {
  Settings settings;
  Candidate candidate;  // what it added to the best before it; nothing for the baseline
  Verdict verdict = Verdict::accepted;
  std::string detail;
  std::vector<Measurement> runs;  // those that were measured
  std::optional<double> step_s;
  int64_t checked_steps = 0;
  size_t rival = 0;          // the position of the best before it
  std::optional<Gain> duel;  // over that one, if they took turns in one process
  size_t spent_runs = 0;     // its first ones, which helped to choose a winner and so cannot confirm it
  std::vector<Agreement> agreement;
  std::optional<double> judged_at_s;
};

struct BatchSize {
  int64_t size = 0;
  Verdict verdict = Verdict::accepted;
  std::string detail;
  std::optional<double> samples_per_s;
  std::optional<int64_t> peak_memory_bytes, predicted_memory_bytes;
  std::optional<double> loss;  // once BatchSweep::samples_compared have been seen
};

struct BatchSweep {
  int64_t original = 0, recommended = 0;
  Gain gain;  // in samples a second, on top of the other settings
  int64_t samples_compared = 0;
  std::vector<BatchSize> sizes;
};

enum class Stop : uint8_t { none, budget, interrupted };

struct Result {
  std::vector<Trial> trials;  // the first is the baseline
  Recipe recipe;
  Gain gain;  // at the script's own batch size
  bool confirmed = false;
  double baseline_step_s = 0, tuned_step_s = 0;
  double pause_step_s = 0;  // the part of each that stands for a pause between steps
  double extra_startup_s = 0;
  GuardResult guard;
  std::vector<Agreement> agreement;
  Measurement baseline, tuned;          // the longest run of each
  std::optional<int64_t> script_steps;  // if a trial saw the script's end
  std::optional<BatchSweep> batch;
  Stop stopped = Stop::none;
  double elapsed_s = 0, budget_s = 0;
  std::vector<std::string> notes;

  Gain total_gain() const;
  // After how many steps the faster steps have made up for a slower start, if that is slower.
  std::optional<int64_t> pays_after_steps() const;
  // One sentence.
  std::string summary() const;
  // The lines of Python that do what the recipe does.
  std::vector<std::string> code() const;
};

std::optional<double> samples_per_s(const Measurement& run, std::optional<double> step_s);

// The document of `tune --json`.
Json result_json(const Result& result, const std::vector<std::string>& command, const fs::path& recipe_file);

}  // namespace torchpulse::tune
