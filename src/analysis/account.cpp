#include "analysis/account.h"

#include <algorithm>
#include <tuple>

#include "analysis/gpu_account.h"
#include "analysis/rules/host_time.h"
#include "base/words.h"

namespace torchpulse {
namespace {

using EntryKind = AccountEntry::Kind;
using Entries = std::vector<AccountEntry>;

constexpr double kLeastEntryShare = 0.005;

double total_share(const Entries& entries) {
  double total = 0;
  for (const AccountEntry& entry : entries) total += entry.share;
  return total;
}

void shrink_to(Entries& entries, double share) {
  const double total = total_share(entries);
  if (total <= share) return;
  for (AccountEntry& entry : entries) entry.share *= std::max(share, 0.0) / total;
}

// Whether the finding says that the work itself could be done faster, and not that something holds it up.
bool is_within_work(const rules::RuleInput& input, const Finding& finding) {
  if (has_word("full-precision slow-kernels padding-waste no-cache throttled", finding.id)) return true;
  return input.on_cpu() && has_word("thread-contention debug-mode slowing-down recompiles", finding.id);
}

Entries losses_of(const std::vector<Finding>& findings) {
  Entries losses;
  double left = 1;
  for (const Finding& finding : findings) {
    const double share = std::min(rules::lost_share_of(finding), left);
    if (share < kLeastEntryShare) continue;
    left -= share;
    losses.push_back({EntryKind::lost, finding.id, share, finding.location, finding.expected_speedup});
  }
  return losses;
}

// Nothing shows how much evaluation a run needs, but if it takes most of the time, that is worth a look.
bool mostly_evaluates(const rules::RuleInput& input) {
  return input.step.phase[Phase::evaluation] > input.step.time / 2;
}

// What a gradient flows through, such as a loss, takes about as long again in the backward pass. A script without a
// Module does all of its work in this way. Other work, such as clipping, is needed only while it is slight.
double needed_outside_model(const rules::RuleInput& input, const rules::HostTime& host) {
  constexpr double kSlightShare = 0.1;
  double beside = 0;
  for (const rules::HostLine& line : host.lines()) {
    if (line.is_beside_training && line.work == rules::HostWork::operators) beside += line.time;
  }
  const double outside = host.in_operators(Phase::other) - std::max(beside - kSlightShare * input.step.time, 0.0);
  const double backward = input.step.phase[Phase::backward];
  const bool has_model_pass = input.step.phase[Phase::forward] > 0 || backward > 0;
  return has_model_pass ? std::min(outside, std::max(2 * backward, input.step.phase[Phase::forward] / 2)) : outside;
}

Entries necessary_work(const rules::RuleInput& input, const rules::HostTime& host) {
  const rules::MeanStep& step = input.step;
  if (!input.on_cpu()) {
    if (!step.gpu) return {};
    return {{EntryKind::necessary, "the GPU's work", *step.gpu / step.time}};
  }
  double model = 0;
  for (const Phase phase : rules::kPassesAndUpdate) model += host.in_operators(phase);
  const double evaluation = host.in_operators(Phase::evaluation);
  return {{EntryKind::necessary, input.trains() ? "the model's passes and its update" : "the model", model / step.time},
          {EntryKind::necessary, "other operations on tensors", needed_outside_model(input, host) / step.time},
          {EntryKind::necessary, "evaluation", mostly_evaluates(input) ? 0 : evaluation / step.time}};
}

// What the host was doing in the time that is left, as far as that is known.
Entries leftovers(const rules::RuleInput& input, const rules::HostTime& host, const std::vector<Finding>& findings) {
  const rules::MeanStep& step = input.step;
  Entries entries;
  const auto add_phase = [&](Phase phase, const char* name, std::initializer_list<std::string_view> explained_by) {
    const auto is_found = [&findings](std::string_view id) { return rules::find_finding(findings, id) != nullptr; };
    if (std::any_of(explained_by.begin(), explained_by.end(), is_found)) return;
    entries.push_back(
        {EntryKind::unexplained, name, step.phase[phase] / step.time, rules::location_of(input.slowest_site(phase))});
  };
  if (!input.on_cpu() && !step.gpu) return {{EntryKind::unexplained, "the GPU's work was not measured", 1}};
  add_phase(Phase::data, "waiting for batches", {"input-bound", "worker-restart"});
  add_phase(Phase::checkpoint, "saving", {"checkpoint-stall"});
  if (!input.on_cpu()) return entries;
  add_phase(Phase::communication, "waiting for other ranks", {"straggler"});
  if (mostly_evaluates(input)) add_phase(Phase::evaluation, "evaluation", {"input-bound", "worker-restart"});

  if (!rules::find_finding(findings, "slow-line")) {
    const double outside = host.in_operators(Phase::other) - needed_outside_model(input, host);
    entries.push_back({EntryKind::unexplained, "native code outside the model", outside / step.time,
                       rules::location_of(input.slowest_site(Phase::other))});
  }

  AccountEntry code{EntryKind::unexplained, "Python and other libraries"};
  for (const rules::HostLine& line : host.lines()) {
    const auto names_it = [&line](const Finding& finding) {
      return rules::is_same_line(finding.location, line.location());
    };
    const bool is_listed = line.phase() == Phase::data || line.phase() == Phase::checkpoint;
    if (line.work == rules::HostWork::operators || is_listed || std::any_of(findings.begin(), findings.end(), names_it))
      continue;
    if (!code.location && !line.location().file.empty()) code.location = line.location();
    code.share += line.time / step.time;
  }
  entries.push_back(code);
  return entries;
}

std::string limits_of(const rules::RuleInput& input) {
  if (input.on_cpu()) return "Not checked: whether the model's own operators could be faster.";
  if (!input.step.gpu) return "";
  if (input.summary.doubts_buffers)
    return "Metal's command buffers showed far less work than the driver counted, so the GPU's time is the driver's.";
  if (input.summary.gpu_source != "sensors" && !placed_work(input.rank).empty()) return "";
  return "Not checked: how near the GPU's kernels come to its peak.";
}

}  // namespace

double Account::share(AccountEntry::Kind kind) const {
  double total = 0;
  for (const AccountEntry& entry : entries) total += entry.kind == kind ? entry.share : 0;
  return total;
}

Account account_of(const Run& run, const Summary& summary, const std::vector<Finding>& findings) {
  const rules::RuleInput input(run, run.main(), summary);
  if (input.step.count == 0 || input.step.time <= 0) return {};
  std::vector<Finding> outside_work;
  double within_work = 0;
  for (const Finding& finding : findings) {
    if (!is_within_work(input, finding)) outside_work.push_back(finding);
    if (is_within_work(input, finding)) within_work += rules::lost_share_of(finding);
  }
  const rules::HostTime host(input, outside_work);

  const Entries lost = losses_of(findings);
  Entries necessary = necessary_work(input, host);
  shrink_to(necessary, std::min(total_share(necessary) - within_work, 1 - total_share(lost)));
  std::erase_if(necessary, [](const AccountEntry& entry) { return entry.share < kLeastEntryShare; });
  const double left = std::max(1 - total_share(lost) - total_share(necessary), 0.0);
  Entries unexplained = leftovers(input, host, findings);
  shrink_to(unexplained, left);
  std::erase_if(unexplained, [](const AccountEntry& entry) { return entry.share < kLeastEntryShare; });
  if (const double rest = left - total_share(unexplained); rest > 1e-9)
    unexplained.push_back({EntryKind::unexplained, input.on_cpu() ? "the rest" : "the GPU is idle", rest});

  Account account{.entries = std::move(necessary), .limits = limits_of(input)};
  account.entries.insert(account.entries.end(), lost.begin(), lost.end());
  account.entries.insert(account.entries.end(), unexplained.begin(), unexplained.end());
  std::stable_sort(account.entries.begin(), account.entries.end(), [](const AccountEntry& a, const AccountEntry& b) {
    return std::tie(a.kind, b.share) < std::tie(b.kind, a.share);
  });
  return account;
}

}  // namespace torchpulse
