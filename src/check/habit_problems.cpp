// Calls that MPS refuses above the level of its kernels, as python/torchpulse/_check/habits.py names them.
#include <fmt/format.h>

#include "check/judge.h"
#include "launch/reply.h"

namespace torchpulse::check {
namespace {

struct Habit {
  std::string_view name;
  Release since;
  std::optional<Release> lifted;
  const char* message;  // as in KernelLimit
  bool fails;
  const char* op;
  const char* detail;
  const char* advice;
};

constexpr const char* kEndDropout =
    "Call .eval() on a model that is frozen or only predicts, or set its attention dropout to 0. With checkpointing, "
    "pass use_reentrant=False.";

// Attention goes to MPS's own kernel, which has no dropout, when none of its inputs needs a gradient. Up to 2.11 a
// dropout rate kept it from there. In 2.16 it does so again, though the build still holds the kernel's message.
constexpr Habit kHabits[] = {
    {"attention_dropout", Release{2, 12}, Release{2, 13}, "", false, "scaled_dot_product_attention",
     "This attention asks for dropout while its inputs need no gradient, and MPS silently leaves the dropout out.",
     kEndDropout},
    {"attention_dropout", Release{2, 13}, Release{2, 16}, "for MPS does not support dropout.", true,
     "scaled_dot_product_attention",
     "This attention asks for dropout while its inputs need no gradient, which MPS rejects.", kEndDropout},
    {"attention_dropout", Release{2, 16}, std::nullopt, "it does not support dropout", false,
     "scaled_dot_product_attention",
     "This attention asks for dropout while its inputs need no gradient. That fails on MPS under PyTorch 2.13 to 2.15; "
     "this release runs it without its fast kernel.",
     kEndDropout},
    {"lstm_projections", Release{2, 1}, std::nullopt, "LSTM with projections is not currently supported with MPS.",
     true, "lstm", "MPS rejects an LSTM with proj_size.",
     "Leave proj_size out and add an nn.Linear after the LSTM, or keep this layer on the CPU."},
    {"type_string", Release{2, 1}, std::nullopt, "invalid type: '", true, "Tensor.type",
     ".type() is given the name of a type on MPS, such as \"torch.mps.FloatTensor\", which PyTorch cannot read back.",
     "Replace a.type(b.type()) with a.to(b), which takes b's device and dtype."},
    {"share_memory", Release{2, 1}, std::nullopt, "_share_filename_: only available on CPU", true, "share_memory_",
     "A tensor on MPS cannot be shared with other processes.", "Keep what processes share on the CPU."},
    {"accelerator_memory", Release{2, 9}, Release{2, 13}, " is not a DeviceAllocator.", true, "torch.accelerator",
     "The memory functions of torch.accelerator raise an error on MPS.",
     "Use torchpulse.memory(), or the functions of torch.mps."},
};

}  // namespace

std::optional<Problem> judge_habit(const Json& fact, Release release) {
  for (const Habit& habit : kHabits) {
    if (habit.name != text_at(fact, "habit") || release < habit.since) continue;
    if (habit.lifted && release >= *habit.lifted) continue;
    const std::string lifted = habit.fails && habit.lifted ? habit.lifted->text() : "";
    return Problem{.id = "unsupported-arguments",
                   .fails = habit.fails,
                   .op = habit.op,
                   .location = location_of(fact),
                   .detail = habit.detail,
                   .advice = habit.advice + (lifted.empty() ? "" : fmt::format(" Or upgrade to PyTorch {}.", lifted)),
                   .arrives_in = lifted};
  }
  return std::nullopt;
}

}  // namespace torchpulse::check
