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
    if (computing() < 0.2) return proposed_;
    if (launch_bound()) {
      propose_less_host_work();
      propose_cpu();
    }
    propose_precision();
    propose_less_host_work();
    // Compiling comes last, so that it is done once; but no layout helps a GPU that waits for Python.
    if (gpu_waits()) propose_compile();
    propose_for_convolutions();
    propose_threads();
    propose_compile();
    return proposed_;
  }

 private:
  // Only what the device and the release support is kept of a change.
  void add(Settings change, std::string reason, Settings along = {}) {
    std::erase_if(change, [&](const auto& entry) { return !is_supported({entry}, backend_); });
    if (!change.empty()) proposed_.push_back({std::move(change), std::move(reason), std::move(along)});
  }
  void add_with_fusing(Settings change, std::string reason) {
    const bool fuses = facts_.can_fuse && on(DeviceKind::cuda);
    add(std::move(change), std::move(reason), fuses ? Settings{{"fused_optimizer", true}} : Settings());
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
      add({{"pin_memory", true}}, format_share(share(Phase::transfer)) + " of the time goes to copies");
    }
    if (waiting < (loader.workers == 0 ? 0.05 : 0.1)) return;
    if (loader.hazard.empty()) {
      if (loader.workers > 0 && !loader.persistent && facts_.restart_share >= 0.02) {
        add({{"persistent_workers", true}}, "the workers start again in every epoch");
      }
      if (const int64_t workers = workers_wanted(loader); workers > loader.workers) add(with_workers(workers), reason);
      if (loader.workers > 0 && !current_.contains("num_workers") && best_.step_s() < 0.01) {
        add({{"num_workers", int64_t{0}}}, "passing small batches between processes can cost more than making them");
      }
    }
    if (loader.workers > 0 && loader.prefetch_factor < 4) add({{"prefetch_factor", int64_t{4}}}, reason);
  }

  // Twice as many as would just keep up, as later settings make the rest of the step faster. A loader that waits for a
  // disk or a network needs no core for each worker, so a small machine gets a few all the same.
  int64_t workers_wanted(const LoaderFacts& loader) const {
    const double waiting = std::min(share(Phase::data), 0.99);
    const auto enough = static_cast<int64_t>(std::ceil(2 * waiting / (1 - waiting))) + 1;
    const int64_t wanted = loader.workers == 0 ? std::min(enough, std::max<int64_t>(4, facts_.cores - 2))
                                               : std::min(2 * loader.workers, std::max<int64_t>(8, facts_.cores));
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

  void propose_precision() {
    if (!facts_.float32 || !has_losses() || current_.contains("precision")) return;
    // Casts are more kernels to launch.
    if (launch_bound() && best_.step_s() < 0.003) return;
    const auto precision = [](const char* name) { return Settings{{"precision", std::string(name)}}; };
    const std::string reason = "the model computes in float32";
    add_with_fusing(precision("bf16"), reason);
    // The two are equally fast on CUDA, and float16 keeps three more bits.
    const bool bf16_will_do = on(DeviceKind::cuda) && backend_.supports(Feature::bf16_autocast);
    if (!bf16_will_do || ended_as(precision("bf16"), Verdict::diverged)) add_with_fusing(precision("fp16"), reason);
    // Convolutions use TF32 already.
    if (!facts_.has_convolutions || !ended_as(precision("bf16"), Verdict::slower))
      add_with_fusing(precision("tf32"), reason);
  }

  void propose_less_host_work() {
    Settings change;
    // On a GPU the host's time in the optimizer says little about that of its kernels.
    if (facts_.can_fuse && (!on(DeviceKind::cpu) || share(Phase::optimizer) >= 0.04)) change["fused_optimizer"] = true;
    if (launch_bound() && share(Phase::backward) > 0 && !current_.contains("autograd_multithreading")) {
      change["autograd_multithreading"] = false;
    }
    add(change, launch_bound() ? "the GPU waits for Python" : "the optimizer has a fused kernel");
  }

  void propose_cpu() {
    if (best_.step_s() > (on(DeviceKind::mps) ? 0.05 : 0.01)) return;
    add({{"device", std::string("cpu")}}, "the work is too small to keep a GPU busy");
  }

  void propose_for_convolutions() {
    if (!facts_.has_convolutions || !has_losses()) return;
    const std::string reason = "the model has convolutions";
    // The compiler chooses a layout itself.
    if (!current_.contains("compile")) add({{"channels_last", true}}, reason);
    if (!facts_.cudnn_benchmark && !facts_.findings.contains("shape-churn")) {
      add({{"cudnn_benchmark", true}}, reason);
    }
  }

  void propose_threads() {
    if (!on(DeviceKind::cpu)) return;
    if (facts_.threads > 1 && (best_.step_s() < 0.02 || facts_.threads > 4 || current_.contains("num_workers"))) {
      add({{"num_threads", best_.step_s() < 0.002 ? 1 : facts_.threads / 2}}, "threads can cost more than they save");
    }
    if (2 * facts_.threads <= facts_.cores && best_.step_s() >= 0.002 && !current_.contains("num_threads")) {
      add({{"num_threads", facts_.cores}}, "some cores are unused");
    }
  }

  void propose_compile() {
    if (!facts_.has_model || facts_.compiled || current_.contains("compile") || !has_losses()) return;
    if (share(Phase::backward) <= 0 || facts_.findings.contains("shape-churn")) return;
    if (facts_.has_convolutions && !backend_.supports(Feature::compile_convolutions)) return;
    // Calling compiled code costs about as much as a CPU's step of a millisecond.
    if (on(DeviceKind::cpu) && (best_.step_s() * computing() < 0.002 || computing() < 0.5)) return;
    const Settings graphs = {{"compile", std::string("reduce-overhead")}};
    // Even on a busy GPU the gaps between kernels are a few percent of a short step.
    if (gpu_waits() || (on(DeviceKind::cuda) && best_.step_s() < 0.05))
      add_with_fusing(graphs, "CUDA graphs launch a step's kernels at once");
    if (!ended_as(graphs, Verdict::slower))
      add_with_fusing({{"compile", std::string("default")}}, "compiling fuses small kernels");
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
