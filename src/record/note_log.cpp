#include "record/note_log.h"

#include <algorithm>
#include <utility>

namespace torchpulse {

std::optional<int64_t> NoteLog::add(Note note) {
  constexpr size_t kMaxKinds = 64;
  constexpr int kMaxOfKind = 500;
  const auto model = note_as<ModelNote>(note);
  const auto loader = note_as<LoaderNote>(note);
  int64_t key = std::ssize(notes_);
  if (model && model->id && model_keys_.contains(*model->id)) key = model_keys_[*model->id];
  if (loader && loader->id && loaders_.contains(*loader->id)) key = loaders_[*loader->id].key;
  if (note.kind == PlanNote::kKind && plan_key_) key = *plan_key_;
  if (key == std::ssize(notes_)) {
    if (counts_.size() >= kMaxKinds && !counts_.contains(note.kind)) return std::nullopt;
    int& count = counts_[note.kind];
    if (count == kMaxOfKind) return std::nullopt;
    ++count;
    notes_.emplace_back();
  }
  if (model && model->id) model_keys_[*model->id] = key;
  if (loader && loader->id) loaders_[*loader->id].key = key;
  if (note.kind == StallNote::kKind) open_stall_ = key;
  if (note.kind == PlanNote::kKind) plan_key_ = key;
  notes_[static_cast<size_t>(key)] = std::move(note);
  changed_.insert(key);
  return key;
}

void NoteLog::set_step(int64_t key, int64_t step) {
  Note& note = notes_[static_cast<size_t>(key)];
  if (note.step == step) return;
  note.step = step;
  changed_.insert(key);
}

void NoteLog::close_stall(int64_t time_ns, bool raised) {
  const int64_t key = std::exchange(open_stall_, std::nullopt).value_or(0);
  Note& note = notes_[static_cast<size_t>(key)];
  StallNote stall = note_as<StallNote>(note).value_or(StallNote());
  stall.further_ns = std::max<int64_t>(time_ns - note.time_ns, 0);
  stall.raised = raised;
  note = stored_note(stall);
  changed_.insert(key);
}

std::optional<PlanNote> NoteLog::plan() const {
  return plan_key_ ? note_as<PlanNote>(notes_[static_cast<size_t>(*plan_key_)]) : std::nullopt;
}

void NoteLog::add_restart_time(Loader& loader, int64_t duration_ns) {
  constexpr int64_t kMost = int64_t{1} << 56;
  loader.restart_ns = std::min(loader.restart_ns + std::clamp<int64_t>(duration_ns, 0, kMost), kMost);
  changed_.insert(loader.key);
}

void NoteLog::begin_pass(int64_t loader, int64_t duration_ns) {
  const auto found = loaders_.find(loader);
  if (found == loaders_.end()) return;
  found->second.batches = 0;
  ++found->second.passes;
  add_restart_time(found->second, duration_ns);
}

void NoteLog::count_batch(int64_t loader, int64_t duration_ns) {
  const auto found = loaders_.find(loader);
  if (found == loaders_.end() || !found->second.batches) return;
  if (++*found->second.batches == 1) add_restart_time(found->second, duration_ns);
}

void NoteLog::end_pass(int64_t loader, int64_t duration_ns) {
  const auto found = loaders_.find(loader);
  if (found == loaders_.end() || !found->second.batches) return;
  found->second.length = std::exchange(found->second.batches, std::nullopt);
  add_restart_time(found->second, duration_ns);
}

Note NoteLog::with_use(const Note& note) const {
  auto loader = note_as<LoaderNote>(note);
  if (!loader || !loader->id) return note;
  const Loader& use = loaders_.at(*loader->id);
  loader->training = use.trains;
  loader->passes = use.passes;
  loader->restart_ns = use.restart_ns;
  if (!loader->length && loader->iterable.is_false()) loader->length = use.length;
  return stored_note(*loader);
}

void NoteLog::write(const std::function<bool(int64_t loader)>& trains) {
  for (auto& [id, loader] : loaders_) {
    if (loader.trains == trains(id)) continue;
    loader.trains = !loader.trains;
    changed_.insert(loader.key);
  }
  for (const int64_t key : changed_) writer_.put_note(process_, key, with_use(notes_[static_cast<size_t>(key)]));
  changed_.clear();
}

}  // namespace torchpulse
