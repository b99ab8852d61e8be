#include <fmt/format.h>

#include "base/words.h"
#include "check/judge.h"
#include "check/kernel_history.h"
#include "check/kernel_limits.h"
#include "launch/reply.h"

namespace torchpulse::check {
namespace {

constexpr std::string_view kAten = "aten::";

std::string subject(const Json& fact, const std::string& op) {
  return fact.value("backward", false) ? fmt::format("The backward pass needs {}, which", op) : op;
}

Problem missing_kernel_problem(const Json& fact, const std::string& overload, const Installation& installation) {
  const std::string op = std::string(kAten) + overload;
  const bool falls_back =
      installation.fallback || always_falls_back(overload, text_at(fact, "call"), installation.release);
  const auto arrival = kernel_arrival(overload, installation.release);
  std::string advice = arrival ? fmt::format("PyTorch {} brings the kernel: upgrade. Or ", arrival->text())
                               : fmt::format("No PyTorch up to {} has the kernel. Either ",
                                             std::max(kNewestKnownTorch, installation.release).text());
  advice += falls_back ? "call it rarely, or use another operator."
                       : "move its inputs with .cpu() and the result back, or set PYTORCH_ENABLE_MPS_FALLBACK=1 before "
                         "torch is imported.";
  return {.id = "missing-kernel",
          .fails = !falls_back,
          .op = op,
          .location = location_of(fact),
          .detail = fmt::format("{} has no kernel for MPS{}", subject(fact, op),
                                falls_back ? ", so it waits for the GPU and runs on the CPU." : "."),
          .advice = advice,
          .arrives_in = arrival ? arrival->text() : ""};
}

Problem rejected_arguments_problem(const Json& fact, const KernelLimit& limit) {
  const std::string op = text_at(fact, "op");
  const std::string lifted = limit.lifted ? limit.lifted->text() : "";
  // A limit on a type or a layout holds for whichever operator brings it to the GPU.
  const std::string detail = limit.stems.empty()
                                 ? fmt::format("A tensor reaches the GPU here, and MPS rejects {}.", limit.what)
                                 : fmt::format("{} rejects {} on MPS.", subject(fact, op), limit.what);
  return {.id = "unsupported-arguments",
          .fails = true,
          .op = op,
          .location = location_of(fact),
          .detail = detail,
          .advice = limit.remedy + (lifted.empty() ? "" : fmt::format(" Or upgrade to PyTorch {}.", lifted)),
          .arrives_in = lifted};
}

// No table covers other packages' operators.
std::optional<Problem> judge_foreign_operator(const Json& fact) {
  const std::string op = text_at(fact, "op");
  const std::string_view name = std::string_view(op).substr(op.rfind(':') + 1);
  const bool known_to_run = op.starts_with("torchvision::") && (name == "nms" || name.find("roi_align") != name.npos ||
                                                                name.find("roi_pool") != name.npos);
  if (known_to_run || fact.value("portable", false) || has_word("prim prims profiler", op.substr(0, op.find(':')))) {
    return std::nullopt;
  }
  return Problem{.id = "missing-kernel",
                 .op = op,
                 .location = location_of(fact),
                 .detail = subject(fact, op) + " is not in PyTorch's table of kernels, and may have none for MPS.",
                 .advice = "See its package's documentation. If it has none, move its inputs with .cpu()."};
}

}  // namespace

std::optional<Problem> judge_operator(const Json& fact, const Installation& installation) {
  const std::string op = text_at(fact, "op");
  if (!op.starts_with(kAten)) return judge_foreign_operator(fact);
  const std::string overload = op.substr(kAten.size());
  if (runs_regardless(overload, installation.release)) return std::nullopt;
  for (const std::string& candidate : {overload, operator_behind(overload)}) {
    if (const auto missing = installation.kernels.missing_kernel(candidate)) {
      return missing_kernel_problem(fact, *missing, installation);
    }
  }
  const KernelLimit* limit = broken_limit(overload, fact.value("arguments", Json::object()), installation.release);
  return limit ? std::optional(rejected_arguments_problem(fact, *limit)) : std::nullopt;
}

}  // namespace torchpulse::check
