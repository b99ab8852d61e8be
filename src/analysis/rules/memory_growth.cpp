#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "analysis/rules/growth.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/clock.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// A process also grows for harmless reasons, so growth that no variable explains has higher thresholds.
constexpr double kNoticeableGrowth = 16 * kMiB;
constexpr double kWarningGrowth = 32 * kMiB;
constexpr double kNoticeableUnexplainedGrowth = 64 * kMiB;
constexpr double kWarningUnexplainedGrowth = 256 * kMiB;
constexpr double kExplainedShare = 0.25;
constexpr double kCriticalTimeLeft = 600.0 * kSecond;

enum class Pool : uint8_t { tensors, cache, process };

// The variable whose own growth best accounts for that of the memory, or else one whose autograd graph grows.
// Its note has a name and a positive number of steps.
std::optional<HolderNote> growing_holder(const RuleInput& input, Pool pool, const Growth& growth) {
  std::optional<HolderNote> largest, graph;
  double most = kExplainedShare * growth.bytes_per_step;
  const auto holders = notes_of<HolderNote>(input.rank);
  for (const HolderNote& holder : holders) {
    if (holder.step != holders.back().step || !holder.name || !(holder.steps > 0)) continue;
    if (!graph && holder.keeps_graph.is_true()) graph = holder;
    const NoteNumber added = pool == Pool::tensors ? holder.added_device_bytes : holder.added_host_bytes;
    if (!added) continue;
    const double rate = *added / static_cast<double>(*holder.steps);
    if (rate >= most) {
      most = rate;
      largest = holder;
    }
  }
  return largest ? largest : graph;
}

std::optional<double> bytes_left(const RuleInput& input, Pool pool, const Growth& growth) {
  const SensorSample* last = input.rank.sensors.empty() ? nullptr : &input.rank.sensors.back();
  if (pool == Pool::process) {
    if (!input.info.host_memory_bytes) return std::nullopt;
    const auto steady = input.steady_sensors();
    const int64_t used = steady.empty() ? 0 : steady.back().host_memory_used_bytes.value_or(0);
    return static_cast<double>(*input.info.host_memory_bytes) - std::max(static_cast<double>(used), growth.last_bytes);
  }
  const auto limit = std::min(input.memory.limit_bytes, input.rank.device.memory_limit_bytes);
  if (!limit) return std::nullopt;
  // A step needs room for its activations above what stays between steps.
  const double peak = std::max(static_cast<double>(input.summary.peak_allocated_bytes.value_or(0)), growth.last_bytes);
  const int64_t others = last && input.on_cuda() && limit == input.rank.device.memory_limit_bytes
                             ? last->gpu_others_memory_bytes.value_or(0)
                             : 0;
  return static_cast<double>(*limit - others) - peak;
}

std::string growth_advice(const RuleInput& input, Pool pool, const std::optional<HolderNote>& holder, bool cache) {
  if (holder) {
    const std::string& name = *holder->name;
    if (cache)
      return fmt::format("`{}` looks like a cache that fills once. Check that it fits in memory when it is full.",
                         name);
    if (holder->keeps_graph.is_true() && !input.trains() && input.info.status != Status::finished) {
      return fmt::format(
          "If `{}` gathers losses for one backward pass, call backward() on each of them instead. If no "
          "gradients are needed, run the model under torch.no_grad().",
          name);
    }
    if (holder->keeps_graph.is_true() && holder->items && *holder->items <= 1)
      return fmt::format("Add value.detach() or value.item() to `{}`, so that each step's graph can be freed.", name);
    if (holder->keeps_graph.is_true()) {
      return fmt::format(
          "Put only what you need into `{}`, and detach it: value.detach() or value.item() lets the "
          "step's graph go. Reduce large outputs to their metric in each step.",
          name);
    }
    if (holder->of_metric.is_true())
      return fmt::format("`{}` is a metric's state, which grows with each update(). Call its reset() after each epoch.",
                         name);
    return fmt::format("Keep less in `{}`: reduce each step's output to its metric, write it to disk, or clear it.",
                       name);
  }
  if (pool == Pool::cache) {
    return input.on_mps()
               ? "Pad batches to a few fixed sizes, or call torch.mps.empty_cache() every few hundred steps."
               : "Pad batches to a few fixed sizes, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.";
  }
  if (pool == Pool::process && last_note<NewShapesNote>(input.rank)) {
    return fmt::format("{} for each shape that it has seen. Pad the tensors of this line to a few fixed sizes.",
                       input.on_mps() ? "MPS keeps a compiled graph" : "A library probably keeps something");
  }
  if (pool == Pool::process && input.on_mps()) {
    return "MPS keeps a compiled graph for each shape that it has seen: pad batches to a few fixed sizes. If they are "
           "fixed, look for lists or caches on the host that grow.";
  }
  return "Look for lists, dictionaries, hooks or running totals that keep something from every step, and store "
         "value.detach() or value.item() in place of a tensor with a graph.";
}

std::string holder_sentence(const HolderNote& holder, Pool pool, const Growth& growth) {
  const NoteCount held = pool == Pool::tensors ? holder.device_bytes : holder.host_bytes;
  const double telling = growth.bytes_per_step * static_cast<double>(*holder.steps) * kExplainedShare;
  if (held && holder.items && static_cast<double>(*held) >= telling) {
    return fmt::format(" `{}` held {} in {} at step {}.", *holder.name, format_bytes(*held),
                       counted(static_cast<double>(*holder.items), "item"), format_count(holder.step));
  }
  if (holder.keeps_graph.is_true()) return fmt::format(" `{}` keeps the autograd graph of every step.", *holder.name);
  return fmt::format(" `{}` grows with it.", *holder.name);
}

std::string_view what_grows(const RuleInput& input, Pool pool) {
  if (pool == Pool::tensors) return "The memory of live tensors on the GPU";
  if (pool == Pool::cache) return "Live tensors do not grow, but the allocator's cache";
  return input.on_gpu() ? "Outside PyTorch's GPU counters, the process's memory" : "The process's memory";
}

// A cache in a dataset stops growing after one epoch, a deque at its maxlen, and a buffer once all of it is written.
bool fills_once(const RuleInput& input, const std::optional<HolderNote>& holder) {
  if (!holder) return false;
  if (holder->bounded.is_true()) return true;
  if (!holder->in_dataset.is_true() || !input.loader) return false;
  // A dataset of a fixed size has no length only while its first pass lasts.
  if (!input.loader->length) return input.loader->iterable.is_false();
  return static_cast<double>(input.rank.step_count()) <= 1.25 * static_cast<double>(*input.loader->length);
}

// Pages of a mapped file, as of a dataset that is read through np.memmap, are given back when memory is needed.
bool grows_by_mapped_files(const RuleInput& input, const Growth& growth) {
  const auto censuses = notes_of<CensusNote>(input.rank);
  if (censuses.size() < 2) return false;
  const CensusNote& last = censuses.back();
  const CensusNote& before = censuses[censuses.size() - 2];
  if (!last.mapped_bytes || !before.mapped_bytes) return false;
  const auto added = static_cast<double>(*last.mapped_bytes - *before.mapped_bytes);
  return added > growth.bytes_per_step * static_cast<double>(last.step - before.step) / 2;
}

// A script that keeps the model of each fold grows by that much with each, with its gradients and its optimizer's
// state.
bool grows_by_models(const RuleInput& input, const Growth& growth) {
  constexpr double kBytesOfAParameter = 16, kSlack = 1.25;
  if (input.rank.segments.size() < 2) return false;
  std::map<NoteCount, double> parameters;
  for (const ModelNote& model : notes_of<ModelNote>(input.rank))
    parameters[model.module()] = static_cast<double>(model.parameters.value_or(0));
  double total = 0;
  for (const auto& [module, count] : parameters) total += count;
  return parameters.size() >= input.rank.segments.size() && growth.total_bytes() <= kSlack * kBytesOfAParameter * total;
}

std::optional<Finding> growth_finding(const RuleInput& input, Pool pool, const Growth& growth) {
  const auto holder = pool == Pool::cache ? std::nullopt : growing_holder(input, pool, growth);
  const bool explained = holder || pool == Pool::tensors;
  if (!holder && pool == Pool::process && grows_by_mapped_files(input, growth)) return std::nullopt;
  if (growth.total_bytes() < (explained ? kNoticeableGrowth : kNoticeableUnexplainedGrowth)) return std::nullopt;

  Finding finding{.location = location_of(holder), .weight = 0.9};
  finding.evidence = fmt::format("{} grows by {} a step, from {} to {} in {}.", what_grows(input, pool),
                                 format_bytes(growth.bytes_per_step), format_bytes(growth.first_bytes),
                                 format_bytes(growth.last_bytes), counted(static_cast<double>(growth.steps), "step"));
  if (holder) finding.evidence += holder_sentence(*holder, pool, growth);
  if (const auto shapes = last_note<NewShapesNote>(input.rank); shapes && !holder && pool != Pool::tensors) {
    finding.location = shapes->location;
    finding.evidence += " No variable of the script grows with it, but this line makes a new shape in every step.";
  }
  finding.advice = growth_advice(input, pool, holder, fills_once(input, holder));
  // CUDA's allocator gives its cache back before it fails.
  if (fills_once(input, holder) || (pool == Pool::cache && input.on_cuda())) return finding;

  if (growth.total_bytes() >= (explained ? kWarningGrowth : kWarningUnexplainedGrowth))
    finding.severity = Severity::warning;
  if (const auto left = bytes_left(input, pool, growth); left > 0) {
    const double steps = *left / growth.bytes_per_step;
    finding.evidence += fmt::format(" At this rate memory is full in about {}, or {}.", counted(steps, "step"),
                                    format_duration(steps * input.step.time));
    const bool soon = input.info.status == Status::running && steps * input.step.time < kCriticalTimeLeft;
    if (soon && finding.severity == Severity::warning) finding.severity = Severity::critical;
  }
  return finding;
}

}  // namespace

Findings memory_growth(const RuleInput& input) {
  Findings findings;
  double reported = 0;
  const auto consider = [&](Pool pool, MemoryCounter counter) {
    const auto growth = steady_growth(input, counter);
    // Each pool holds the one before it (on a Mac the process's holds them all): one leak is one finding.
    if (!growth || growth->bytes_per_step < 2 * reported || grows_by_models(input, *growth)) return;
    if (const auto finding = growth_finding(input, pool, *growth)) {
      findings.push_back(*finding);
      reported = growth->bytes_per_step;
    }
  };
  consider(Pool::tensors, &MemorySample::allocated_bytes);
  if (findings.empty()) consider(Pool::cache, &MemorySample::reserved_bytes);
  consider(Pool::process, &MemorySample::process_bytes);
  return findings;
}

}  // namespace torchpulse::rules
