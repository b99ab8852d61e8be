// The rules, each in the file of its name. docs/findings.md gives their evidence and thresholds.
#pragma once

#include <span>
#include <vector>

#include "analysis/finding.h"
#include "analysis/rules/rule_input.h"

namespace torchpulse::rules {

// diagnose() fills in the ids, and the ranks of all but `straggler`.
using Findings = std::vector<Finding>;

Findings input_bound(const RuleInput& input);
Findings worker_restart(const RuleInput& input);
Findings transfer_bound(const RuleInput& input);
Findings sync_bound(const RuleInput& input);
Findings full_precision(const RuleInput& input);
Findings padding_waste(const RuleInput& input);
Findings no_cache(const RuleInput& input);
Findings slow_kernels(const RuleInput& input);
Findings checkpoint_stall(const RuleInput& input);
Findings recompiles(const RuleInput& input);

Findings gc_pauses(const RuleInput& input);
Findings cache_flush(const RuleInput& input);
Findings debug_mode(const RuleInput& input);
Findings thread_contention(const RuleInput& input);
Findings slowing_down(const RuleInput& input);

Findings memory_growth(const RuleInput& input);
Findings worker_memory(const RuleInput& input);
Findings graph_kept(const RuleInput& input);
Findings fragmentation(const RuleInput& input);
Findings shape_churn(const RuleInput& input);
Findings memory_pressure(const RuleInput& input);
Findings out_of_memory(const RuleInput& input);

Findings gpu_unused(const RuleInput& input);
Findings cpu_fallback(const RuleInput& input);
Findings cuda_only_call(const RuleInput& input);

Findings throttled(const RuleInput& input);
Findings gpu_shared(const RuleInput& input);
Findings gpu_error(const RuleInput& input);
Findings loss_not_finite(const RuleInput& input);
Findings stalled(const RuleInput& input);
Findings requests_failing(const RuleInput& input);

Findings not_learning(const RuleInput& input);
Findings stale_gradients(const RuleInput& input);
Findings wrong_mode(const RuleInput& input);
Findings loss_diverging(const RuleInput& input);
Findings output_not_finite(const RuleInput& input);

// These come last, and leave out what the `known` findings explain. slow_line may take the place of one of those.
Findings slow_line(const RuleInput& input, Findings& known);
Findings launch_bound(const RuleInput& input, const Findings& known);

// Rewords or drops those whose advice is meant for training.
void fit_to_inference(const RuleInput& input, Findings& findings);

Findings straggler(std::span<const RuleInput> ranks);

}  // namespace torchpulse::rules
