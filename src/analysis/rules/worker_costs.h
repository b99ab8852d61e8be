// What it costs to start and to stop a loader's workers in this run, and whether more of them pay. Times are
// nanoseconds.
#pragma once

#include <functional>

#include "analysis/rules/rule_input.h"
#include "knowledge/workers.h"

namespace torchpulse::rules {

struct WorkerCosts {
  // Without a loader, those of one that the script might make.
  WorkerCosts(const RuleInput& input, const std::optional<LoaderNote>& loader);

  WorkerKind kind;
  bool interactive = false;
  bool made_anew = false;  // for each pass, so that its workers cannot be kept
  double start = 0;        // an estimate; all workers start at once

  // To start and to stop so many, if each stop is slow that can be.
  double cycle(double workers) const;
  // The same at its worst: on a busy machine, and one worker after another.
  double longest_cycle(double workers) const;
  // What the script needs before it can have workers: sentences that each begin with a space, or nothing.
  std::string preconditions() const;
};

// A loader that could have more workers.
struct WorkerQuestion {
  double now = 0, most = 0;
  double passes = 1;                    // so far
  std::function<double(double)> saved;  // of each step, by so many workers once they run
};

struct WorkerAnswer {
  double workers = 0;
  bool pays = true;               // in this run. If not, `workers` is the number that would pay soonest
  bool kept = true;               // they start once, and not for each pass
  bool needs_one_loader = false;  // they are kept, but the script makes its loader anew
  double cost = 0, saved = 0;     // over the whole run
  double longer = 1;              // how many times as long a run they need to pay
  std::optional<double> speedup;  // after their cost
};

// Workers pay if they save 1.5 times what they cost. A run that has not finished is taken to be long.
WorkerAnswer weigh_workers(const RuleInput& input, const WorkerCosts& costs, const WorkerQuestion& question);

// The line of the loader's LoaderLineNote with this `part`.
std::optional<Location> line_of_loader(const RuleInput& input, const LoaderNote& loader, std::string_view part);

// Whether the training thread waited for a DataLoader's workers to end.
bool is_stopping_workers(const StallNote& stall);

}  // namespace torchpulse::rules
