// The search of `tune --fit`: the fastest recipe under which a script fits its memory.
#pragma once

#include "tune/lab.h"

namespace torchpulse::tune {

struct FitTrial {
  Settings settings;
  Verdict verdict = Verdict::accepted;  // out_of_memory also if it ran, but took more than the limit
  std::string detail;
  std::optional<double> step_s;
  std::optional<int64_t> memory_bytes;
};

struct FitOptions {
  std::optional<int64_t> memory_bytes;
  std::set<std::string> skipped;
  std::function<void(const FitTrial&)> on_verdict;
};

struct FitResult {
  std::vector<FitTrial> trials;  // the first is the script as it is
  std::optional<size_t> chosen;
  std::optional<int64_t> limit_bytes;
  std::optional<int64_t> needed_bytes;  // if nothing fits: by the leanest trial
  bool needed_is_guess = false;
  Recipe recipe;
  ScriptFacts facts;
  std::vector<SettingStatus> statuses;
  GuardResult guard;
  int64_t guard_parts = 1;  // the losses were compared at the batch divided by this
  Stop stopped = Stop::none;
  double elapsed_s = 0, budget_s = 0;

  // The first says whether it fits.
  std::vector<std::string> sentences() const;
  std::vector<std::string> code() const;
};

// Throws BaselineError if the script fails for another reason than memory.
FitResult search_for_fit(Lab& lab, const FitOptions& options);

// The document of `tune --fit --json`.
Json fit_json(const FitResult& result, const std::vector<std::string>& command, const fs::path& recipe_file);

}  // namespace torchpulse::tune
