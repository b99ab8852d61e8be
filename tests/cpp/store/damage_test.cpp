#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"
#include "store/reader.h"
#include "store/runs.h"
#include "store/save.h"
#include "store/writer.h"

namespace torchpulse::store_tests {
namespace {

using testing::HasSubstr;

class Damage : public testing::Test {
 protected:
  void SetUp() override { save_run(RunMaker(1).run(1, 200), folder.path()); }

  static std::string error_of(const fs::path& path) {
    try {
      load_run(path, {.patience_ms = 10});
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::Not(HasSubstr("\n")));
      return error.what();
    }
    return "no error";
  }

  // Of a copy, once the SQL has changed it.
  std::string error_after(const std::string& sql) const {
    const TemporaryFolder copy;
    fs::copy(file, copy.path());
    Database(copy.path() / "run.db", 0).execute(sql.c_str());
    return error_of(copy.path());
  }

  TemporaryFolder folder;
  fs::path file = folder.path() / "run.db";
};

TEST_F(Damage, WhatIsNoRunIsCalledSo) {
  const TemporaryFolder other;
  EXPECT_THAT(error_of(other.path()), HasSubstr("holds no run.db"));
  EXPECT_THAT(error_of(other.path() / "absent"), HasSubstr("no such run"));
  write_file(other.path() / "train.py", std::string(2000, '#'));
  EXPECT_THAT(error_of(other.path() / "train.py"), HasSubstr("is not a torchpulse run"));
  EXPECT_THAT(error_after("PRAGMA application_id = 5"), HasSubstr("is not a torchpulse run"));
}

TEST_F(Damage, ANewerFormatAsksForAnUpgrade) {
  EXPECT_THAT(error_after("PRAGMA user_version = 3"), testing::AllOf(HasSubstr("format 3"), HasSubstr("upgrade")));
}

TEST_F(Damage, WhatALaterReleaseMayAddIsIgnored) {
  EXPECT_EQ(error_after("UPDATE documents SET json = json_set(json, '$.novel', 1); CREATE TABLE more(x);"
                        "INSERT INTO documents VALUES(0, 'novel', 0, '?');"
                        "INSERT INTO chunks VALUES(NULL, 0, 'novel', '', 0, 0, 1, 0, '?')"),
            "no error");
}

TEST_F(Damage, EachKindIsNamed) {
  const std::string deep = std::string(100, '[') + std::string(100, ']');
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"UPDATE chunks SET data = substr(data, 2) WHERE stream = 'loss'", "a checksum is wrong"},
      {"DELETE FROM chunks WHERE stream = 'steps' AND first_row = 0", "some steps are missing"},
      {"UPDATE chunks SET last_key = 1 << 60 WHERE stream = 'steps'", "count of steps is impossible"},
      {"DELETE FROM documents WHERE kind = 'run'", "description is missing"},
      {"UPDATE documents SET json = '{' WHERE kind = 'site'", "not valid JSON"},
      {"UPDATE documents SET json = '" + deep + "' WHERE kind = 'note'", "limit of 32 levels"},
      {"UPDATE documents SET json = json_set(json, '$.status', 'odd')", "unknown name"},
      {"UPDATE documents SET json = json_set(json, '$.names', json('[]'))", "a kernel has no name"},
      {"DROP TABLE chunks", "no such table"},
  };
  for (const auto& [sql, cause] : cases) {
    EXPECT_THAT(error_after(sql), testing::AllOf(HasSubstr("is damaged"), HasSubstr(cause))) << sql;
  }
}

TEST_F(Damage, ACopyThatWasCutShort) {
  for (size_t size = fs::file_size(file); size > 4096;) {
    fs::resize_file(file, size -= 4096);
    EXPECT_THAT(error_of(folder.path()), HasSubstr("is damaged")) << size;
  }
}

TEST_F(Damage, AWriterThatStandsStillInACommit) {
  Database writer(file, 0);
  writer.execute("BEGIN EXCLUSIVE");
  EXPECT_THAT(error_of(folder.path()), HasSubstr("is locked"));
}

TEST_F(Damage, ARunIsNeverOverwritten) {
  EXPECT_THROW(RunWriter(file, {}), Error);
  EXPECT_EQ(load_run(folder.path()).main().step_count(), 200);
}

TEST(Writer, WhatCouldNotBeCommittedWaitsForTheNextCommit) {
  const TemporaryFolder folder;
  RunWriter writer(folder.path() / "run.db", {});
  writer.put_rank(0, {});
  writer.add_step(0, {});
  {
    Database reader(folder.path() / "run.db", 0);
    reader.execute("BEGIN; SELECT count(*) FROM chunks");
    EXPECT_THROW(writer.commit(), DatabaseError);
  }
  writer.add_step(0, {});
  writer.commit();
  EXPECT_EQ(load_run(folder.path()).main().step_count(), 2);
}

}  // namespace
}  // namespace torchpulse::store_tests
