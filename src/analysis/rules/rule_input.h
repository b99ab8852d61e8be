// What several rules need to know about one rank, worked out once.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>

#include "analysis/memory_account.h"
#include "analysis/ops.h"
#include "analysis/summary.h"
#include "knowledge/features.h"
#include "knowledge/frameworks.h"
#include "store/notes.h"
#include "store/run.h"

namespace torchpulse::rules {

// The mean of the steady steps. Times are nanoseconds.
struct MeanStep {
  int64_t count = 0;
  double time = 0;
  ByPhase<double> phase{};
  double sync_idle = 0, transfer_idle = 0;
  double waits = 0;
  std::optional<double> gpu;  // the time that the GPU works, without copies from or to the host
};

struct RuleInput {
  RuleInput(const Run& run, const Rank& rank, const Summary& summary);

  const RunInfo& info;
  const Rank& rank;
  std::span<const Rank> all_ranks;  // `rank` is one of them
  const Summary& summary;
  Backend backend;
  Framework framework = Framework::none;
  std::optional<ModelNote> model;    // the largest
  std::optional<LoaderNote> loader;  // the latest that feeds training
  StepRange ops_window;
  MemoryAccount memory;
  MeanStep step;

  // A device of an unknown kind is none of these.
  bool on_cpu() const { return backend.device == DeviceKind::cpu; }
  bool on_cuda() const { return backend.device == DeviceKind::cuda; }
  bool on_mps() const { return backend.device == DeviceKind::mps; }
  bool on_gpu() const { return is_known_gpu(backend.device); }
  bool trains() const { return rank.source >= StepSource::backward; }
  // Those of `loader`; absent without one.
  NoteCount workers() const { return loader ? loader->num_workers : std::nullopt; }
  std::optional<KeywordOption> option(TrainingOption wanted) const { return option_under(framework, wanted); }

  // Calls visit(step, number) for each step after the warm-up, but for those that --ops slowed down.
  template <typename Visit>
  void each_steady_step(Visit visit) const {
    for (size_t i = summary.warmup_steps; i < rank.steps.size(); ++i) {
      const int64_t number = rank.first_step + static_cast<int64_t>(i);
      if (!ops_window.holds(number)) visit(rank.steps[i], number);
    }
  }
  std::span<const SensorSample> steady_sensors() const;

  // A site's total as a figure for one step.
  double per_step(double total) const;

  // The site of the phase with the highest cost(site), or null.
  template <typename Cost>
  const Site* costliest_site(Phase phase, Cost cost) const {
    const Site* best = nullptr;
    for (const Site& site : rank.sites) {
      if (site.phase == phase && (!best || cost(site) > cost(*best))) best = &site;
    }
    return best;
  }
  const Site* slowest_site(Phase phase) const;
};

std::optional<Location> location_of(const Site* site);

template <typename Kind>
std::optional<Location> location_of(const std::optional<Kind>& note) {
  return note ? note->location : std::nullopt;
}

bool is_same_line(const Location& a, const Location& b);
// False if `a` is absent.
bool is_same_line(const std::optional<Location>& a, const Location& b);

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts);

}  // namespace torchpulse::rules
