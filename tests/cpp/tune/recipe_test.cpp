#include "tune/recipe.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "base/json.h"
#include "base/secrets.h"
#include "tune/failure.h"
#include "tune/result.h"

namespace torchpulse::tune {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Recipe, SurvivesWritingAndAWindowsEditor) {
  const Recipe recipe{
      .settings = {{"batch_size", int64_t{64}}, {"pin_memory", true}, {"precision", std::string("bf16")}},
      .batch_replaces = 16,
      .made_for = Hardware{"Apple M2", 8, "Apple M2"},
      .speedup = 1.5};
  std::string text = "\xEF\xBB\xBF";
  for (const char letter : dump_json(recipe_json(recipe))) text += letter == '\n' ? "\r\n" : std::string(1, letter);
  EXPECT_EQ(recipe_json(parse_recipe(text, "r.json")), recipe_json(recipe));
}

TEST(Recipe, RefusesByName) {
  const std::map<std::string, std::string> refusals = {
      {R"({"settings": {"precison": "bf16"}})", "r.json: 'precison' is not a setting"},
      {R"({"settings": {"precision": "fp8"}})", R"(precision must be "tf32" or "bf16" or "fp16", not "fp8")"},
      {R"({"settings": {"num_workers": -1}})", "num_workers must be a whole number from 0 to 1024, not -1"},
      {R"({"settings": {"num_workers": 18446744073709551615}})", "num_workers must be"},
      {R"({"settings": {"batch_size": 2.5}})", "batch_size must be"},
      {R"({"settings": {"pin_memory": "yes"}})", "pin_memory must be true or false"},
      {R"({"settings": {"num_workers": 1, "num_workers": 2}})", "'num_workers' is given twice"},
      {R"({"setings": {}})", "'setings' is not a key of a recipe"},
      {R"({"schema": 2, "settings": {}})", "schema is 2"},
      {R"({"settings": {}, "batch_flag": 3})", "batch_flag must be text"},
      {R"({"settings": {}, "made_for": []})", "made_for must be an object"},
      {"{}", "settings must be an object"},
      {"[]", "a recipe must be an object"},
      {"", "not valid JSON"},
      {"{", "let `torchpulse tune` write a new one"},
      {"\xFF\xFE{", "save it as UTF-8"}};
  for (const auto& refusal : refusals) {
    EXPECT_THAT([&] { parse_recipe(refusal.first, "r.json"); },
                testing::ThrowsMessage<Error>(HasSubstr(refusal.second)));
  }
}

TEST(Recipe, WarnsOnOtherHardwareOnly) {
  const Hardware mac{"Apple M2", 8, "Apple M2"}, server{"Xeon", 16, "NVIDIA H100"};
  EXPECT_THAT(recipe_warnings({.made_for = mac}, mac), ElementsAre());
  EXPECT_THAT(recipe_warnings({}, mac), ElementsAre());
  EXPECT_THAT(recipe_warnings({.made_for = server}, mac), ElementsAre(HasSubstr("NVIDIA H100")));
}

TEST(Recipe, SetsTheScriptsOwnBatchFlag) {
  Recipe recipe{.settings = {{"batch_size", int64_t{64}}}, .batch_flag = "--bs"};
  EXPECT_THAT(with_batch_flag(recipe, {"t.py"}), ElementsAre("t.py", "--bs", "64"));
  EXPECT_THAT(with_batch_flag(recipe, {"t.py", "--bs", "8", "--bsz=8"}), ElementsAre("t.py", "--bs", "64", "--bsz=8"));
  EXPECT_THAT(with_batch_flag(recipe, {"t.py", "--bs=8"}), ElementsAre("t.py", "--bs=64"));
  EXPECT_FALSE(plugin_json(recipe).contains("batch_size"));
  recipe.batch_flag = "data.batch";
  EXPECT_THAT(with_batch_flag(recipe, {"t.py"}), ElementsAre("t.py", "data.batch=64"));
}

TEST(Secrets, StayOutOfTheResultAndOfFailures) {
  const std::vector<std::string> command = {"t.py", "--token", "first-secret", "--url=https://me:second@host/x"};
  const std::string document = dump_json(result_json({}, command, "recipe.json"));
  EXPECT_THAT(document, testing::Not(testing::AnyOf(HasSubstr("first-secret"), HasSubstr("second"))));

  Measurement run{.detail = "ValueError: 'first-secret' was refused for me:second", .warnings = {"api_key=third"}};
  remember_secrets(command);
  hide_secrets(run);
  EXPECT_THAT(run.detail, testing::StartsWith("ValueError: '***' was refused for "));
  EXPECT_THAT(run.detail, testing::Not(HasSubstr("second")));
  EXPECT_THAT(run.warnings, ElementsAre("api_key=***"));
}

TEST(Failure, IsNamedByItsLastException) {
  const std::string traceback = "Traceback (most recent call last):\n  File \"t.py\", line 1\n    f()\n";
  EXPECT_EQ(cause_of_failure("epoch 1\n" + traceback + "KeyError: 'x'\n 10%|#\n"), "KeyError: 'x'");
  EXPECT_EQ(cause_of_failure("usage: t.py\nt.py: error: no such flag\n"), "t.py: error: no such flag");
  EXPECT_TRUE(says_out_of_memory(traceback + "RuntimeError: MPS backend out of memory (MPS allocated: 9 GB)\n"));
  EXPECT_TRUE(says_out_of_memory(traceback + "RuntimeError: Invalid buffer size: 20 GB\n"));
  EXPECT_FALSE(says_out_of_memory("tip: if out of memory, use --small\n" + traceback + "KeyError: 'x'\n"));
}

}  // namespace
}  // namespace torchpulse::tune
