#include "present/prometheus/metrics.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "base/text.h"
#include "top/scenes.h"

namespace torchpulse::prometheus {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Metrics, HaveRequestsOnlyWhereThereAreAny) {
  top::Scene scene = top::scenes::nvidia();
  EXPECT_THAT(Exporter().render(scene), Not(HasSubstr("run_request")));
  scene.runs[0].ranks[0].requests = RequestPace{.count = 7, .median_ms = 250, .tokens_per_s = 40};
  for (const char* line : {R"(torchpulse_run_requests_total{run="20260101-120000-train",rank="0"} 7)",
                           R"(torchpulse_run_request_median_seconds{run="20260101-120000-train",rank="0"} 0.25)",
                           R"(torchpulse_run_tokens_per_second{run="20260101-120000-train",rank="0"} 40)"}) {
    EXPECT_THAT(split(Exporter().render(scene), '\n'), testing::Contains(line));
  }
}

TEST(Metrics, AreInBaseUnits) {
  const std::string text = Exporter().render(top::scenes::nvidia());
  for (const char* line : {
           "# TYPE torchpulse_run_steps_total counter",
           "# TYPE torchpulse_gpu_busy_ratio gauge",
           R"(torchpulse_gpu_clock_hertz{gpu="0"} 1755000000)",
           R"(torchpulse_gpu_memory_limit_bytes{gpu="0"} 85899345920)",
           R"(torchpulse_gpu_throttled{gpu="0",reason="power"} 1)",
           R"(torchpulse_run_steps_total{run="20260101-120000-train",rank="0"} 1204)",
           R"(torchpulse_run_step_duration_seconds{run="20260101-120000-train",rank="0"} 0.0755)",
           R"(torchpulse_run_finding{run="20260101-120000-train",finding="input-bound",severity="warning"} 1)",
           "torchpulse_runs_active 1",
       }) {
    EXPECT_THAT(split(text, '\n'), testing::Contains(line));
  }
}

TEST(Metrics, AbsentIsLeftOut) {
  const std::string text = Exporter().render(top::scenes::apple());
  EXPECT_THAT(text, Not(HasSubstr("gpu_memory_used")));
  EXPECT_THAT(text, Not(HasSubstr("part=\"cpu\"")));
  EXPECT_THAT(text, HasSubstr("torchpulse_host_power_watts{part=\"ane\"} 0\n"));
  EXPECT_THAT(text, HasSubstr("torchpulse_host_memory_pressure_level 1\n"));
}

TEST(Metrics, CountersAddUpBetweenScrapes) {
  top::Scene scene;
  Exporter exporter;
  const auto at = [&](int second, std::optional<double> busy) {
    scene.add({.time_ns = second * kSecond, .gpus = {{.busy = busy, .power_w = 100}}});
    return exporter.render(scene);
  };
  at(10, 1);
  at(12, 0.5);
  EXPECT_THAT(at(13, {}), Not(HasSubstr("busy_seconds")));
  const std::string text = at(14, 0.25);
  EXPECT_THAT(text, HasSubstr("torchpulse_gpu_busy_seconds_total{gpu=\"0\"} 1.25\n"));
  EXPECT_THAT(text, HasSubstr("torchpulse_gpu_energy_joules_total{gpu=\"0\"} 400\n"));
}

TEST(Metrics, LabelsAreEscapedBoundedAndUnique) {
  top::Scene scene = top::scenes::nvidia(2);
  top::RunNow& run = scene.runs[0];
  run.id = "a\"\\\n\xff" + std::string(500, 'x');
  run.findings.push_back(run.findings[0]);
  run.ranks[0].loss = NAN;
  run.ranks.resize(300, run.ranks[0]);
  for (int rank = 0; rank < 300; ++rank) run.ranks[rank].rank = rank, run.ranks[rank].local = rank >= 8;
  const std::string text = Exporter().render(scene);
  EXPECT_THAT(text, HasSubstr(R"({run="a\"\\\\x0a�xxx)"));
  EXPECT_THAT(text, HasSubstr("rank=\"8\"} NaN\n"));
  EXPECT_THAT(text, Not(testing::AnyOf(HasSubstr("rank=\"7\""), HasSubstr("rank=\"24\""), HasSubstr("python"))));
  std::set<std::string> series;
  for (const std::string& line : split(text, '\n')) {
    EXPECT_LT(line.size(), 200U);
    EXPECT_TRUE(series.insert(line.substr(0, line.rfind(' '))).second) << line;
  }
}

TEST(Metrics, AnEndedRunKeepsItsCountButCannotSeemStalled) {
  top::Scene scene = top::scenes::nvidia();
  scene.runs[0].status = Status::finished;
  const std::string text = Exporter().render(scene);
  EXPECT_THAT(text, HasSubstr("torchpulse_run_steps_total{"));
  EXPECT_THAT(text, HasSubstr("status=\"finished\"} 1\n"));
  EXPECT_THAT(text, HasSubstr("torchpulse_runs_active 0\n"));
  EXPECT_THAT(text, Not(HasSubstr("last_step_age")));
}

// So that the manual, the dashboard and the rules cannot drift from what is served.
TEST(Metrics, AreThoseThatAreDocumentedAndQueried) {
  const auto names_in = [](const std::string& text) {
    std::set<std::string> names;
    for (size_t at = text.find("torchpulse_"); at != std::string::npos; at = text.find("torchpulse_", at + 1)) {
      names.insert(text.substr(at, text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", at) - at));
    }
    return names;
  };
  const auto names_of = [&](const char* file) {
    return names_in(read_file(fs::path(TORCHPULSE_SOURCE_DIR) / file, kMiB));
  };
  top::Scene full = top::scenes::nvidia();
  full.reading.gpus[0].bandwidth_gb_s = full.reading.gpus[0].memory_allocated_bytes.emplace(1);
  full.runs[0].ranks[0].reserved_bytes = full.runs[0].ranks[0].process_bytes = 1;
  full.runs[0].ranks[0].requests = RequestPace{1, 1, 1, 1, 1};
  full.runs[0].ranks[0].padding_share = 1;
  const auto served = names_in(Exporter().render(full) + Exporter().render(top::scenes::apple()));
  EXPECT_THAT(names_of("docs/prometheus.md"), testing::ContainerEq(served));
  EXPECT_THAT(names_of("deploy/alerts.yml"), testing::IsSubsetOf(served));
  EXPECT_THAT(names_of("deploy/grafana-dashboard.json"), testing::IsSubsetOf(served));
}

}  // namespace
}  // namespace torchpulse::prometheus
