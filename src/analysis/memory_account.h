// What fills the memory at its peak, how much more there is room for, and the batch that would fit.
#pragma once

#include "analysis/summary.h"
#include "base/json_fwd.h"
#include "store/notes.h"

namespace torchpulse {

struct MemoryHolder {
  std::optional<Location> location;
  std::string name, type;  // a layer's path and class
  int64_t bytes = 0;
};

struct MemoryAccount {
  static constexpr std::array<std::string_view, 6> kPartNames = {"weights",     "gradients", "optimizer",
                                                                 "activations", "other",     "cached"};

  // Absent if no close look was taken and memory did not run out. On a GPU its parts are of the run's peak.
  std::optional<MemoryAccountNote> note;
  std::optional<int64_t> cached_bytes;
  // Only on a CPU, whose tensors nothing counts between close looks. The parts are then those of a traced step.
  std::optional<int64_t> process_bytes;
  std::vector<MemoryHolder> lines, layers;  // the largest first

  std::optional<int64_t> limit_bytes;
  std::string limit_words;       // "that set_per_process_memory_fraction() allows", to follow the size
  std::optional<int64_t> batch;  // of one call of the model
  // A Mac swaps long before it reaches its limit, so there `advised_batch` is the smaller. 0 if none would fit.
  std::optional<int64_t> largest_batch, advised_batch;
  bool is_guess = false;  // those two, since no step ended
  // Set if calls without gradients, and not training's, made the peak or the shortage.
  std::optional<int64_t> evaluation_batch;
  std::optional<int64_t> needed_bytes;  // if memory ran out: a guess at what a whole step would take

  // In the order of kPartNames.
  std::array<std::optional<int64_t>, 6> parts() const;
  // All but the cache.
  int64_t tensor_bytes() const;
  // Whether tensors that are neither the model's nor its activations take most of the room.
  bool is_mostly_other() const;
};

// The weights, their gradients and the optimizer's state, which is taken for Adam's if it is not known.
double bytes_whatever_the_batch(const MemoryAccountNote& note);

// `summary` has the peaks of the whole rank.
MemoryAccount memory_account(const RunInfo& info, const Rank& rank, const Summary& summary);

// "1.20 GiB of weights, 4.50 GiB of activations and 80.0 MiB of other tensors"
std::string parts_sentence(const MemoryAccount& account);

// Adds its keys to the `memory` of `report --json`.
void add_memory_json(const MemoryAccount& account, Json& memory);

}  // namespace torchpulse
