// The kinds of note, each as a struct in store/notes/. Only those know the names under which their fields are stored.
//
// python/torchpulse/_guest/notes.py and src/probe/notes.h write them; tests/cpp/store/notes_test.cpp holds all three
// to the same kinds, names and types. A field that is missing, of another type or out of range is absent.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "store/notes/learning.h"
#include "store/notes/memory.h"
#include "store/notes/script.h"
#include "store/notes/time.h"

namespace torchpulse {

using NoteKinds =
    std::tuple<ProcessNote, ModelNote, OptimizerNote, LoaderNote, MultiprocessingNote, FrameworkNote, ShapeNote,
               CompileNote, SettingNote, StallNote, ExceptionNote, HookFailedNote, OtherThreadsNote, CensusNote,
               HolderNote, CpuFallbackNote, CudaOnlyCallNote, HiddenCostNote, HeapNote, SwitchNote, CpuUseNote,
               KeptHooksNote, PaddingNote, LoaderLineNote, UpdateLookNote, ModelLookNote, LandmarkNote,
               IdleOptimizerNote, BadOutputNote, BadLossNote, NanSearchNote, NanOriginNote, PlanNote, OpsStartNote,
               OpsOperatorNote, OpsLayerNote, OpsEndNote, FailedBufferNote, DevicePeakNote, MemoryLimitNote,
               MemoryAccountNote, MemoryHolderNote, UnusedGraphNote, NewShapesNote, DatasetObjectsNote, PlainCallsNote>;

namespace note_fields {

void read(const Note& note, std::string_view key, NoteFlag& field);
void read(const Note& note, std::string_view key, NoteCount& field);
void read(const Note& note, std::string_view key, NoteNumber& field);
void read(const Note& note, std::string_view key, NoteText& field);

void write(Note& note, std::string_view key, const NoteFlag& field);
void write(Note& note, std::string_view key, const NoteCount& field);
void write(Note& note, std::string_view key, const NoteNumber& field);
void write(Note& note, std::string_view key, const NoteText& field);

}  // namespace note_fields

// Nothing if `note` is of another kind.
template <typename Kind>
std::optional<Kind> note_as(const Note& note, size_t position = 0) {
  if (note.kind != Kind::kKind) return std::nullopt;
  Kind typed;
  static_cast<NoteOrigin&>(typed) = {note.time_ns, note.step, note.location, position};
  typed.each_field([&note](std::string_view key, auto& field) { note_fields::read(note, key, field); });
  return typed;
}

// The form in which a note is stored. Absent fields are left out.
template <typename Kind>
Note stored_note(Kind typed) {
  Note note{.kind = std::string(Kind::kKind), .time_ns = typed.time_ns, .step = typed.step, .location = typed.location};
  typed.each_field([&note](std::string_view key, const auto& field) { note_fields::write(note, key, field); });
  return note;
}

// Oldest first.
template <typename Kind>
std::vector<Kind> notes_of(const Rank& rank) {
  std::vector<Kind> found;
  for (size_t i = 0; i < rank.notes.size(); ++i) {
    if (auto typed = note_as<Kind>(rank.notes[i], i)) found.push_back(std::move(*typed));
  }
  return found;
}

template <typename Kind>
std::optional<Kind> last_note(const Rank& rank) {
  for (size_t i = rank.notes.size(); i-- > 0;) {
    if (auto typed = note_as<Kind>(rank.notes[i], i)) return typed;
  }
  return std::nullopt;
}

}  // namespace torchpulse
