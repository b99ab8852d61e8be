#include <gmock/gmock.h>

#include "base/clock.h"
#include "steps/request_builder.h"

namespace torchpulse {
namespace {

using ::testing::ElementsAre;
using wire::CallRow;

// Plays rows through a builder, on a clock of milliseconds.
struct PlayedCalls {
  void play(CallRow row, int64_t ms = 0) {
    row.duration_ns = ms * kMillisecond;
    builder.feed(row, now += row.duration_ns);
  }
  // A digit is a call of that module, and a space a pause of 2 s.
  void calls(std::string_view modules, int64_t traits = 0) {
    for (const char module : modules) {
      if (module == ' ') now += 2 * kSecond;
      if (module != ' ') play({.subject = module - '0', .traits = traits}, 1);
    }
  }
  std::vector<int64_t> milliseconds() {
    builder.finish();
    std::vector<int64_t> all;
    for (const Request& request : requests) all.push_back(request.duration_ns / kMillisecond);
    return all;
  }

  int64_t now = 0;
  std::vector<Request> requests;
  RequestBuilder builder{[this](const RequestDraft& draft) { requests.push_back(draft.request); }};
};

TEST(Requests, AreTurnsThroughAPipelineButNotALoopWithItsSetUp) {
  const std::pair<const char*, std::vector<int64_t>> cases[] = {
      {"111", {1, 1, 1}},   {"121212", {2, 2, 2}},  {"1222312223", {5, 5}},
      {"12223", {5}},       {"1222", {1, 1, 1, 1}}, {"112211", {1, 1, 1, 1, 1, 1}},
      {"12323", {1, 2, 2}}, {"1 2 1", {1, 1, 1}},   {"122122", {3, 3}}};
  for (const auto& [modules, expected] : cases) {
    PlayedCalls played;
    played.calls(modules);
    EXPECT_EQ(played.milliseconds(), expected) << modules;
  }
}

TEST(Requests, OnAGpuLastUntilTheirResultIsRead) {
  PlayedCalls played;
  played.calls("1", CallRow::kUnread);
  played.play({.kind = CallRow::kRead}, 30);
  played.calls("1", CallRow::kUnread);
  EXPECT_THAT(played.milliseconds(), ElementsAre(31, 1));
  EXPECT_FALSE(played.requests[0].has(Request::kUnread));
  EXPECT_TRUE(played.requests[1].has(Request::kUnread));
}

TEST(Requests, OfGenerateCountNeitherBeamsNorAnAssistantsTokens) {
  PlayedCalls played;
  const CallRow begin{.kind = CallRow::kBegin, .traits = CallRow::kPredictsTokens, .rows = 2};
  const CallRow end{.kind = CallRow::kEnd, .traits = CallRow::kPredictsTokens};
  played.play(begin);
  played.play({.subject = 1, .rows = 6, .width = 10}, 20);
  played.play({.kind = CallRow::kToken, .traits = CallRow::kUnread, .rows = 12, .width = 11});
  played.play({.kind = CallRow::kRead}, 5);
  played.play(begin);
  played.play({.kind = CallRow::kToken, .rows = 2, .width = 19});
  played.play(end);
  played.play({.subject = 1, .rows = 6, .width = 8}, 7);
  played.play({.kind = CallRow::kToken, .rows = 12, .width = 14});
  played.play(end);
  ASSERT_THAT(played.milliseconds(), ElementsAre(32));
  const Request& request = played.requests[0];
  EXPECT_EQ(request.input_tokens, 20);
  EXPECT_EQ(request.output_tokens, 8);
  EXPECT_EQ(request.first_token_ns, 25 * kMillisecond);
  EXPECT_EQ(request.decode_ns, 7 * kMillisecond);
}

TEST(Requests, OfGenerateHaveTheTokensOfItsPromptAndItsResult) {
  PlayedCalls played;
  played.play({.kind = CallRow::kBegin});  // a pipeline
  for (const int64_t returned : {5, 0}) {
    played.play({.kind = CallRow::kBegin, .traits = CallRow::kPredictsTokens, .rows = 2, .width = 10});
    played.play({.subject = 1, .rows = 2, .width = 15}, 1);  // with proposals
    for (const int64_t width : {11, 12, 13, 14}) played.play({.kind = CallRow::kToken, .rows = 2, .width = width});
    played.play({.kind = CallRow::kEnd, .traits = CallRow::kPredictsTokens, .new_tokens = returned});
  }
  played.play({.kind = CallRow::kEnd});
  ASSERT_THAT(played.milliseconds(), ElementsAre(2));
  EXPECT_EQ(played.requests[0].input_tokens, 40);
  EXPECT_EQ(played.requests[0].output_tokens, 5 + 8);
}

TEST(Requests, HaveFailedIfTheirOutermostFunctionHasRaised) {
  PlayedCalls played;
  played.play({.kind = CallRow::kBegin});
  played.play({.kind = CallRow::kEnd, .traits = CallRow::kFailed});
  played.play({.kind = CallRow::kBegin});
  played.play({.kind = CallRow::kBegin});
  played.play({.subject = 1}, 1);
  played.play({.kind = CallRow::kEnd, .traits = CallRow::kFailed});
  played.play({.kind = CallRow::kEnd});
  ASSERT_THAT(played.milliseconds(), ElementsAre(0, 1));
  EXPECT_TRUE(played.requests[0].has(Request::kFailed));
  EXPECT_FALSE(played.requests[1].has(Request::kFailed));
}

TEST(Requests, OfAnIdleServerAreGivenOutButNotOneThatIsStillInGenerate) {
  PlayedCalls played;
  played.calls("1", CallRow::kServed);
  played.play({.kind = CallRow::kBegin, .strand = 2});
  played.play({.strand = 2, .subject = 1}, 1);
  played.builder.settle(played.now);
  EXPECT_EQ(played.requests.size(), 0);
  played.builder.settle(played.now += 100 * kSecond);
  EXPECT_EQ(played.requests.size(), 1);
  played.play({.kind = CallRow::kEnd, .strand = 2});
  EXPECT_THAT(played.milliseconds(), ElementsAre(1, 100'001));
}

}  // namespace
}  // namespace torchpulse
