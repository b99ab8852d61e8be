#include "base/secrets.h"

#include <gtest/gtest.h>

#include "base/text.h"
#include "record/locations.h"
#include "record/note_secrets.h"
#include "record/run_info.h"
#include "store/notes.h"

namespace torchpulse {
namespace {

TEST(Secrets, LeaveTheCommand) {
  const auto cleaned =
      without_secrets({"train.py", "--hf-token", "abc", "--api_key=xyz", "--tokenizer", "gpt2", "--max-tokens", "9",
                       "postgres://me:pw@db/x", "WANDB_API_KEY=k python t.py --password p --lr 1"});
  EXPECT_EQ(shell_join(cleaned),
            "train.py --hf-token '***' '--api_key=***' --tokenizer gpt2 --max-tokens 9 'postgres://***@db/x' "
            "'WANDB_API_KEY=*** python t.py --password *** --lr 1'");
}

TEST(Secrets, LeaveTheEnvironment) {
  setenv("PYTORCH_MY_TOKEN", "abc", 1);
  setenv("PYTORCH_MPS_FAST_MATH", "1", 1);
  const RunInfo info = describe_run("", {"python", "train.py"});
  EXPECT_FALSE(info.environment.contains("PYTORCH_MY_TOKEN"));
  EXPECT_EQ(info.environment.at("PYTORCH_MPS_FAST_MATH"), "1");
}

TEST(Secrets, LeaveTheSourceLines) {
  const TemporaryFolder folder;
  write_file(folder.path() / "train.py", "login(token='hf_abcdefghijklmnop')\r\nloss = batch['input_token'] * key\r\n");
  const Location place = Locations(folder.path()).complete({.file = (folder.path() / "train.py").string(), .line = 2});
  EXPECT_EQ(place.file, "train.py");
  EXPECT_EQ(place.context,
            (std::vector<std::string>{"# (left out: it may hold a secret)", "loss = batch['input_token'] * key"}));
}

TEST(Secrets, LeaveASourceLineWhoseNameStandsAboveIt) {
  const TemporaryFolder folder;
  write_file(folder.path() / "train.py", "PASSWORD = (\n  'made up'\n)\nloss.backward()\n");
  EXPECT_EQ(Locations(folder.path()).complete({.file = "train.py", .line = 4}).context,
            (std::vector<std::string>{"# (left out: it may hold a secret)", ")", "loss.backward()"}));
}

TEST(Secrets, LeaveEveryTextOfANote) {
  const ExceptionNote error{.type = "ValueError",
                            .message = "hunter22 was refused",
                            .traceback = "  File \"a.py\", line 1, in f\n    connect(password='hunter22')\n"};
  const auto cleaned = note_as<ExceptionNote>(without_secrets(stored_note(error)));
  EXPECT_EQ(cleaned->message, "*** was refused");
  EXPECT_EQ(cleaned->traceback, "  File \"a.py\", line 1, in f\n    connect(password='***')\n");
  EXPECT_EQ(cleaned->type, "ValueError");
}

TEST(RunName, IsTheScriptOrModule) {
  EXPECT_EQ(run_name({"/usr/bin/python", "src/my train.py", "data.py"}), "my train.py");
  EXPECT_EQ(run_name({"torchrun", "--nproc-per-node", "2", "ddp.py"}), "ddp.py");
  EXPECT_EQ(run_name({"python", "-m", "pkg.train", "--config", "big.py"}), "pkg.train");
  EXPECT_EQ(run_name({"bash", "-c", "python a.py"}), "bash");
}

}  // namespace
}  // namespace torchpulse
