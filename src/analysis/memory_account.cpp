#include "analysis/memory_account.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/location_json.h"
#include "base/units.h"
#include "knowledge/device_kind.h"
#include "knowledge/shortage.h"

namespace torchpulse {
namespace {

double bytes_or_zero(NoteCount count) { return static_cast<double>(count.value_or(0)); }

int64_t bytes_in(const MemoryAccountNote& note) {
  return note.weights_bytes.value_or(0) + note.gradients_bytes.value_or(0) + note.optimizer_bytes.value_or(0) +
         note.activations_bytes.value_or(0) + note.other_bytes.value_or(0);
}

// State that is made during a look counts as `other` in it, so the next look is the better one.
bool says_more(const MemoryAccountNote& later, const MemoryAccountNote& earlier) {
  const double least = later.optimizer_bytes > earlier.optimizer_bytes ? 0.9 : 1;
  return static_cast<double>(bytes_in(later)) > least * static_cast<double>(bytes_in(earlier));
}

bool ran_out(const Rank& rank) {
  const auto error = last_note<ExceptionNote>(rank);
  const Shortage shortage =
      error ? shortage_in(error->type.value_or("") + ": " + error->message.value_or("")) : Shortage::none;
  return shortage == (is_known_gpu(device_kind(rank.device.type)) ? Shortage::device : Shortage::host);
}

void add_holders(const Rank& rank, const MemoryAccountNote& note, MemoryAccount& account) {
  for (size_t i = note.position + 1; i < rank.notes.size(); ++i) {
    const auto holder = note_as<MemoryHolderNote>(rank.notes[i]);
    if (!holder) break;
    const std::string layer = holder->layer.value_or("");
    const size_t cut = std::min(layer.find('\n'), layer.size());
    if (holder->location) account.lines.push_back({holder->location, "", "", holder->bytes.value_or(0)});
    if (holder->layer) {
      account.layers.push_back(
          {{}, layer.substr(0, cut), layer.substr(std::min(cut + 1, layer.size())), holder->bytes.value_or(0)});
    }
  }
}

// A look misses a larger batch, a compiled graph's buffers, an evaluation, and the workspace inside an operator.
bool misses_activations(const Rank& rank) {
  const auto models = notes_of<ModelNote>(rank);
  const auto graphs = notes_of<UnusedGraphNote>(rank);
  return notes_of<ShapeNote>(rank).size() > 2 || last_note<CompileNote>(rank) ||
         std::any_of(models.begin(), models.end(), [](const ModelNote& it) { return it.compiled.is_true(); }) ||
         std::any_of(graphs.begin(), graphs.end(), [](const UnusedGraphNote& it) { return it.used.is_false(); });
}

void add_limit(const RunInfo& info, const Rank& rank, MemoryAccount& account) {
  const DeviceKind kind = device_kind(rank.device.type);
  if (kind == DeviceKind::unknown) return;
  account.limit_bytes = kind == DeviceKind::cpu ? info.host_memory_bytes : rank.device.memory_limit_bytes;
  account.limit_words = kind == DeviceKind::cpu   ? "that the machine or its container has"
                        : kind == DeviceKind::mps ? "that Metal recommends"
                                                  : "that the GPU has";
  const auto note = last_note<MemoryLimitNote>(rank);
  if (!note || !(note->bytes > 0) ||
      (kind == DeviceKind::cpu && account.limit_bytes && note->bytes > account.limit_bytes))
    return;
  account.limit_bytes = note->bytes;
  account.limit_words = note->cause == "fraction"    ? "that the process's memory fraction allows"
                        : note->cause == "watermark" ? "that MPS's high watermark allows"
                        : note->cause == "free"      ? "that the GPU has free for it"
                                                     : "that the limit on its address space allows";
}

NoteCount batch_of_call(const Rank& rank, const Summary& summary, const MemoryAccountNote& note) {
  for (const LoaderNote& loader : notes_of<LoaderNote>(rank)) {
    if ((loader.training.is_true() || rank.steps.empty()) && loader.batch_size > 1) return loader.batch_size;
  }
  // The first length of its input may be that of a sequence.
  if (std::ranges::any_of(notes_of<ModelNote>(rank), [](const ModelNote& it) { return it.has_time_first.is_true(); }))
    return std::nullopt;
  return note.batch_size ? note.batch_size : summary.batch_size;
}

// A teacher's call in a step of training has that step's batch. Without gradients, a sample takes less than half the
// room.
NoteCount evaluation_batch(const Rank& rank, const MemoryAccountNote& note, int64_t unseen) {
  constexpr int64_t kShareOfLook = 4;
  const auto plain = last_note<PlainCallsNote>(rank);
  if (!plain) return std::nullopt;
  if (note.failed_in == "forward")
    return plain->last_batch != note.batch_size || plain->is_last_usual() ? plain->last_batch : std::nullopt;
  if (note.failed_in || !(note.batch_size > 0) || kShareOfLook * unseen <= bytes_in(note)) return std::nullopt;
  const double times = bytes_or_zero(plain->largest_batch) / bytes_or_zero(note.batch_size);
  const bool explains = times > 1 && static_cast<double>(unseen) <= times * bytes_or_zero(note.batch_growing_bytes) / 2;
  return explains ? plain->largest_batch : std::nullopt;
}

// What a step needs: so much whatever the batch, and so much more at the present batch.
struct Need {
  double fixed = 0, growing = 0;
};

// A larger batch may move the peak from the update to the backward pass, so both moments count.
std::vector<Need> needs_by_look(const MemoryAccountNote& look, double unseen) {
  const double growing = bytes_or_zero(look.growing_bytes), batch = bytes_or_zero(look.batch_growing_bytes);
  return {{static_cast<double>(bytes_in(look)) - growing, growing},
          {bytes_or_zero(look.batch_peak_bytes) - batch, batch + unseen}};
}

// Gradients and the optimizer's state are still to come, and so is the rest of the forward pass.
std::vector<Need> needs_by_failure(const MemoryAccountNote& failure) {
  constexpr double kBackwardOverForward = 1.2;
  const double fixed = bytes_whatever_the_batch(failure);
  if (failure.failed_in == "update") return {{std::max(fixed, static_cast<double>(bytes_in(failure))), 0}};
  if (!(failure.forward_share > 0) && failure.failed_in != "backward" && failure.failed_in != "other") return {};
  const double activations = bytes_or_zero(failure.activations_bytes) / failure.forward_share.value_or(1);
  return {{fixed, kBackwardOverForward * activations + bytes_or_zero(failure.other_bytes)}};
}

std::optional<int64_t> batch_within(double limit, double usable, const std::vector<Need>& needs, NoteCount batch) {
  constexpr double kLargest = 1e12;
  std::optional<double> factor;
  for (const Need& need : needs) {
    if (need.growing > 0) factor = std::min(factor.value_or(kLargest), usable * (limit - need.fixed) / need.growing);
  }
  if (!factor || !(batch > 0)) return std::nullopt;
  const auto size = static_cast<int64_t>(std::clamp(*factor * static_cast<double>(*batch), 0.0, kLargest));
  int64_t unit = 1;
  while (size / unit >= 1000) unit *= 10;
  return size / unit * unit;
}

void add_batches(const Rank& rank, const Summary& summary, std::vector<Need> needs, bool has_fitted,
                 MemoryAccount& account) {
  if (!account.limit_bytes) return;
  // An allocator cannot use all of its blocks: on an H100 it held 7% to 32% more than the tensors. The CPU's margin is
  // a cautious guess at the holes in its heap.
  const double usable = device_kind(rank.device.type) == DeviceKind::cpu ? 0.6 : 0.82;
  auto limit = static_cast<double>(*account.limit_bytes);
  // On a CPU the interpreter, the libraries and the workers come out of the same memory.
  if (!summary.peak_allocated_bytes) {
    limit -= std::max(bytes_or_zero(summary.peak_process_bytes) - static_cast<double>(account.tensor_bytes()), 0.0) +
             bytes_or_zero(summary.peak_workers_bytes);
  }
  account.largest_batch = batch_within(limit, usable, needs, account.batch);
  if (has_fitted && account.largest_batch) account.largest_batch = std::max(account.largest_batch, account.batch);
  account.advised_batch = account.largest_batch;
  if (device_kind(rank.device.type) == DeviceKind::mps && rank.device.memory_limit_bytes < account.limit_bytes)
    account.advised_batch = batch_within(bytes_or_zero(rank.device.memory_limit_bytes), usable, needs, account.batch);
}

Json holders_json(const std::vector<MemoryHolder>& holders) {
  Json list = Json::array();
  for (const MemoryHolder& it : holders) {
    list.push_back(it.location ? Json{{"location", location_json(it.location)}, {"bytes", it.bytes}}
                               : Json{{"name", it.name}, {"class", it.type}, {"bytes", it.bytes}});
  }
  return list;
}

}  // namespace

std::array<std::optional<int64_t>, 6> MemoryAccount::parts() const {
  if (!note) return {};
  return {note->weights_bytes,     note->gradients_bytes, note->optimizer_bytes,
          note->activations_bytes, note->other_bytes,     cached_bytes};
}

int64_t MemoryAccount::tensor_bytes() const { return note ? bytes_in(*note) : 0; }

// On a CPU, `other` holds Python itself.
bool MemoryAccount::is_mostly_other() const {
  constexpr double kMost = 0.6, kTimesActivations = 4;
  if (!note || process_bytes) return false;
  // Otherwise it is the allocation that failed which is large.
  if (3 * note->other_bytes.value_or(0) < limit_bytes) return false;
  const double other = bytes_or_zero(note->other_bytes);
  return other > kMost * static_cast<double>(tensor_bytes()) &&
         other > kTimesActivations * bytes_or_zero(note->activations_bytes);
}

double bytes_whatever_the_batch(const MemoryAccountNote& note) {
  const auto copies = static_cast<double>(1 + std::min<int64_t>(note.state_per_weight.value_or(2), 8));
  return bytes_or_zero(note.weights_bytes) +
         std::max(copies * bytes_or_zero(note.trainable_bytes),
                  bytes_or_zero(note.gradients_bytes) + bytes_or_zero(note.optimizer_bytes));
}

MemoryAccount memory_account(const RunInfo& info, const Rank& rank, const Summary& summary) {
  constexpr double kLeastSeen = 0.25;
  MemoryAccount account;
  add_limit(info, rank, account);
  std::optional<MemoryAccountNote> look, failure;
  for (const MemoryAccountNote& note : notes_of<MemoryAccountNote>(rank)) {
    if (note.failed_in && ran_out(rank)) failure = note;
    if (!note.failed_in && (!look || says_more(note, *look))) look = note;
  }
  account.note = failure ? failure : look;
  if (!account.note) return account;
  account.batch = batch_of_call(rank, summary, *account.note);
  const int64_t unseen = std::max<int64_t>(summary.peak_allocated_bytes.value_or(0) - account.tensor_bytes(), 0);
  account.evaluation_batch = evaluation_batch(rank, *account.note, unseen);
  NoteCount& rest = misses_activations(rank) || account.evaluation_batch ? account.note->activations_bytes
                                                                         : account.note->other_bytes;
  rest = rest.value_or(0) + unseen;
  if (summary.peak_reserved_bytes)
    account.cached_bytes = std::max<int64_t>(*summary.peak_reserved_bytes - account.tensor_bytes(), 0);
  if (!summary.peak_allocated_bytes) account.process_bytes = summary.peak_process_bytes;
  if (failure) {
    account.is_guess = true;
    const std::vector<Need> needs =
        account.evaluation_batch || account.is_mostly_other() ? std::vector<Need>() : needs_by_failure(*failure);
    if (!needs.empty()) account.needed_bytes = static_cast<int64_t>(needs.front().fixed + needs.front().growing);
    add_batches(rank, summary, needs, false, account);
  } else {
    // The lines would explain little of a compiled graph's buffers.
    if (bytes_or_zero(look->activations_bytes) >= kLeastSeen * bytes_or_zero(account.note->activations_bytes) ||
        notes_of<ShapeNote>(rank).size() > 2)
      add_holders(rank, *look, account);
    // Where batches differ in size, the size of the one that made the peak is not known.
    const bool is_one_size = !(account.batch > 0) || summary.batch_size.value_or(0) % *account.batch == 0;
    if (is_one_size && !(account.process_bytes && misses_activations(rank)))
      add_batches(rank, summary, needs_by_look(*look, account.evaluation_batch ? 0 : static_cast<double>(unseen)), true,
                  account);
  }
  return account;
}

std::string parts_sentence(const MemoryAccount& account) {
  const char* others = account.process_bytes ? "other memory, with Python's own" : "other tensors";
  const std::array words = {"weights", "gradients", "optimizer state", "activations", others};
  std::vector<std::string> named;
  for (size_t i = 0; i < words.size(); ++i) {
    if (const auto bytes = account.parts()[i]; bytes > account.tensor_bytes() / 200)
      named.push_back(fmt::format("{} of {}", format_bytes(bytes), words[i]));
  }
  if (named.size() < 2) return named.empty() ? "" : named.front();
  return fmt::format("{} and {}", fmt::join(named.begin(), named.end() - 1, ", "), named.back());
}

void add_memory_json(const MemoryAccount& account, Json& memory) {
  Json at_peak;
  if (account.note) {
    for (size_t i = 0; i < MemoryAccount::kPartNames.size(); ++i)
      at_peak[std::string(MemoryAccount::kPartNames[i]) + "_bytes"] = account.parts()[i];
    at_peak["trainable_parameters"] = account.note->trainable_parameters;
    at_peak["frozen_parameters"] = account.note->frozen_parameters;
    at_peak["lines"] = holders_json(account.lines);
    at_peak["layers"] = holders_json(account.layers);
  }
  memory["at_peak"] = at_peak;
  memory["limit_bytes"] = account.limit_bytes;
  memory["batch"] = account.batch;
  memory["largest_batch"] = account.largest_batch;
  memory["advised_batch"] = account.advised_batch;
}

}  // namespace torchpulse
