#include <fmt/format.h>

#include "check/judge.h"
#include "launch/reply.h"

namespace torchpulse::check {
namespace {

struct WorkerFault {
  std::string_view name;
  const char* id;
  const char* detail;
  const char* advice;
};

constexpr const char* kKeepDataOnCpu =
    "Keep the data on the CPU, and move each batch in the training loop. Or use num_workers=0.";

constexpr WorkerFault kWorkerFaults[] = {
    {"unguarded", "unguarded-workers",
     "On a Mac each worker that this line starts runs the script again, and fails when it gets here.",
     "Put the training under if __name__ == \"__main__\":, or use no workers."},
    {"local", "missing-in-workers",
     "A Mac sends the {part} to each worker by pickle, and {culprit} cannot be pickled, as it has no global name.",
     "Define it with def or class at the top level of a file; functools.partial can give it arguments. Or use no "
     "workers."},
    {"pickle", "missing-in-workers",
     "A Mac sends the {part} to each worker by pickle, and it holds {culprit}, which cannot be pickled.",
     "Open or create that in the worker, at its first use, or leave it out in __getstate__. Or use no workers."},
    {"guarded_definition", "missing-in-workers",
     "The {part} needs {culprit}, which is defined under if __name__ == \"__main__\":. A Mac's workers skip that "
     "block, and cannot find it.",
     "Move the definition above the block."},
    {"guarded_variable", "missing-in-workers",
     "A DataLoader's worker reads {culprit} here, which is set only under if __name__ == \"__main__\":. A Mac's "
     "workers skip that block, and fail with a NameError.",
     "Pass the value to the dataset or the function that needs it, or set it above the block."},
    {"gpu_data", "gpu-in-workers", "The {part} holds a tensor on the GPU, and MPS tensors cannot be sent to workers.",
     kKeepDataOnCpu},
    {"gpu_batch", "gpu-in-workers",
     "This DataLoader's workers return tensors on the GPU, and MPS tensors cannot be sent between processes.",
     kKeepDataOnCpu},
};

}  // namespace

std::optional<Problem> judge_workers(const Json& fact) {
  for (const WorkerFault& fault : kWorkerFaults) {
    if (fault.name != text_at(fact, "fault")) continue;
    const bool may_differ = fact.value("asks_platform", false);
    const std::string part = fmt::format("{}'s {}", text_at(fact, "owner"), text_at(fact, "part"));
    std::string detail =
        fmt::format(fmt::runtime(fault.detail), fmt::arg("part", part), fmt::arg("culprit", text_at(fact, "culprit")));
    if (may_differ) detail += " The script tests its platform, so it may start no workers on a Mac.";
    return Problem{.id = fault.id,
                   .fails = !may_differ,
                   .op = fault.name.starts_with("gpu") ? "" : text_at(fact, "part"),
                   .location = location_of(fact),
                   .detail = detail,
                   .advice = fault.advice};
  }
  return std::nullopt;
}

}  // namespace torchpulse::check
