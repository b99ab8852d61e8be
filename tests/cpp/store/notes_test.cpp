#include "store/notes.h"

#include <gmock/gmock.h>

#include <map>

#include "base/clock.h"
#include "base/json.h"
#include "base/process.h"
#include "base/text.h"
#include "probe/notes.h"
#include "store/documents.h"

namespace torchpulse {
namespace {

using FieldTypes = std::map<std::string, std::string>;

std::string type_name(const NoteFlag&) { return "flag"; }
std::string type_name(const NoteCount&) { return "count"; }
std::string type_name(const NoteNumber&) { return "number"; }
std::string type_name(const NoteText&) { return "text"; }

std::string sent_type_name(const Json& field) {
  if (field.is_boolean()) return "flag";
  if (field.is_number_integer()) return "count";
  return field.is_number_float() ? "number" : field.is_string() ? "text" : "absent";
}

// One document of every kind that a training process sends, by kind.
std::map<std::string, Json> sent_notes() {
  const Captured python = capture(
      {.words = {TORCHPULSE_TEST_PYTHON, TORCHPULSE_SOURCE_DIR "/tests/cpp/store/every_note.py"}}, 60 * kSecond);
  EXPECT_TRUE(python.exit.ok()) << python.err;
  std::vector<std::string> documents = split(python.out, '\n');
  std::erase(documents, "");
  documents.push_back(probe::shape_note(3, "[8, 16]"));
  documents.push_back(probe::failed_buffer_note(2));
  documents.push_back(probe::other_threads_note());
  std::map<std::string, Json> by_kind;
  for (const std::string& document : documents) {
    const Json json = parse_json(document, "a note");
    EXPECT_TRUE(by_kind.emplace(json.at("kind"), json).second) << document;
  }
  return by_kind;
}

template <typename Kind>
void expect_read_whole(std::map<std::string, Json>& unread) {
  SCOPED_TRACE(Kind::kKind);
  const auto entry = unread.extract(std::string(Kind::kKind));
  // The recorder makes this kind itself, from its struct.
  if (Kind::kKind == StallNote::kKind) return;
  ASSERT_TRUE(entry) << "nothing sends this kind";

  FieldTypes sent, known;
  const Json fields = entry.mapped().value("fields", Json::object());
  for (const auto& field : fields.items()) sent[field.key()] = sent_type_name(field.value());
  // The recorder adds these.
  if (Kind::kKind == LoaderNote::kKind)
    sent.insert({{"training", "flag"}, {"passes", "count"}, {"restart_ns", "count"}});
  Kind().each_field([&known](const char* key, const auto& field) { known[key] = type_name(field); });
  EXPECT_EQ(sent, known);

  const auto note = from_document<Note>(dump_json(entry.mapped()));
  EXPECT_EQ(to_document(stored_note(note_as<Kind>(note).value())), to_document(note));
}

TEST(NoteContract, EveryFieldThatIsSentIsReadAndNoOtherIsKnown) {
  auto unread = sent_notes();
  std::apply([&unread]<typename... Kinds>(const Kinds&...) { (expect_read_whole<Kinds>(unread), ...); }, NoteKinds());
  EXPECT_THAT(unread, testing::IsEmpty()) << "NoteKinds lacks these";
}

TEST(TypedNote, AFieldThatIsMissingOrMalformedIsAbsent) {
  const Note note{
      .kind = "loader",
      .fields = {{"num_workers", "4"}, {"length", -1.0}, {"id", 1e300}, {"dataset", 1.0}, {"training", 0.0}}};
  const LoaderNote loader = note_as<LoaderNote>(note).value();
  EXPECT_FALSE(loader.num_workers || loader.length || loader.id || loader.dataset || loader.batch_size);
  EXPECT_FALSE(loader.pin_memory.is_true() || loader.pin_memory.is_false());
  EXPECT_TRUE(loader.training.is_false());
  EXPECT_FALSE(note_as<ModelNote>(note));
}

TEST(TypedNote, ARankGivesThoseOfAKindInOrder) {
  Rank rank;
  rank.notes = {stored_note(FrameworkNote{.name = "accelerate"}),
                {.kind = "of-a-later-release"},
                stored_note(FrameworkNote{.name = "trainer"})};
  EXPECT_EQ(notes_of<FrameworkNote>(rank).at(0).name, "accelerate");
  EXPECT_EQ(last_note<FrameworkNote>(rank)->name, "trainer");
  EXPECT_EQ(last_note<FrameworkNote>(rank)->position, 2);
  EXPECT_FALSE(last_note<ModelNote>(rank));
}

}  // namespace
}  // namespace torchpulse
