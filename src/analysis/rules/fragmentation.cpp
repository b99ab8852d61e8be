#include <fmt/format.h>

#include <cstdlib>

#include "analysis/rules/memory_causes.h"
#include "analysis/rules/rules.h"
#include "base/units.h"

namespace torchpulse::rules {
namespace {

// What the allocator holds beyond the most that tensors ever took.
std::optional<double> spare_bytes(const RuleInput& input) {
  const auto& reserved = input.summary.peak_reserved_bytes;
  // Older releases have no peak counter on MPS, so a look may have seen more than the samples.
  const int64_t tensors = std::max(input.summary.peak_allocated_bytes.value_or(0), input.memory.tensor_bytes());
  const bool knows_peak = input.on_cuda() || input.memory.note;
  return reserved && knows_peak ? std::optional(static_cast<double>(*reserved - tensors)) : std::nullopt;
}

// A Mac suffers from what Metal recommends on.
double room_for_cache(const RuleInput& input) {
  const auto limit = input.memory.limit_bytes, device = input.rank.device.memory_limit_bytes;
  return static_cast<double>(limit && device ? std::min(*limit, *device) : limit.value_or(device.value_or(0)));
}

// As in "1.50 GiB", before `words` in PyTorch's message or after them.
std::optional<double> size_beside(const std::string& message, std::string_view words, bool is_before) {
  const size_t at = message.find(words);
  if (at == std::string::npos || (is_before && at < 8)) return std::nullopt;
  const size_t start = is_before ? message.rfind(' ', message.rfind(' ', at - 1) - 1) + 1 : at + words.size();
  char* unit = nullptr;
  const double number = std::strtod(message.c_str() + start, &unit);
  const std::string_view rest = unit;
  return number * static_cast<double>(rest.starts_with(" GiB")   ? kGiB
                                      : rest.starts_with(" MiB") ? kMiB
                                      : rest.starts_with(" KiB") ? kKiB
                                                                 : 1);
}

bool expands_segments(const RuleInput& input) {
  const auto limit = last_note<MemoryLimitNote>(input.rank);
  return limit && limit->expands.is_true();
}

}  // namespace

// CUDA's allocator has given back every whole block before it fails, so what it still has spare is in pieces.
bool fragments_filled_memory(const RuleInput& input) {
  constexpr double kLeastShare = 0.2;
  const auto error = last_note<ExceptionNote>(input.rank);
  if (!error || !error->message || !input.on_cuda() || expands_segments(input)) return false;
  const auto spare = size_beside(*error->message, " is reserved by PyTorch but unallocated", true);
  const auto asked = size_beside(*error->message, "ried to allocate ", false);
  return spare && asked && *spare > *asked && *spare >= kLeastShare * room_for_cache(input);
}

std::string fragmentation_advice(const RuleInput& input) {
  return input.on_mps()
             ? "Pad batches to a few fixed sizes, or call torch.mps.empty_cache() now and then. "
               "PYTORCH_MPS_LOW_WATERMARK_RATIO=0.8 makes PyTorch give its cache back sooner."
             : "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True in the environment, or pad batches to a "
               "few fixed sizes.";
}

Findings fragmentation(const RuleInput& input) {
  constexpr double kNearlyFull = 0.8, kLeastSpare = 0.4;
  const auto spare = spare_bytes(input);
  if (!input.on_gpu() || !spare || expands_segments(input) || room_for_cache(input) <= 0) return {};
  const auto reserved = static_cast<double>(input.summary.peak_reserved_bytes.value_or(0));
  // cuDNN's search leaves large blocks behind, which the allocator gives back whole.
  const bool sizes_change = notes_of<ShapeNote>(input.rank).size() > 4 || last_note<NewShapesNote>(input.rank);
  const bool is_crowded =
      sizes_change && reserved >= kNearlyFull * room_for_cache(input) && *spare >= kLeastSpare * reserved;
  if (!is_crowded && !fragments_filled_memory(input)) return {};
  const auto shapes = last_note<NewShapesNote>(input.rank);
  return {{.severity = Severity::warning,
           .location = shapes ? shapes->location : location_of(input.slowest_site(Phase::forward)),
           .evidence = fmt::format(
               "The allocator has reserved {}, of {}, though tensors never took more than {}. Their "
               "sizes change, so the blocks that it keeps do not fit the next ones.",
               format_bytes(reserved), format_bytes(room_for_cache(input)), format_bytes(reserved - *spare)),
           .advice = fragmentation_advice(input),
           .weight = 0.91}};
}

}  // namespace torchpulse::rules
