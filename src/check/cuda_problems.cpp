#include <fmt/format.h>

#include "check/judge.h"
#include "knowledge/features.h"
#include "launch/reply.h"

namespace torchpulse::check {
namespace {

struct CudaHabit {
  const char* part_of_call;
  const char* if_silent;
  const char* advice;
  std::optional<Feature> needs;  // its first release on MPS stands for the {} in `advice`
};

// The first that matches counts.
constexpr CudaHabit kCudaHabits[] = {
    {"autocast", "leaves everything in float32", "Use torch.autocast(device.type), which MPS has from PyTorch {}.",
     Feature::autocast},
    {"GradScaler", "switches itself off", "Use torch.amp.GradScaler(device.type), which MPS has from PyTorch {}.",
     Feature::grad_scaler},
    {"empty_cache", "does nothing", "On a Mac, call torch.mps.empty_cache()."},
    {"mem", "reports no memory at all", "Use torchpulse.memory(), or torch.mps.current_allocated_memory() on a Mac."},
    {"synchronize", "", "Use torch.accelerator.synchronize() (PyTorch {}), or torch.mps.synchronize() on a Mac.",
     Feature::accelerator_api},
    {"Event", "", "On a Mac, call torch.mps.synchronize() and read time.perf_counter()."},
    {"nccl", "", "A Mac has one GPU and no NCCL: train in one process there."},
    {"accelerator=", "", "Use accelerator=\"auto\" or \"gpu\"."},
    {"torch.load", "", "Pass map_location=device."},
    {"", "does nothing", "Call it only if torch.cuda.is_available()."},
};

std::string advice_for(const CudaHabit& habit) {
  if (!habit.needs) return habit.advice;
  return fmt::format(fmt::runtime(habit.advice), first_torch_with(*habit.needs, DeviceKind::mps)->text());
}

}  // namespace

std::optional<Problem> judge_cuda_call(const Json& fact) {
  const std::string call = text_at(fact, "call"), effect = text_at(fact, "effect");
  if (effect != "places" && effect != "raises" && effect != "silent") return std::nullopt;
  const CudaHabit* habit = kCudaHabits;
  while (call.find(habit->part_of_call) == call.npos) ++habit;
  const bool is_plain_move = effect == "places" && *habit->part_of_call == '\0';
  return Problem{
      .id = "cuda-only-call",
      .fails = effect != "silent",
      .op = call,
      .location = location_of(fact),
      .detail =
          fmt::format("{} {} on a Mac, which has no CUDA.", call, effect == "silent" ? habit->if_silent : "fails"),
      .advice = is_plain_move ? "Choose the device once, as with device = torchpulse.device(), and use it here."
                              : advice_for(*habit)};
}

}  // namespace torchpulse::check
