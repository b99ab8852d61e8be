// What the executable needs for 5,000 runs, and for one run of 10 million steps.
//
//   large_runs PATH/TO/torchpulse [RUNS [STEPS]]
//
// The targets: `runs` within 1 s, `report` of the latest within 0.3 s, and the long run's report within 300 MB, with
// the figures that it has when all of it is in memory. The exit status is 1 if one is missed.
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/time.h>

#include <algorithm>

#include "base/error.h"
#include "base/process.h"
#include "present/sample_run.h"
#include "store/catalog.h"
#include "store/reader.h"
#include "store/save.h"
#include "store/writer.h"

namespace torchpulse {
namespace {

struct Cost {
  double wall_s = 0, cpu_s = 0;
  double peak_mb = 0;  // of any command so far
  std::string output;
};

rusage children_usage() {
  rusage usage{};
  getrusage(RUSAGE_CHILDREN, &usage);
  return usage;
}

double cpu_seconds(const rusage& usage) {
  return static_cast<double>(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
         static_cast<double>(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

Cost cost_of(const std::vector<std::string>& words) {
#ifdef __APPLE__
  constexpr double kBytesOfMaxRss = 1;
#else
  constexpr double kBytesOfMaxRss = 1024;
#endif
  const rusage before = children_usage();
  const int64_t start_ns = now_ns();
  const Captured result = capture({.words = words}, 3600 * kSecond);
  const double wall_s = static_cast<double>(now_ns() - start_ns) / kSecond;
  if (!result.exit.ok()) throw Error(result.err);
  const rusage after = children_usage();
  return {wall_s, cpu_seconds(after) - cpu_seconds(before), static_cast<double>(after.ru_maxrss) * kBytesOfMaxRss / 1e6,
          result.out};
}

// The median of five.
Cost usual_cost_of(const std::vector<std::string>& words) {
  std::vector<Cost> costs(5);
  for (Cost& cost : costs) cost = cost_of(words);
  std::sort(costs.begin(), costs.end(), [](const Cost& a, const Cost& b) { return a.wall_s < b.wall_s; });
  return costs[2];
}

bool show(std::string_view what, const Cost& cost, std::string_view target = "", bool is_met = true) {
  fmt::print("{:<50}{:>8.3f} s{:>8.3f} CPU-s{:>7.0f} MB  {}{}\n", what, cost.wall_s, cost.cpu_s, cost.peak_mb, target,
             is_met ? "" : "  MISSED");
  std::fflush(stdout);
  return is_met;
}

// Copies of a run from a real GPU, an hour apart.
bool measure_many_runs(const std::string& program, int count) {
  Run run = load_run(fs::path(TORCHPULSE_SOURCE_DIR) / "tests/fixtures/gpu/healthy.db");
  std::vector<std::pair<fs::path, time_t>> ends;
  make_runs_folder();
  for (int i = 0; i < count; ++i) {
    run.info.start_unix_ns = (1'700'000'000 + int64_t{i} * 3600) * kSecond;
    run.info.name = fmt::format("train{}.py", i);
    const fs::path folder = fs::path(kRunsFolder) / format_local_time(run.info.start_unix_ns, "%Y%m%d-%H%M%S-train");
    const fs::path unique = fmt::format("{}{}", folder.string(), i);
    save_run(run, unique);
    ends.emplace_back(unique / "run.db", (run.info.start_unix_ns + run.info.duration_ns) / kSecond);
  }
  show(fmt::format("runs, {} of an earlier release, the first time", count), cost_of({program, "runs"}));
  const Cost table = usual_cost_of({program, "runs"}), json = usual_cost_of({program, "runs", "--json"});
  const bool is_whole = std::count(table.output.begin(), table.output.end(), '\n') == count + 1;
  bool met = show("runs", table, "target 1 s", table.wall_s <= 1 && is_whole);
  met &= show("runs --json", json, "target 1 s", json.wall_s <= 1);

  const auto report_latest = [&](std::string_view what) {
    const Cost cost = usual_cost_of({program, "report"});
    return show(what, cost, "target 0.3 s", cost.wall_s <= 0.3 && cost.output.find(run.info.name) != std::string::npos);
  };
  met &= report_latest("report of the latest, all just copied");
  for (const auto& [file, end] : ends) {
    const timeval times[] = {{end, 0}, {end, 0}};
    utimes(file.c_str(), times);
  }
  return report_latest("report of the latest") && met;
}

// Piece by piece, since a child's peak of memory starts at its parent's. Each step has a loss and a logged value.
void write_long_run(const fs::path& folder, int64_t steps) {
  constexpr int kPiece = 50'000;
  Run run = samples::paced_run({.steps = 0});
  fs::create_directories(folder);
  RunWriter writer(folder / "run.db", run.info);
  writer.put_rank(0, run.main());
  int64_t offset_ns = 0;
  for (int64_t done = 0; done < steps; done += kPiece) {
    Run piece = samples::paced_run({.steps = static_cast<int>(std::min<int64_t>(kPiece, steps - done)),
                                    .step_ms = 5,
                                    .noise = 0.1,
                                    .stall_period = 5000,
                                    .stall_ms = 8000,
                                    .seed = static_cast<uint64_t>(done)});
    samples::add_readings(piece, kSecond);
    int64_t number = done;
    for (Step step : piece.main().steps) {
      step.start_ns += offset_ns;
      writer.add_step(0, step);
      writer.add_scalar(0, "accuracy", {number++, 1 / step.loss});
    }
    for (SensorSample sample : piece.main().sensors) {
      sample.time_ns += offset_ns;
      if (sample.time_ns <= offset_ns + piece.info.duration_ns) writer.add_sensors(0, sample);
    }
    for (MemorySample sample : piece.main().memory) {
      sample.time_ns += offset_ns;
      sample.step += done;
      writer.add_memory(0, sample);
    }
    offset_ns += piece.info.duration_ns - kSecond;
    writer.commit();
  }
  run.info.duration_ns = offset_ns + kSecond;
  writer.put_info(run.info);
  writer.commit();
}

bool measure_long_run(const std::string& program, int64_t steps) {
  write_long_run("long", steps);
  const Cost cost = cost_of({program, "report", "long", "--json"});
  const bool met =
      show(fmt::format("report of {} steps", format_count(steps)), cost, "target 300 MB", cost.peak_mb <= 300);
  const Cost baseline = cost_of({"sh", "-c", R"(ulimit -f 1 && exec "$0" report long --json)", program});
  return show("the same, allowed no temporary file", baseline, "target: equal figures",
              baseline.output == cost.output) &&
         met;
}

}  // namespace
}  // namespace torchpulse

int main(int count, char** words) {
  using namespace torchpulse;
  try {
    if (count < 2) throw Error("usage: large_runs PATH/TO/torchpulse [RUNS [STEPS]]");
    const std::string program = fs::absolute(words[1]);
    const int runs = count > 2 ? std::stoi(words[2]) : 5000;
    const int64_t steps = count > 3 ? std::stoll(words[3]) : 10'000'000;
    const TemporaryFolder folder;
    fs::current_path(folder.path());
    const bool many_met = runs == 0 || measure_many_runs(program, runs);
    const bool long_met = steps == 0 || measure_long_run(program, steps);
    return many_met && long_met ? 0 : 1;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 2;
  }
}
