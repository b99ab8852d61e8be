#include "analysis/ops.h"

#include "base/json.h"
#include "base/text.h"
#include "findings/scenario.h"
#include "present/terminal/ops_text.h"

namespace torchpulse {
namespace {

Scenario profiled() {
  Scenario s("cpu");
  s.steps(40, {{kForward, 10}}, [](Step& step, int i) { step.phase_ns[kData] = i >= 5 && i <= 9 ? kSecond : 0; });
  s.note("ops-start", {}, 0, 5);
  s.note("ops-operator", {{"name", "relu"}, {"calls", 400.0}, {"time_ns", 12e6}});
  s.note("ops-operator", {{"name", "mm"}, {"calls", 8.0}, {"time_ns", 24.08e6}, {"flops", 4e9}});
  s.note("ops-layer", {{"name", "head\x1b[2J"}, {"class", "Linear"}, {"calls", 8.0}, {"time_ns", 24e6}});
  return s.note(
      "ops-end",
      {{"steps", 4.0}, {"flops", 4e9}, {"overhead_ns", 1e4}, {"peak_flops_per_s", 4e11}, {"dtype", "float32"}}, 0, 9);
}

TEST(Ops, RatesUseTheUndisturbedStepsAndLeaveOutTheCostOfTiming) {
  const Json json = ops_json(*ops_profile(profiled().rank()));
  EXPECT_DOUBLE_EQ(json["flops_per_s"].get<double>(), 1e11);
  EXPECT_DOUBLE_EQ(json["share_of_peak"].get<double>(), 0.25);
  EXPECT_EQ(json["operators"][0]["name"], "mm");
  EXPECT_DOUBLE_EQ(json["operators"][0]["share"].get<double>(), 0.75);
  EXPECT_TRUE(json["operators"][1]["flops_per_step"].is_null());
}

TEST(Ops, TheWindowCausesNoFinding) { EXPECT_THAT(profiled().findings(), IsEmpty()); }

TEST(Ops, TextFitsTheTerminalAndEscapesNames) {
  for (const int columns : {40, 72, 160}) {
    const std::string text = ops_text(*ops_profile(profiled().rank()), {.columns = columns});
    EXPECT_THAT(text, AllOf(HasSubstr("25%"), Not(HasSubstr("\x1b"))));
    for (const std::string& line : split(text, '\n')) EXPECT_LE(display_width(line), columns) << line;
  }
}

TEST(Ops, SaysWhyNothingWasMeasured) {
  Scenario s("cpu");
  EXPECT_FALSE(ops_profile(s.rank()));
  s.note("ops-end", {{"problem", "too short"}});
  EXPECT_THAT(ops_text(*ops_profile(s.rank()), {}), HasSubstr("Not measured: too short."));
}

}  // namespace
}  // namespace torchpulse
