#include "store/notes.h"

#include <cmath>
#include <variant>

#include "store/file_format.h"

namespace torchpulse::note_fields {
namespace {

template <typename Value>
std::optional<Value> value_at(const Note& note, std::string_view key) {
  const auto found = note.fields.find(key);
  if (found == note.fields.end() || !std::holds_alternative<Value>(found->second)) return std::nullopt;
  return std::get<Value>(found->second);
}

}  // namespace

void read(const Note& note, std::string_view key, NoteFlag& field) {
  const auto value = value_at<double>(note, key);
  field = value ? NoteFlag(*value != 0) : NoteFlag();
}

void read(const Note& note, std::string_view key, NoteCount& field) {
  const auto value = value_at<double>(note, key);
  const bool in_range = value && *value >= 0 && *value <= static_cast<double>(file_format::kMaxQuantity);
  field = in_range ? NoteCount(static_cast<int64_t>(*value)) : std::nullopt;
}

void read(const Note& note, std::string_view key, NoteNumber& field) {
  const auto value = value_at<double>(note, key);
  field = value && std::isfinite(*value) ? value : std::nullopt;
}

void read(const Note& note, std::string_view key, NoteText& field) { field = value_at<std::string>(note, key); }

void write(Note& note, std::string_view key, const NoteFlag& field) {
  if (field.is_true()) note.fields[std::string(key)] = 1.0;
  if (field.is_false()) note.fields[std::string(key)] = 0.0;
}

void write(Note& note, std::string_view key, const NoteCount& field) {
  if (field) note.fields[std::string(key)] = static_cast<double>(*field);
}

void write(Note& note, std::string_view key, const NoteNumber& field) {
  if (field) note.fields[std::string(key)] = *field;
}

void write(Note& note, std::string_view key, const NoteText& field) {
  if (field) note.fields[std::string(key)] = *field;
}

}  // namespace torchpulse::note_fields
