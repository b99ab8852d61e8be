#include "tune/candidates.h"

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "tune/guard.h"
#include "tune/setting_specs.h"

namespace torchpulse::tune {
namespace {

class Proposer {
 public:
  Proposer(const Measurement& best, const Settings& current, const History& history)
      : best_(best), facts_(best.facts), backend_(facts_.backend()), current_(current), history_(history) {}

  std::vector<Candidate> propose() {
    if (facts_.loader) propose_for_loader(*facts_.loader);
    propose_for_habits();
    propose_threads();
    if (computing() >= 0.2 && facts_.infers && !facts_.training_ahead) {
      propose_for_inference();
    } else if (computing() >= 0.2) {
      propose_less_host_work();
      propose_graphs();
      propose_precision();
      propose_attention();
      propose_for_convolutions();
      propose_pairs();
      propose_compile();
      propose_cpu();
    }
    std::stable_sort(proposed_.begin(), proposed_.end(), [](auto& a, auto& b) { return a.gain > b.gain; });
    return proposed_;
  }

 private:
  // `saving` is the share of a step that it may save. Only what the device and the release support is kept.
  void add(Settings change, double saving, std::string reason, Settings along = {}, bool needs_start = false) {
    constexpr double kLeastSaving = 0.002, kMostSaving = 0.95;
    std::erase_if(change, [&](const auto& entry) { return !is_supported({entry}, backend_); });
    if (change.empty()) return;
    const double gain = 1 / (1 - std::clamp(saving, kLeastSaving, kMostSaving));
    proposed_.push_back({std::move(change), std::move(reason), std::move(along), gain, needs_start});
  }
  void add_with_fusing(Settings change, double saving, std::string reason) {
    const bool fuses = can_fuse() && on(DeviceKind::cuda);
    add(std::move(change), saving, std::move(reason), fuses ? Settings{{"fused_optimizer", true}} : Settings());
  }
  bool can_fuse() const {
    return facts_.can_fuse && !current_.contains("cuda_graphs") && !current_.contains("fused_optimizer");
  }
  // What the finding expects to save, but at least `guess`.
  double saving_by(const std::string& finding, double guess) const {
    const auto found = facts_.findings.find(finding);
    return found == facts_.findings.end() ? guess : std::max(guess, 1 - 1 / found->second);
  }
  // The share of a step in which Python launches work and the GPU has none.
  double launching() const {
    if (!is_known_gpu(backend_.device) || current_.contains("cuda_graphs")) return 0;
    const double idle = computing() - best_.summary.gpu_busy.value_or(launch_bound() ? 0.3 : 0.9);
    // The driver's counters lag, but an operator takes Python no longer than this.
    constexpr double kOperatorS = 60e-6, kStepS = 1e-3;
    const double most = (kStepS + kOperatorS * static_cast<double>(facts_.operators)) / best_.step_s();
    return std::clamp(std::min(idle, most), 0.0, 0.85 * computing());
  }
  // The share of a step that the device's arithmetic takes.
  double arithmetic() const { return computing() - launching(); }
  bool has_varying_shapes() const {
    return facts_.findings.contains("shape-churn") || facts_.shapes > 16 ||
           (facts_.shapes > 3 && 2 * facts_.shapes > best_.steps);
  }
  double share(Phase phase) const { return best_.summary.phases[phase]; }
  double computing() const { return 1 - share(Phase::data) - share(Phase::checkpoint); }
  bool on(DeviceKind device) const { return backend_.device == device; }
  bool has_losses() const { return mean_loss(best_.losses, 0, best_.losses.size()).has_value(); }
  bool ended_as(const Settings& change, Verdict verdict) const {
    return history_.contains(change) && history_.at(change) == verdict;
  }

  // A run of a second is too short for the driver's counters, but then a step of a few milliseconds says the same.
  bool launch_bound() const {
    if (!is_known_gpu(backend_.device)) return false;
    if (facts_.findings.contains("launch-bound")) return true;
    return best_.summary.gpu_busy.value_or(0) < 0.5 * computing() && best_.step_s() * computing() < 0.01;
  }

  bool gpu_waits() const {
    return on(DeviceKind::cuda) &&
           (launch_bound() || best_.summary.gpu_busy.value_or(1) < 0.85 || best_.step_s() < 0.015);
  }

  void propose_for_loader(const LoaderFacts& loader) {
    const double waiting = share(Phase::data);
    const std::string reason = format_share(waiting) + " of the time goes to waiting for data";
    if (loader.workers > 0 && !loader.pinned && share(Phase::transfer) >= 0.05) {
      add({{"pin_memory", true}}, 0.5 * share(Phase::transfer),
          format_share(share(Phase::transfer)) + " of the time goes to copies");
    }
    if (waiting < 0.05) return;
    if (loader.hazard.empty()) {
      if (loader.workers > 0 && !loader.persistent && facts_.restart_share >= 0.02) {
        add({{"persistent_workers", true}}, facts_.restart_share, "the workers start again in every epoch");
      }
      if (const int64_t workers = workers_wanted(loader); workers > loader.workers) {
        const double more = static_cast<double>(workers) / std::max(static_cast<double>(loader.workers), 1.0);
        add(with_workers(workers), std::min(waiting, 1 - 1 / more), reason);
      }
      if (loader.workers > 0 && !current_.contains("num_workers") && best_.step_s() < 0.01) {
        add({{"num_workers", int64_t{0}}}, 0.2 * waiting,
            "passing small batches between processes can cost more than making them");
      }
    }
    if (loader.workers > 0 && loader.prefetch_factor < 4) add({{"prefetch_factor", int64_t{4}}}, 0.1 * waiting, reason);
  }

  // Twice as many as would just keep up, as later settings make the rest of the step faster. A loader that waits for a
  // disk or a network needs no core for each worker, so a small machine gets a few all the same.
  int64_t workers_wanted(const LoaderFacts& loader) const {
    const double waiting = std::min(share(Phase::data), 0.99);
    const auto enough = static_cast<int64_t>(std::ceil(2 * waiting / (1 - waiting))) + 1;
    const auto busy_ones = static_cast<int64_t>(std::ceil(2 * static_cast<double>(loader.workers) / (1 - waiting)));
    const int64_t wanted = loader.workers == 0 ? std::min(enough, std::max<int64_t>(4, facts_.cores - 2))
                                               : std::min(busy_ones, std::max<int64_t>(8, facts_.cores - 2));
    return std::min({wanted, loader.batches.value_or(wanted), int64_t{64}});
  }

  Settings with_workers(int64_t workers) const {
    const LoaderFacts& loader = *facts_.loader;
    Settings change = {{"num_workers", workers}};
    const double epoch_s = static_cast<double>(loader.batches.value_or(0)) * best_.step_s();
    if (!loader.persistent && (epoch_s < 600 || loader.worker_kind.stops_slowly)) change["persistent_workers"] = true;
    if (!loader.pinned) change["pin_memory"] = true;
    return change;
  }

  void propose_for_habits() {
    const Habits& habits = facts_.habits;
    // The calls' own time is the least that they cost. A duel would miss those that come rarely.
    const auto drop = [&](const char* name, double calls, double share, const char* finding, const char* reason) {
      const double guess = std::max(0.4 * std::min(calls, 1.0), share);
      if (calls > 0) add({{name, false}}, saving_by(finding, guess), reason, {}, calls < 0.4);
    };
    drop("gc_collect", habits.collections, habits.collecting, "gc-pauses", "the script forces garbage collections");
    if (!on(DeviceKind::cpu))
      drop("empty_cache", habits.flushes, habits.flushing, "cache-flush", "the script empties the GPU's cache");
    drop("detect_anomaly", habits.detects_anomalies, 0, "debug-mode", "anomaly detection is on");
    if (on(DeviceKind::cuda))
      drop("launch_blocking", habits.blocks_launches, 0, "debug-mode", "CUDA_LAUNCH_BLOCKING is set");
    if (facts_.cudnn_benchmark && facts_.has_convolutions && (has_varying_shapes() || facts_.shapes > 3)) {
      const double fresh = static_cast<double>(facts_.shapes) / static_cast<double>(best_.steps);
      add({{"cudnn_benchmark", false}}, saving_by("shape-churn", fresh), "cuDNN searches anew for each shape");
    }
  }

  void propose_precision() {
    const auto in_use = setting<std::string>(current_, "precision");
    if (!(facts_.float32 || in_use) || !has_losses() || in_use == "fp16") return;
    const auto precision = [](const char* name) { return Settings{{"precision", std::string(name)}}; };
    const std::string reason = "the model computes in float32";
    // Convolutions use TF32 already. Casts are more kernels to launch.
    const bool has_tensor_cores = on(DeviceKind::cuda) && (facts_.has_convolutions || facts_.tf32 || in_use);
    const double halving = (on(DeviceKind::cuda) && !has_tensor_cores ? 0.7 : 0.25) * arithmetic() - 0.3 * launching();
    if (in_use != "bf16") {
      add_with_fusing(precision("bf16"), halving, reason);
      // The two are equally fast on CUDA, and float16 keeps three more bits.
      const bool bf16_will_do = on(DeviceKind::cuda) && backend_.supports(Feature::bf16_autocast);
      if (!bf16_will_do || ended_as(precision("bf16"), Verdict::diverged))
        add_with_fusing(precision("fp16"), 0.9 * halving, reason);
    }
    if (!facts_.tf32 && (!in_use || best_.step_s() < 0.01))
      add_with_fusing(precision("tf32"), (has_tensor_cores ? 0.03 : 0.5) * arithmetic(), reason);
  }

  void propose_attention() {
    // In float32 there is only one fast kernel.
    const bool is_half = !facts_.float32 || setting<std::string>(current_, "precision").value_or("tf32") != "tf32";
    if (facts_.attention.empty() || !is_half || !has_losses()) return;
    for (const std::string name : {"cudnn", "flash", "efficient"}) {
      // After a change of precision, the kernel in use is no longer known.
      if (name == facts_.attention && !facts_.float32) continue;
      add({{"attention", name}}, (name == "efficient" ? 0.01 : 0.04) * arithmetic(), "attention has several kernels");
    }
  }

  void propose_less_host_work() {
    // On a GPU the host's time in the optimizer says little about that of its kernels.
    if (can_fuse() && (!on(DeviceKind::cpu) || share(Phase::optimizer) >= 0.04))
      add({{"fused_optimizer", true}}, 0.6 * share(Phase::optimizer), "the optimizer has a fused kernel");
    if (share(Phase::backward) > 0 && (gpu_waits() || launch_bound()))
      add({{"autograd_multithreading", false}}, 0.05 + 0.1 * launching(), "the GPU waits for Python");
  }

  void propose_graphs() {
    if (!facts_.has_model || facts_.compiled || current_.contains("compile") || has_varying_shapes()) return;
    // Even on a busy GPU the gaps between kernels are a few percent of a short step.
    if (has_losses() && (launching() >= 0.1 || best_.step_s() < 0.05))
      add({{"cuda_graphs", true}}, launching() + 0.05, "CUDA graphs launch a pass's kernels at once");
  }

  // Each gets a process of its own, at whose end the outputs are compared.
  void propose_for_inference() {
    const auto offer = [this](Settings change, double saving, const char* reason) {
      add(std::move(change), saving, reason, {}, true);
    };
    if (!facts_.has_model || current_.contains("static_cache")) return;
    if (!facts_.generates) propose_cpu();
    const double idle = on(DeviceKind::cpu) ? 0 : std::max(computing() - best_.summary.gpu_busy.value_or(0.5), 0.0);
    const double busy = computing() - idle;
    if (facts_.float32 && !current_.contains("precision")) {
      const char* reason = "the model computes in float32";
      offer({{"precision", std::string("bf16")}}, 0.4 * busy, reason);
      if (!on(DeviceKind::cpu)) offer({{"precision", std::string("fp16")}}, 0.35 * busy, reason);
      if (!facts_.tf32) offer({{"precision", std::string("tf32")}}, 0.3 * busy, reason);
    }
    if (facts_.compiled || current_.contains("compile")) return;
    if (facts_.generates) {
      if (!on(DeviceKind::cpu)) offer({{"static_cache", true}}, 0.9 * idle, "a static cache lets generate() compile");
      offer({{"inference_mode", true}}, 0.06, "generate() needs no records for gradients");
      return;
    }
    if (facts_.has_convolutions) offer({{"channels_last", true}}, 0.15 * busy, "the model has convolutions");
    if (has_varying_shapes()) return;
    if (idle >= 0.1) offer({{"cuda_graphs", true}}, 0.8 * idle, "CUDA graphs launch a pass's kernels at once");
    const bool can_compile = !facts_.has_convolutions || backend_.supports(Feature::compile_convolutions);
    const Settings compile = {{"compile", std::string("inference")}};
    if (can_compile && !current_.contains("cuda_graphs") && best_.step_s() >= 0.002)
      offer(compile, 0.2 * busy + 0.3 * idle, "compiling fuses small kernels");
  }

  void propose_cpu() {
    // A CPU takes about this long for a small operator's two passes, so it cannot beat a step that is shorter.
    constexpr double kOperatorS = 20e-6;
    const double least_s = kOperatorS * static_cast<double>(facts_.operators);
    if (!launch_bound() || best_.step_s() > (on(DeviceKind::mps) ? 0.05 : 0.01) || least_s > best_.step_s()) return;
    if (on(DeviceKind::cuda) && (facts_.has_convolutions || current_.contains("cuda_graphs"))) return;
    add({{"device", std::string("cpu")}}, 0.3 * launching(), "the work is too small to keep a GPU busy");
  }

  void propose_for_convolutions() {
    if (!facts_.has_convolutions || !has_losses()) return;
    const std::string reason = "the model has convolutions";
    // The compiler chooses a layout itself.
    if (!current_.contains("compile")) add({{"channels_last", true}}, 0.15 * arithmetic(), reason);
    if (!facts_.cudnn_benchmark && !has_varying_shapes() && !current_.contains("cudnn_benchmark"))
      add({{"cudnn_benchmark", true}}, 0.07 * arithmetic(), reason);
  }

  // The fastest kernels for convolutions and attention need 16 bits, so the two may gain only together.
  void propose_pairs() {
    const Settings bf16 = {{"precision", std::string("bf16")}};
    if (!on(DeviceKind::cuda) || !ended_as(bf16, Verdict::slower) || merged(current_, bf16) == current_) return;
    const auto add_pair = [&](const Settings& other) {
      if (is_supported(other, backend_))
        add(merged(bf16, other), 0.02 * arithmetic(), "its fastest kernels need 16 bits");
    };
    if (facts_.has_convolutions && !current_.contains("channels_last")) add_pair({{"channels_last", true}});
    for (const std::string name : {"flash", "cudnn"}) {
      if (!facts_.attention.empty()) add_pair({{"attention", name}});
    }
  }

  void propose_threads() {
    const bool contends = facts_.findings.contains("thread-contention") || facts_.threads > facts_.cores;
    const double on_cpu = on(DeviceKind::cpu) ? 1 : share(Phase::data) + share(Phase::other);
    const bool is_small = best_.step_s() < 0.02 || facts_.threads > 4 || current_.contains("num_workers");
    const char* name = facts_.habits.sets_threads ? "max_threads" : "num_threads";
    if (facts_.threads > 1 && (contends || is_small)) {
      const int64_t fewer = best_.step_s() * on_cpu < 0.002 ? 1 : std::min(facts_.threads / 2, facts_.cores);
      add({{name, fewer}}, contends ? saving_by("thread-contention", 0.3) : (on(DeviceKind::cpu) ? 0.1 : 0.05) * on_cpu,
          "threads can cost more than they save");
      if (on(DeviceKind::cpu) && fewer > 1 && ended_as({{name, fewer}}, Verdict::slower))
        add({{name, int64_t{1}}}, contends ? 0.3 : 0.05, "small operators are fastest on one thread");
    }
    if (on(DeviceKind::cpu) && computing() >= 0.2 && 2 * facts_.threads <= facts_.cores && best_.step_s() >= 0.002 &&
        !current_.contains(name) && !facts_.habits.sets_threads) {
      add({{"num_threads", facts_.cores}}, 0.3 * computing(), "some cores are unused");
    }
  }

  void propose_compile() {
    if (!facts_.has_model || facts_.compiled || current_.contains("compile") || !has_losses()) return;
    if (share(Phase::backward) <= 0 || has_varying_shapes()) return;
    if (facts_.has_convolutions && !backend_.supports(Feature::compile_convolutions)) return;
    // Calling compiled code costs about as much as a step of a millisecond.
    if (best_.step_s() * computing() < (on(DeviceKind::cpu) ? 0.002 : 0.001) || computing() < 0.5) return;
    const Settings graphs = {{"compile", std::string("reduce-overhead")}};
    const double fusing = (facts_.has_convolutions || !on(DeviceKind::cuda) ? 0.1 : 0.25) * arithmetic();
    const bool wants_graphs = gpu_waits() || (on(DeviceKind::cuda) && best_.step_s() < 0.05);
    if (wants_graphs) add_with_fusing(graphs, fusing + 0.7 * launching() + 0.02, "compiling fuses and replays kernels");
    // Without its graphs, the compiler would lose what the recipe's own have gained.
    if (!ended_as(graphs, Verdict::slower) && !(current_.contains("cuda_graphs") && best_.step_s() < 0.015))
      add_with_fusing({{"compile", std::string("default")}}, fusing + 0.3 * launching(),
                      "compiling fuses small kernels");
  }

  const Measurement& best_;
  const ScriptFacts& facts_;
  Backend backend_;
  const Settings& current_;
  const History& history_;
  std::vector<Candidate> proposed_;
};

}  // namespace

std::vector<Candidate> candidates(const Measurement& best, const Settings& current, const History& history) {
  return Proposer(best, current, history).propose();
}

}  // namespace torchpulse::tune
