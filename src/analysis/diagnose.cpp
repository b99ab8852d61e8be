#include "analysis/diagnose.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "analysis/rules/rules.h"

namespace torchpulse {
namespace {

struct NamedRule {
  std::string_view id;
  rules::Findings (*apply)(const rules::RuleInput&);
  RuleScope scope = RuleScope::segment;
};

constexpr std::array kRankRules = {
    NamedRule{"out-of-memory", rules::out_of_memory, RuleScope::process},
    NamedRule{"gpu-error", rules::gpu_error, RuleScope::process},
    NamedRule{"loss-not-finite", rules::loss_not_finite},
    NamedRule{"output-not-finite", rules::output_not_finite},
    NamedRule{"not-learning", rules::not_learning},
    NamedRule{"stale-gradients", rules::stale_gradients},
    NamedRule{"loss-diverging", rules::loss_diverging},
    NamedRule{"wrong-mode", rules::wrong_mode},
    NamedRule{"stalled", rules::stalled, RuleScope::process},
    NamedRule{"requests-failing", rules::requests_failing, RuleScope::process},
    NamedRule{"gpu-unused", rules::gpu_unused},
    NamedRule{"memory-growth", rules::memory_growth, RuleScope::process},
    NamedRule{"memory-growth", rules::worker_memory, RuleScope::process},
    NamedRule{"graph-kept", rules::graph_kept, RuleScope::process},
    NamedRule{"fragmentation", rules::fragmentation, RuleScope::process},
    NamedRule{"memory-pressure", rules::memory_pressure, RuleScope::process},
    NamedRule{"input-bound", rules::input_bound},
    NamedRule{"worker-restart", rules::worker_restart},
    NamedRule{"transfer-bound", rules::transfer_bound},
    NamedRule{"sync-bound", rules::sync_bound},
    NamedRule{"full-precision", rules::full_precision},
    NamedRule{"padding-waste", rules::padding_waste},
    NamedRule{"no-cache", rules::no_cache},
    NamedRule{"slow-kernels", rules::slow_kernels},
    NamedRule{"checkpoint-stall", rules::checkpoint_stall},
    NamedRule{"recompiles", rules::recompiles},
    NamedRule{"gc-pauses", rules::gc_pauses},
    NamedRule{"cache-flush", rules::cache_flush},
    NamedRule{"debug-mode", rules::debug_mode},
    NamedRule{"thread-contention", rules::thread_contention},
    NamedRule{"slowing-down", rules::slowing_down},
    NamedRule{"shape-churn", rules::shape_churn},
    NamedRule{"cpu-fallback", rules::cpu_fallback, RuleScope::process},
    NamedRule{"cuda-only-call", rules::cuda_only_call, RuleScope::process},
    NamedRule{"throttled", rules::throttled, RuleScope::process},
    NamedRule{"gpu-shared", rules::gpu_shared, RuleScope::process},
};

void add_named(std::string_view id, rules::Findings found, rules::Findings& all) {
  for (Finding& finding : found) {
    finding.id = id;
    all.push_back(std::move(finding));
  }
}

rules::Findings findings_of_rank(const rules::RuleInput& input, RuleScope scope) {
  rules::Findings all;
  for (const NamedRule& rule : kRankRules) {
    if (scope == RuleScope::any || scope == rule.scope) add_named(rule.id, rule.apply(input), all);
  }
  if (std::any_of(all.begin(), all.end(), [](const Finding& it) { return it.id == "out-of-memory"; }))
    std::erase_if(all, [](const Finding& it) { return it.id == "memory-pressure"; });
  if (scope != RuleScope::process) {
    add_named("slow-line", rules::slow_line(input, all), all);
    add_named("launch-bound", rules::launch_bound(input, all), all);
  }
  rules::fit_to_inference(input, all);
  return all;
}

bool more_important(const Finding& a, const Finding& b) {
  return std::tie(a.severity, a.weight) > std::tie(b.severity, b.weight);
}

// Ranks run the same script, so most findings come once from each. Only the worst of them is kept.
class MergedFindings {
 public:
  void add(int rank, rules::Findings findings) {
    std::map<std::pair<std::string, Place>, int> seen;
    for (Finding& finding : findings) {
      finding.rank = rank;
      const Place place = finding.location ? Place(finding.location->file, finding.location->line) : Place();
      const auto [entry, fresh] = index_.try_emplace({finding.id, place, seen[{finding.id, place}]++}, groups_.size());
      if (fresh) groups_.emplace_back();
      Group& group = groups_[entry->second];
      if (++group.ranks == 1 || more_important(finding, group.worst)) group.worst = std::move(finding);
    }
  }

  std::vector<Finding> take(const Run& run) {
    const bool several = run.ranks.size() > 1 || run.main().world_size > 1;
    std::vector<Finding> findings;
    for (Group& group : groups_) {
      Finding& finding = findings.emplace_back(std::move(group.worst));
      if (group.ranks > 1) {
        finding.evidence += fmt::format(" Seen on {} of {} ranks; these figures are rank {}'s.", group.ranks,
                                        run.ranks.size(), *finding.rank);
      }
      if (!several || (group.ranks > 1 && group.ranks == run.ranks.size())) finding.rank.reset();
    }
    return findings;
  }

 private:
  using Place = std::pair<std::string, int>;
  struct Group {
    Finding worst;
    size_t ranks = 0;
  };
  std::map<std::tuple<std::string, Place, int>, size_t> index_;
  std::vector<Group> groups_;
};

}  // namespace

std::vector<Finding> diagnose(const Run& run, const std::vector<Summary>& summaries, RuleScope scope) {
  const Summary no_summary;
  std::vector<rules::RuleInput> ranks;
  for (size_t i = 0; i < run.ranks.size(); ++i) ranks.emplace_back(run, run.ranks[i], summaries.at(i));
  // A command can run out of memory before it imports torch.
  if (ranks.empty()) ranks.emplace_back(run, run.main(), no_summary);

  MergedFindings merged;
  for (const rules::RuleInput& input : ranks) merged.add(input.rank.rank, findings_of_rank(input, scope));
  std::vector<Finding> findings = merged.take(run);
  if (scope != RuleScope::process) add_named("straggler", rules::straggler(ranks), findings);
  sort_by_importance(findings);
  return findings;
}

bool is_finding_id(std::string_view id) {
  return id == "slow-line" || id == "launch-bound" || id == "straggler" ||
         std::any_of(kRankRules.begin(), kRankRules.end(), [id](const NamedRule& rule) { return rule.id == id; });
}

void sort_by_importance(std::vector<Finding>& findings) {
  std::stable_sort(findings.begin(), findings.end(), more_important);
}

}  // namespace torchpulse
