#include "record/project_file.h"

#include <gmock/gmock.h>

#include "knowledge/silencing.h"
#include "record/locations.h"

namespace torchpulse {
namespace {

ProjectFile project_with(std::string_view text) {
  const TemporaryFolder folder;
  write_file(folder.path() / "pyproject.toml", text);
  // The nearer file says nothing to us.
  fs::create_directories(folder.path() / "package/scripts");
  write_file(folder.path() / "package/pyproject.toml", "[project]\ndependencies = ['torchpulse']\n");
  return read_project_file(folder.path() / "package/scripts");
}

TEST(ProjectFile, IsFoundInEachOfTomlsSpellings) {
  for (const char* text : {"[tool.torchpulse]\r\nignore = [\r\n  \"a-b\",  # ] \"\r\n  'c',\r\n]\r\n",
                           "[ tool . \"torchpulse\" ]\nignore=['a-b','''c''']",
                           "[tool]\ntorchpulse = {ignore = ['a-b', 'c']}\n[[tool.mypy.overrides]]\nignore = ['x']",
                           "when = 1979-05-27 07:32:00\ndeep = [[1, 2], {a = \"\\\"\"}, []]\nempty = ''\n"
                           "tool.torchpulse.ignore = ['a-b', 'c']"}) {
    const ProjectFile project = project_with(text);
    EXPECT_THAT(project.ignored_findings, ::testing::ElementsAre("a-b", "c")) << text;
    EXPECT_EQ(project.complaint, "") << text;
  }
}

TEST(ProjectFile, OtherTablesCommentsAndTextSilenceNothing) {
  const ProjectFile project = project_with(
      "readme = \"\"\"\n[tool.torchpulse]\nignore = [\"a\"]\n\"\"\"\"\n# [tool.torchpulse]\n[tool.ruff]\nignore = "
      "['E']\n");
  EXPECT_THAT(project.ignored_findings, ::testing::IsEmpty());
  EXPECT_EQ(project.complaint, "");
}

TEST(ProjectFile, AMistakeIsNamed) {
  for (const auto& [line, complaint] :
       std::map<std::string, std::string>{{"ignore = 'a'", "needs a list"},
                                          {"ignore = ['a', 1]", "needs a list"},
                                          {"ignored = ['a']", "ignored is unknown"},
                                          {"ignore = ['a'", "line 2 is not valid"},
                                          {"ignore = \"a\\", "line 2 is not valid"},
                                          {"a = " + std::string(999, '['), "not valid"}}) {
    const ProjectFile project = project_with("[tool.torchpulse]\n" + line);
    EXPECT_THAT(project.complaint, ::testing::HasSubstr(complaint));
    EXPECT_THAT(project.ignored_findings, ::testing::IsEmpty());
  }
}

TEST(SilencingComment, IsStoredEvenIfItsLineIsCutOrLeftOut) {
  const TemporaryFolder folder;
  const std::string comment = "  # torchpulse: ignore[sync-bound]\n";
  // The first is cut just after "ignore".
  write_file(folder.path() / "a.py", "x = 1" + std::string(213, ' ') + comment + "y = 1" + std::string(300, ' ') +
                                         comment + "login(password=\"hunter2hunter2\")" + comment);
  for (const int line : {1, 2, 3}) {
    const Location place = Locations(folder.path()).complete({.file = "a.py", .line = line});
    EXPECT_THAT(silencing_comment(place.source()), ::testing::Optional(::testing::ElementsAre("sync-bound"))) << line;
    EXPECT_THAT(std::string(place.source()), ::testing::Not(::testing::HasSubstr("hunter2")));
  }
}

}  // namespace
}  // namespace torchpulse
