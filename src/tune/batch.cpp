#include "tune/batch.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/units.h"
#include "knowledge/device_kind.h"
#include "tune/setting_specs.h"

namespace torchpulse::tune {
namespace {

constexpr size_t kMostDoublings = 8;
constexpr double kKnee = 0.85;         // of the best throughput: the smallest size that reaches it is recommended
constexpr double kUsableMemory = 0.9;  // the rest goes to fragmentation and the driver

class Sweep {
 public:
  Sweep(Lab& lab, const BatchOptions& options, Result& result, int64_t original)
      : lab_(lab), options_(options), result_(result), sweep_{.original = original, .recommended = original} {
    add({.size = original}, result.tuned);
    sweep_.sizes.front().samples_per_s =
        samples_per_step(0) / (result.pause_step_s > 0 ? own().step_s() : result.tuned_step_s);
  }

  void run() {
    while (sweep_.sizes.size() <= kMostDoublings && !has_levelled_off() && try_double()) {
    }
    compare_losses();
    choose_knee();
    result_.batch = sweep_;
  }

 private:
  const Measurement& own() const { return result_.tuned; }

  Recipe recipe_for(int64_t size) const {
    Recipe recipe = result_.recipe;
    if (size == sweep_.original) return recipe;
    recipe.settings["batch_size"] = size;
    recipe.batch_flag = options_.flag;
    if (options_.flag.empty()) recipe.batch_replaces = sweep_.original;
    return recipe;
  }

  double samples_per_step(size_t index) const {
    return runs_[index].samples_per_step.value_or(static_cast<double>(sweep_.sizes[index].size));
  }

  void add(BatchSize size, const Measurement& run) {
    runs_.push_back(run);
    sweep_.sizes.push_back(std::move(size));
    if (!run.ok()) return;
    sweep_.sizes.back().peak_memory_bytes = run.peak_memory_bytes;
    sweep_.sizes.back().samples_per_s = samples_per_step(runs_.size() - 1) / run.step_s();
  }

  // Two doublings that gain little together: one alone may be noise.
  bool has_levelled_off() const {
    const auto& sizes = sweep_.sizes;
    return sizes.size() >= 3 && kKnee * *sizes.back().samples_per_s < *sizes[sizes.size() - 3].samples_per_s;
  }

  // A Mac's GPU shares the host's memory, and what it may use is more than is free.
  std::optional<int64_t> memory_limit() const {
    const ScriptFacts& facts = own().facts;
    const DeviceKind device = device_kind(facts.device.type);
    if (device == DeviceKind::cuda) return facts.device.memory_limit_bytes;
    if (device == DeviceKind::cpu || !facts.device.memory_limit_bytes) return facts.free_host_memory_bytes;
    return std::min(*facts.device.memory_limit_bytes, facts.free_host_memory_bytes.value_or(INT64_MAX));
  }

  // Memory is a fixed part plus a part that doubles with the size.
  std::optional<int64_t> predict_memory() const {
    const auto peak = runs_.back().peak_memory_bytes;
    if (!peak) return std::nullopt;
    if (runs_.size() == 1) return 2 * *peak - std::min(*peak, own().resting_memory_bytes.value_or(0));
    return *peak + 2 * std::max<int64_t>(*peak - runs_[runs_.size() - 2].peak_memory_bytes.value_or(0), 0);
  }

  // Long enough to see as many samples as the script's own size did.
  Plan plan_for(int64_t size) const {
    const auto limit = memory_limit(), working_set = own().facts.device.memory_limit_bytes;
    const double share = limit && working_set ? static_cast<double>(*limit) / static_cast<double>(*working_set) : 1;
    const int64_t warmup = std::max<int64_t>(5, prefetched_steps(own()));
    return {.warmup_steps = warmup,
            .warmup_s = first_use(result_.recipe.settings) == FirstUse::compiles ? kUnlimited : 3 * lab_.stretch_s(),
            .least_steps = std::max(own().steps * sweep_.original / size + 1 - warmup, 2 * warmup),
            .least_s = lab_.stretch_s(),
            .most_s = 5 * lab_.stretch_s(),
            .mps_memory_share = std::clamp(share, 0.05, 1.0)};
  }

  Measurement measure(int64_t size, const char* purpose, double reserve_s) {
    return lab_.run_to_a_stop(fmt::format("{}batch size {}", purpose, size), recipe_for(size), plan_for(size),
                              reserve_s);
  }

  bool try_double() {
    BatchSize size{.size = 2 * sweep_.sizes.back().size, .predicted_memory_bytes = predict_memory()};
    const auto limit = memory_limit();
    Measurement run{.outcome = Outcome::out_of_memory};
    if (limit && size.predicted_memory_bytes > kUsableMemory * static_cast<double>(*limit)) {
      run.detail = fmt::format("not run: it would need about {} of {}", format_bytes(size.predicted_memory_bytes),
                               format_bytes(limit));
    } else {
      const double reserve_s = runs_.size() > 1 ? runs_.back().process_s : 0;
      if (!lab_.has_time_for(runs_.back().process_s + reserve_s)) return false;
      run = measure(size.size, "", reserve_s);
      if (lab_.interrupted() || run.too_short) return false;
    }
    judge(run, size);
    add(size, run);
    options_.on_verdict(sweep_.sizes.back());
    return size.verdict == Verdict::accepted;
  }

  void judge(Measurement& run, BatchSize& size) const {
    if (run.ok() && run.summary.batch_size && run.summary.batch_size <= runs_.back().summary.batch_size) {
      run.outcome = Outcome::failed;
      run.detail = "the script's batches did not grow";
    }
    if (!run.ok()) {
      size.verdict = verdict_of(run);
      size.detail = run.detail;
    } else if (const GuardResult losses = check_losses(own().losses, run.losses); !losses.finite) {
      size.verdict = Verdict::diverged;
      size.detail = losses.detail;
    }
  }

  // The mean loss over the last fifth of the samples that every size has seen.
  void compare_losses() {
    double samples = kUnlimited;
    for (size_t i = 0; i < runs_.size(); ++i) {
      if (runs_[i].ok()) samples = std::min(samples, static_cast<double>(runs_[i].steps) * samples_per_step(i));
    }
    sweep_.samples_compared = std::llround(samples);
    for (size_t i = 0; i < runs_.size(); ++i) {
      if (!runs_[i].ok()) continue;
      const auto steps = static_cast<size_t>(std::max(1.0, std::round(samples / samples_per_step(i))));
      sweep_.sizes[i].loss = mean_loss(runs_[i].losses, 4 * steps / 5, steps);
    }
  }

  void choose_knee() {
    auto& sizes = sweep_.sizes;
    const auto rate = [](const BatchSize& size) { return size.verdict == Verdict::accepted ? *size.samples_per_s : 0; };
    double best = 0;
    for (const BatchSize& size : sizes) best = std::max(best, rate(size));
    BatchSize& knee = *std::find_if(sizes.begin(), sizes.end(), [&](auto& size) { return rate(size) >= kKnee * best; });
    if (&knee != &sizes.front() && confirm(knee)) {
      sweep_.recommended = knee.size;
      result_.recipe = recipe_for(knee.size);
      note_on_learning(knee);
    }
    for (BatchSize& size : sizes) {
      if (size.verdict != Verdict::accepted || size.size <= sweep_.recommended) continue;
      size.verdict = Verdict::slower;
      size.detail = "gains too little";
    }
  }

  bool confirm(BatchSize& knee) {
    const std::array<BatchSize*, 2> rivals = {&knee, &sweep_.sizes.front()};
    std::vector<Times> times = {{1 / *knee.samples_per_s}, {1 / *rivals[1]->samples_per_s}};
    Gain gain = gain_between(times[1], times[0], times);
    for (size_t turn = 0; turn < 6 && (turn < 2 || gain.low() <= 1); ++turn) {
      if (!lab_.has_time_for(own().process_s)) break;
      const int64_t size = rivals[turn % 2]->size;
      const Measurement run = measure(size, "confirming ", 0);
      if (!run.ok()) break;
      times[turn % 2].push_back(run.step_s() / run.samples_per_step.value_or(static_cast<double>(size)));
      gain = gain_between(times[1], times[0], times);
    }
    for (size_t i = 0; i < rivals.size(); ++i) rivals[i]->samples_per_s = 1 / typical(times[i]);
    if (gain.low() <= 1) return false;
    sweep_.gain = gain;
    result_.confirmed = times[0].size() > 1 && (result_.confirmed || result_.recipe.settings.empty());
    return true;
  }

  void note_on_learning(const BatchSize& knee) {
    const auto before = sweep_.sizes.front().loss;
    if (!before || !knee.loss || *knee.loss - *before <= kLossTolerance * std::abs(*before)) return;
    result_.notes.push_back(fmt::format(
        "Batch size {} learns less from each sample: after {} samples its loss is {}, and that of {} is {}. Raise the "
        "learning rate with it, or take batch_size out of the recipe.",
        knee.size, format_count(sweep_.samples_compared), format_number(knee.loss), sweep_.original,
        format_number(before)));
  }

  Lab& lab_;
  const BatchOptions& options_;
  Result& result_;
  BatchSweep sweep_;
  std::vector<Measurement> runs_;  // one for each of sweep_.sizes
};

}  // namespace

void sweep_batch_sizes(Lab& lab, const BatchOptions& options, Result& result) {
  const auto& loader = result.tuned.facts.loader;
  std::optional<int64_t> original = loader ? loader->batch_size : std::nullopt;
  if (!options.flag.empty()) {
    const int64_t given = std::strtoll(options.flag_value.c_str(), nullptr, 10);
    original = given > 0 ? given : original ? original : result.tuned.summary.batch_size;
  }
  if (original > 0) return Sweep(lab, options, result, *original).run();
  result.notes.push_back(
      options.flag.empty()
          ? "No batch sizes were tried, as no DataLoader with a batch_size feeds the loop; use --batch-flag."
          : fmt::format("No batch sizes were tried, as the script's own is unknown; give it {}.", options.flag));
}

}  // namespace torchpulse::tune
