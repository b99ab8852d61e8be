#include "tune/fit.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/units.h"
#include "knowledge/frameworks.h"
#include "tune/baseline_error.h"
#include "tune/setting_specs.h"

namespace torchpulse::tune {
namespace {

constexpr const char* kRecomputing = "activation_checkpointing";
const Plan kFitPlan = {.warmup_steps = 4, .warmup_s = 10, .least_steps = 12, .least_s = 1, .most_s = 10};

class FitSearch {
 public:
  FitSearch(Lab& lab, const FitOptions& options) : lab_(lab), options_(options) {}

  FitResult run() {
    if (!attempt({})) {
      const Settings lean = allocator_settings();
      if (!lean.empty() && is_mostly_cache()) attempt(lean);
      for (const Settings& precision : precisions()) {
        // On CUDA 16 bits are faster too, so nothing in float32 would be chosen.
        if (result_.chosen && (device() == DeviceKind::cuda || !precision.empty())) continue;
        climb(precision, lean);
        choose();
        // In float32 nothing else can have changed the losses, which then depend on the whole batch.
        if (!result_.chosen && precision.empty() && std::exchange(may_divide_, false)) {
          climb(precision, lean);
          choose();
        }
      }
    } else {
      result_.chosen = 0;
    }
    return finish();
  }

 private:
  DeviceKind device() const { return device_kind(result_.facts.device.type); }

  // What must be within the limit. CUDA's allocator gives its cache back at a limit that it knows, not at --memory.
  std::optional<int64_t> taken_by(const Measurement& run) const {
    const bool counts_cache = device() == DeviceKind::cuda && result_.limit_bytes == options_.memory_bytes;
    return counts_cache ? run.summary.peak_reserved_bytes : run.peak_memory_bytes;
  }

  void learn_from_baseline(const Measurement& run) {
    if (!run.ok() && run.outcome != Outcome::out_of_memory) refuse_baseline(run);
    result_.facts = run.facts;
    // Beyond what Metal recommends a Mac swaps.
    const auto recommended = device() == DeviceKind::mps ? run.facts.device.memory_limit_bytes : std::nullopt;
    for (const auto limit : {options_.memory_bytes, run.memory.limit_bytes, recommended}) {
      if (limit > 0) result_.limit_bytes = std::min(result_.limit_bytes.value_or(*limit), *limit);
    }
    process_s_ = run.process_s;
  }

  // Whether it fits.
  bool attempt(Settings settings) {
    std::erase_if(settings, [this](const auto& entry) { return options_.skipped.contains(entry.first); });
    for (const FitTrial& tried : result_.trials) {
      if (tried.settings == settings) return tried.verdict == Verdict::accepted;
    }
    // Two more processes are kept for the comparison of the losses.
    if (!runs_.empty() && !lab_.has_time_for(3 * process_s_)) return false;
    const Measurement& run =
        runs_.emplace_back(lab_.run_to_a_stop(trial_name(settings), {.settings = settings}, kFitPlan));
    if (runs_.size() == 1) learn_from_baseline(run);
    FitTrial& trial = result_.trials.emplace_back(FitTrial{std::move(settings), verdict_of(run), run.detail});
    if (run.outcome == Outcome::out_of_memory) trial.detail.clear();
    if (run.ok()) {
      if (!result_.facts.has_model || result_.facts.optimizer.empty()) result_.facts = run.facts;
      process_s_ = run.process_s;
      trial.step_s = run.step_s();
      trial.memory_bytes = taken_by(run);
      const bool is_over = result_.limit_bytes && trial.memory_bytes > result_.limit_bytes;
      trial.verdict = is_over ? Verdict::out_of_memory : Verdict::accepted;
      trial.detail = is_over ? "over the limit of " + format_bytes(result_.limit_bytes) : "";
    }
    if (options_.on_verdict) options_.on_verdict(trial);
    return trial.verdict == Verdict::accepted;
  }

  bool is_mostly_cache() const {
    const Summary& first = runs_.front().summary;
    return 4 * first.peak_allocated_bytes.value_or(0) < 3 * first.peak_reserved_bytes.value_or(0);
  }

  Settings allocator_settings() const {
    if (device() == DeviceKind::cuda) return {{"expandable_segments", true}};
    if (device() != DeviceKind::mps || !result_.limit_bytes) return {};
    return {{"flush_cache_above", std::max<int64_t>(*result_.limit_bytes / 2 / kMiB, 1)}};
  }

  std::vector<Settings> precisions() const {
    std::vector<Settings> found;
    // A script that ran out of memory in its first call has told nothing of its model.
    const bool may_lower =
        (!result_.facts.has_model || result_.facts.float32) && !options_.skipped.contains("precision");
    for (const char* name : {"bf16", "fp16"}) {
      const Settings precision = {{"precision", std::string(name)}};
      if (may_lower && found.empty() && is_supported(precision, result_.facts.backend())) found.push_back(precision);
    }
    found.emplace_back();
    return found;
  }

  // The batch sizes of the Trainer that divide its own. BatchNorm would see other statistics in a part of a batch.
  bool divide_batch(const Settings& base) {
    if (framework_named(result_.facts.framework) != Framework::trainer || result_.facts.has_batch_norm || !may_divide_)
      return false;
    const int64_t batch = runs_.front().memory.batch.value_or(1);
    int64_t last = 1;
    for (int64_t parts = 2; parts <= batch; ++parts) {
      if (batch % parts != 0 || (parts < 2 * last && parts < batch)) continue;
      if (attempt(merged(base, {{"micro_batches", last = parts}}))) return true;
    }
    return false;
  }

  // From what costs least speed to what saves most memory.
  void climb(const Settings& precision, const Settings& lean) {
    if (attempt(precision) || divide_batch(precision)) return;
    const auto recomputing = [](const Settings& base, int64_t percent) {
      return merged(base, {{kRecomputing, percent}});
    };
    for (const Settings& base : {precision, merged(precision, lean)}) {
      if (!attempt(recomputing(base, 100))) continue;
      attempt(recomputing(base, attempt(recomputing(base, 50)) ? 25 : 75));
      return;
    }
    divide_batch(recomputing(merged(precision, lean), 100));
  }

  // The script's own losses, at the largest size at which it runs.
  const Losses& reference() {
    if (reference_) return *reference_;
    reference_ = runs_.front().ok() ? runs_.front().losses : Losses();
    for (const int64_t parts : {4, 16}) {
      if (!reference_->empty() || !lab_.has_time_for(2 * process_s_)) break;
      result_.guard_parts = parts;
      const Measurement run = run_in_parts(trial_name({}), {}, "");
      if (run.ok()) reference_ = run.losses;
      if (run.outcome != Outcome::out_of_memory) break;
    }
    return *reference_;
  }

  Measurement run_in_parts(const std::string& name, const Settings& settings, const std::string& reseed) {
    Plan plan = kFitPlan;
    plan.batch_parts = result_.guard_parts;
    plan.reseed = reseed;
    const std::string size = plan.batch_parts > 1 ? fmt::format(", at 1/{} of its batch", plan.batch_parts) : "";
    return lab_.run_to_a_stop(name + size, {.settings = settings}, plan);
  }

  GuardResult check(size_t index) {
    if (reference().empty()) return {};
    const Settings& settings = result_.trials[index].settings;
    const Losses losses =
        result_.guard_parts > 1 ? run_in_parts(settings_text(settings), settings, "").losses : runs_[index].losses;
    const GuardResult guard = check_losses(reference(), losses);
    if (guard.passed || !guard.finite || !lab_.has_time_for(process_s_)) return guard;
    const Measurement by_chance = run_in_parts("the script with other random numbers", {}, "after-first-step");
    return check_losses(reference(), losses, {by_chance.losses});
  }

  // The fastest that fits and still learns. Of two that are about as fast, the one that takes less memory.
  void choose() {
    constexpr double kNoise = 1.02;
    std::vector<FitTrial>& trials = result_.trials;
    for (;;) {
      std::optional<size_t> best;
      for (size_t i = 1; i < trials.size(); ++i) {
        if (trials[i].verdict != Verdict::accepted) continue;
        const double edge = best && trials[i].memory_bytes < trials[*best].memory_bytes ? kNoise : 1 / kNoise;
        if (!best || *trials[i].step_s < edge * *trials[*best].step_s) best = i;
      }
      if (!best || best == result_.chosen) return;
      const GuardResult guard = check(*best);
      if (guard.passed) {
        result_.chosen = best;
        result_.guard = guard;
        return;
      }
      // A lower precision is the one setting that changes the numbers.
      const bool is_lowered = trials[*best].settings.contains("precision");
      for (size_t i = 1; i < trials.size(); ++i) {
        const bool is_alike = i == *best || (is_lowered && trials[i].settings.contains("precision"));
        if (!is_alike || trials[i].verdict != Verdict::accepted) continue;
        trials[i].verdict = Verdict::diverged;
        trials[i].detail = guard.detail;
      }
    }
  }

  void estimate_need() {
    for (const FitTrial& trial : result_.trials) {
      if (trial.verdict == Verdict::out_of_memory && trial.memory_bytes)
        result_.needed_bytes = std::min(result_.needed_bytes.value_or(*trial.memory_bytes), *trial.memory_bytes);
    }
    if (result_.needed_bytes) return;
    result_.needed_is_guess = true;
    for (const Measurement& run : runs_) {
      const auto needed = run.outcome == Outcome::out_of_memory ? run.memory.needed_bytes : std::nullopt;
      if (needed > result_.limit_bytes)
        result_.needed_bytes = std::min(result_.needed_bytes.value_or(*needed), *needed);
    }
  }

  FitResult finish() {
    if (!result_.chosen) estimate_need();
    for (size_t i = 0; i < result_.trials.size(); ++i) {
      FitTrial& trial = result_.trials[i];
      if (i != result_.chosen && trial.verdict == Verdict::accepted) trial.verdict = Verdict::slower;
      if (i != result_.chosen) continue;
      result_.recipe.settings = trial.settings;
      result_.statuses = runs_[i].statuses;
    }
    result_.stopped = lab_.stopped();
    result_.elapsed_s = lab_.elapsed_s();
    result_.budget_s = lab_.budget_s();
    return std::move(result_);
  }

  Lab& lab_;
  const FitOptions& options_;
  FitResult result_;
  std::vector<Measurement> runs_;  // one for each trial
  std::optional<Losses> reference_;
  double process_s_ = 0;
  bool may_divide_ = true;
};

}  // namespace

FitResult search_for_fit(Lab& lab, const FitOptions& options) { return FitSearch(lab, options).run(); }

}  // namespace torchpulse::tune
