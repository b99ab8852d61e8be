#include "analysis/silence.h"

#include <cmath>

#include "analysis/compare.h"
#include "analysis/new_warnings.h"
#include "findings/scenario.h"

namespace torchpulse {
namespace {

// Its one problem is loss-not-finite, at a line that ends in `comment`.
Run diverged_run(const std::string& comment) {
  Scenario s("cpu");
  s.steps(100, {{kForward, 10}, {kBackward, 20}}, [](Step& step, int i) {
    step.has_loss = true;
    step.loss = i < 50 ? 1.0 / (1 + i) : NAN;
  });
  s.site(7, kBackward, "backward", 1, 20);
  s.rank().sites[0].location.context_line = 6;
  s.rank().sites[0].location.context = {"above()  # torchpulse: ignore", "loss.backward()  " + comment};
  return s.run;
}

TEST(Silencing, SetsAFindingAsideAndNeverCallsTheRunHealthy) {
  std::vector<torchpulse::Run> runs = {diverged_run("# torchpulse: ignore"),
                                       diverged_run("# noqa  #torchpulse: ignore[stalled, loss-not-finite] as planned"),
                                       diverged_run("")};
  runs.back().info.ignored_findings = {"loss-not-finite"};
  const torchpulse::Run plain = diverged_run("");
  for (const torchpulse::Run& run : runs) {
    const Report report = analyze(run);
    EXPECT_THAT(report.findings, IsEmpty());
    EXPECT_EQ(report.verdict, "1 problem found, which is silenced.");
    EXPECT_EQ(silenced_sentence(report), "1 finding is silenced: loss-not-finite at train.py:7.");
    EXPECT_THAT(compare_runs(plain, analyze(plain), run, report).findings_gone, IsEmpty());
  }
}

TEST(Silencing, NeedsTheRightWordsOnTheFindingsOwnLine) {
  for (const char* comment :
       {"", "# torchpulse: ignore[stalled]", "# torchpulse: ignore[]", "# torchpulse: ignored",
        "# torchpulse: ignore stalled", "# torchpulse: ignore[loss-not-finite", "# type: ignore"}) {
    const Report report = analyze(diverged_run(comment));
    EXPECT_EQ(report.findings.size(), 1U) << comment;
    EXPECT_THAT(report.silenced, IsEmpty()) << comment;
  }
}

TEST(Silencing, AMisspeltIdIsNamed) {
  torchpulse::Run run = diverged_run("# torchpulse: ignore[loss_not_finite, stalled]");
  run.info.ignored_findings = {"slow-line", "sync"};
  EXPECT_THAT(unknown_ids_sentence(run.info, analyze(run)), HasSubstr("by `loss_not_finite`, `sync`."));
  run = diverged_run("# torchpulse: ignore[stalled]");
  EXPECT_EQ(unknown_ids_sentence(run.info, analyze(run)), "");
}

TEST(Silencing, TheVerdictPointsAtWhatIsLeft) {
  torchpulse::Run run = diverged_run("# torchpulse: ignore");
  run.info.status = Status::killed;
  run.info.oom_killed = true;
  const Report report = analyze(run);
  EXPECT_THAT(report.verdict, HasSubstr("out-of-memory"));
  EXPECT_THAT(report.verdict, testing::EndsWith(" 1 more is silenced."));
}

Finding finding_at(const std::string& id, int line, Severity severity = Severity::warning) {
  return {.id = id, .severity = severity, .location = Location{.file = "train.py", .line = line}};
}

TEST(NewWarnings, AreToldOnceTheyLastAndAgainOnlyIfWorseOrElsewhere) {
  NewWarnings warnings;
  const auto lines_told = [&warnings](const std::vector<Finding>& findings, bool is_final = false) {
    std::vector<int> lines;
    for (const Finding& finding : warnings.take(findings, is_final)) lines.push_back(line_of(finding));
    return lines;
  };
  EXPECT_THAT(lines_told({finding_at("passing", 1), finding_at("slow", 2), finding_at("hint", 3, Severity::info)}),
              IsEmpty());
  EXPECT_THAT(lines_told({finding_at("slow", 2), finding_at("nan", 4, Severity::critical)}), ElementsAre(2, 4));
  EXPECT_THAT(lines_told({finding_at("passing", 1), finding_at("slow", 5), finding_at("nan", 4)}), IsEmpty());
  EXPECT_THAT(lines_told({finding_at("slow", 6), finding_at("slow", 5)}), ElementsAre(6));
  EXPECT_THAT(lines_told({finding_at("slow", 5, Severity::critical), finding_at("nan", 4, Severity::critical),
                          finding_at("late", 7), finding_at("hint", 3, Severity::info)},
                         true),
              ElementsAre(5, 7));
}

}  // namespace
}  // namespace torchpulse
