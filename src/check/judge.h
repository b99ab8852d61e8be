// From traces to problems.
#pragma once

#include "check/kernel_table.h"
#include "check/trace.h"
#include "knowledge/release.h"

namespace torchpulse::check {

// Whether the script asked for CUDA and then kept work on the CPU, so that a second pass, in which the answer is yes,
// is worth its time.
bool may_choose_cuda_or_cpu(const Trace& trace);

// `with_cuda` is that second pass, or null.
CheckResult judge_for_mps(const Trace& trace, const Trace* with_cuda, const KernelTable& kernels);

// Throws Error if there was no GPU or no model to compare.
CheckResult judge_layers(const Trace& trace);

// The parts of judge_for_mps, for one fact each.
struct Installation {
  const KernelTable& kernels;
  Release release;
  bool fallback = false;  // PYTORCH_ENABLE_MPS_FALLBACK was on when PyTorch loaded
};
std::optional<Problem> judge_operator(const Json& fact, const Installation& installation);
std::optional<Problem> judge_cuda_call(const Json& fact);
std::optional<Problem> judge_habit(const Json& fact, Release release);
std::optional<Problem> judge_workers(const Json& fact);
// For all facts of their kind.
std::optional<Problem> judge_shapes(const Trace& trace, int steps, Release release);

}  // namespace torchpulse::check
