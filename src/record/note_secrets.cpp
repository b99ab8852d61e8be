#include "record/note_secrets.h"

#include <string>
#include <variant>

#include "base/secrets.h"
#include "store/notes.h"

namespace torchpulse {

Note without_secrets(Note note) {
  // Its texts come from PyTorch and the driver alone, and a GPU's UUID has the form of a key.
  if (note.kind == ProcessNote::kKind) return note;
  // A message may repeat, with no name, a value that the traceback shows to be a secret.
  std::string all_texts;
  for (const auto& field : note.fields) {
    if (const auto* text = std::get_if<std::string>(&field.second)) all_texts += *text + '\n';
  }
  for (auto& field : note.fields) {
    if (auto* text = std::get_if<std::string>(&field.second)) *text = text_without_secrets(*text, all_texts);
  }
  if (note.location) {
    for (std::string& line : note.location->context) line = code_without_secrets(line);
  }
  return note;
}

}  // namespace torchpulse
