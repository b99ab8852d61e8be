#include "check/check.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/secrets.h"
#include "check/judge.h"
#include "launch/reply.h"

namespace torchpulse::check {
namespace {

constexpr const char* kMacPlugin = "torchpulse._check.plugin";

Json problem_json(const Problem& problem) {
  const auto& at = problem.location;
  return {{"id", problem.id},
          {"severity", problem.fails ? "error" : "warning"},
          {"op", text_or_null(problem.op)},
          {"location", at ? Json{{"file", at->file}, {"line", at->line}} : Json()},
          {"detail", problem.detail},
          {"advice", problem.advice},
          {"arrives_in", text_or_null(problem.arrives_in)}};
}

// Details and notes quote the script's errors, whose tracebacks may show a quoted value to be a secret.
CheckResult with_secrets_hidden(CheckResult result, const Trace& trace) {
  std::string frames;
  for (const Json* error : trace.all("error")) frames += text_at(*error, "frames");
  for (Problem& problem : result.problems) {
    problem.detail = text_without_secrets(problem.detail, frames);
    if (problem.location) problem.location->text = code_without_secrets(problem.location->text);
  }
  for (std::string& note : result.notes) note = text_without_secrets(note, frames);
  return result;
}

// If the script fails after an epoch was cut short, a pass with whole epochs shows whether the cut was the cause.
Trace trace_as_on_a_mac(const CheckOptions& options, std::map<std::string, std::string> environment) {
  Trace cut = trace_script(options, kMacPlugin, environment);
  if (!cut.failed_after_cut()) return cut;
  environment["TORCHPULSE_CHECK_WHOLE_EPOCHS"] = std::to_string(cut.all("cut").size());
  Trace whole = trace_script(options, kMacPlugin, environment);
  if (whole.timed_out || whole.first("gave_up")) return cut;
  return whole;
}

}  // namespace

bool CheckResult::has_failure() const {
  return std::any_of(problems.begin(), problems.end(), [](const Problem& problem) { return problem.fails; });
}

void CheckResult::add(const Problem& problem) {
  const auto same = std::find_if(problems.begin(), problems.end(), [&](const Problem& known) {
    return known.id == problem.id && known.op == problem.op && line_key(known.location) == line_key(problem.location);
  });
  if (same == problems.end()) {
    problems.push_back(problem);
  } else if (problem.fails && !same->fails) {
    *same = problem;
  }
}

void CheckResult::add_any(const std::optional<Problem>& problem) {
  if (problem) add(*problem);
}

CheckResult check_for_mps(const CheckOptions& options) {
  std::map<std::string, std::string> environment = {
      {"CUDA_VISIBLE_DEVICES", ""},  // so that libraries choose as they would on a Mac
      {"USE_HUB_KERNELS", "NO"},     // Transformers would download kernels for a GPU that is not there
  };
  const Trace trace = trace_as_on_a_mac(options, environment);
  const KernelTable kernels = KernelTable::of_installation(text_at(*trace.first("torch"), "torchgen"));
  if (!may_choose_cuda_or_cpu(trace)) return with_secrets_hidden(judge_for_mps(trace, nullptr, kernels), trace);
  environment["TORCHPULSE_CHECK_ASSUME_CUDA"] = "1";
  const Trace with_cuda = trace_as_on_a_mac(options, environment);
  return with_secrets_hidden(judge_for_mps(trace, &with_cuda, kernels), with_cuda);
}

CheckResult check_against_cpu(const CheckOptions& options) {
  const Trace trace = trace_script(options, "torchpulse._check.against_cpu", {});
  return with_secrets_hidden(judge_layers(trace), trace);
}

Json check_json(const CheckResult& result) {
  Json problems = Json::array();
  for (const Problem& problem : result.problems) problems.push_back(problem_json(problem));
  return {{"schema", 1},
          {"ready", result.ready()},
          {"complete", result.complete},
          {"torch_version", result.torch_version},
          {"device", result.device},
          {"steps", result.steps},
          {result.against_cpu ? "layers" : "operators", result.examined},
          {"problems", problems},
          {"notes", result.notes}};
}

}  // namespace torchpulse::check
