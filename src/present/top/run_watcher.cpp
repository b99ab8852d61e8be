#include "present/top/run_watcher.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "analysis/outlook.h"
#include "analysis/report.h"
#include "analysis/requests.h"
#include "analysis/tokens.h"
#include "base/clock.h"
#include "base/process.h"
#include "base/text.h"
#include "store/catalog.h"
#include "store/reader.h"

namespace torchpulse::top {
namespace {

// How much of a run one kind of look loads, and how long it rests afterwards.
struct Refresh {
  int64_t span_ns, fewest_steps, most_steps;
  int64_t shortest_rest_ns, longest_rest_ns;
  int64_t rest_factor;  // on its cost
};
constexpr Refresh kFigures{5 * kSecond, 10, 500, 0, 5 * kSecond, 800};
constexpr Refresh kFindings{600 * kSecond, 30, 10'000, 3 * kSecond, 30 * kSecond, 2000};

constexpr int kLockPatienceMs = 300;  // a recorder may be suspended in the middle of a write
constexpr size_t kMaxWatchedRuns = 64;
constexpr int kMaxIdColumns = 64;
constexpr size_t kTrendPoints = 12;

Run load_end(const RunNow& run, const Refresh& refresh) {
  const auto ranks = std::max<int64_t>(std::ssize(run.ranks), 1);
  double steps = static_cast<double>(std::max(refresh.most_steps / ranks, refresh.fewest_steps));
  if (!run.ranks.empty() && run.ranks[0].step_ms > 0) {
    const double in_span = static_cast<double>(refresh.span_ns) / kMillisecond / *run.ranks[0].step_ms;
    steps = std::clamp(in_span, static_cast<double>(refresh.fewest_steps), steps);
  }
  return load_run(run.folder, {.last_steps = std::llround(steps), .patience_ms = kLockPatienceMs});
}

// Does the work, and returns when it is due again.
template <typename Work>
int64_t paced(const Refresh& refresh, int64_t time_ns, const Work& work) {
  const int64_t start_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
  work();
  const int64_t cost_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
  return time_ns + std::clamp(cost_ns * refresh.rest_factor, refresh.shortest_rest_ns, refresh.longest_rest_ns);
}

// A job that was suspended with Ctrl-Z takes its recorder with it, and only the file's age shows that.
int64_t silence_of(const fs::path& folder) {
  time_t newest = 0;
  for (const fs::path& file : run_files(folder)) {
    struct stat status {};
    if (stat(file.c_str(), &status) == 0) newest = std::max(newest, status.st_mtime);
  }
  return newest == 0 ? 0 : std::max<int64_t>(unix_ns() - (newest + 1) * kSecond, 0);
}

void keep_recent_steps(Rank& rank) {
  if (std::ssize(rank.steps) <= kFigures.fewest_steps) return;
  const int64_t from_ns = rank.steps.back().end_ns() - kFigures.span_ns;
  const auto first = std::find_if(rank.steps.begin(), rank.steps.end() - kFigures.fewest_steps,
                                  [from_ns](const Step& step) { return step.start_ns >= from_ns; });
  rank.first_step += first - rank.steps.begin();
  rank.steps.erase(rank.steps.begin(), first);
}

void update_figures(RunNow& now) {
  Run run = load_end(now, kFigures);
  now.name = run.info.name;
  now.device = run.ranks.empty() ? "" : run.main().device.type;
  now.status = run.info.status;
  now.start_unix_ns = run.info.start_unix_ns;
  now.duration_ns = run.info.duration_ns;
  const int64_t silence_ns = now.status == Status::running ? silence_of(now.folder) : 0;
  std::vector<RankNow> ranks;
  for (Rank& rank : run.ranks) {
    RankNow& added = ranks.emplace_back(rank_now(std::move(rank), run.info, silence_ns));
    // A loss is read only now and then where reading it would cost a wait.
    for (const RankNow& before : now.ranks) {
      if (!added.loss && before.pid == added.pid && before.rank == added.rank) added.loss = before.loss;
    }
  }
  now.ranks = std::move(ranks);
}

void update_findings(RunNow& now) {
  const Run run = load_end(now, kFindings);
  Report report = analyze(run);
  now.findings = std::move(report.findings);
  now.loss_trend = loss_trend(latest_view(run.main()));
  if (!now.ranks.empty() && !now.ranks[0].loss) now.ranks[0].loss = report.summary.last_loss;
}

}  // namespace

RankNow rank_now(Rank rank, const RunInfo& info, int64_t silence_ns) {
  RankNow now{.rank = rank.rank, .pid = rank.pid, .steps = rank.step_count()};
  now.local = rank.world_size == 1 || rank.host == host_name();
  const auto with_loss = std::find_if(rank.steps.rbegin(), rank.steps.rend(), [](auto& step) { return step.has_loss; });
  if (with_loss != rank.steps.rend()) now.loss = with_loss->loss;
  if (!rank.memory.empty()) {
    now.allocated_bytes = rank.memory.back().allocated_bytes;
    now.reserved_bytes = rank.memory.back().reserved_bytes;
    now.process_bytes = rank.memory.back().process_bytes;
  }
  if (!rank.sensors.empty() && rank.sensors.back().process_bytes) now.process_bytes = rank.sensors.back().process_bytes;
  if (rank.steps.empty()) return now;

  now.outlook = outlook_of(rank, info.status);
  if (rank.segments.size() > 1) now.steps = steps_of_source(rank, rank.segments.back().source);
  rank = latest_view(std::move(rank));
  std::vector<Request> requests = inference_requests(rank);
  const bool is_served = !requests.empty() && requests.back().has(Request::kServed);
  if (requests.size() > RequestPace::kLatest) requests.erase(requests.begin(), requests.end() - RequestPace::kLatest);
  now.requests = pace_of(std::move(requests));
  keep_recent_steps(rank);
  const Summary summary = summarize(rank);
  // A server's pauses are no part of its work, and none of them is overdue.
  if (is_served) return now;
  now.since_step_ns = std::max<int64_t>(info.duration_ns + silence_ns - rank.steps.back().end_ns(), 0);
  if (!(summary.mean_ms > 0)) return now;
  now.step_ms = summary.mean_ms;
  now.phases = summary.phases;
  const double overdue_ns = std::max(5.0 * kSecond, 5 * *summary.mean_ms * kMillisecond);
  now.paused = info.status == Status::running && static_cast<double>(*now.since_step_ns) > overdue_ns;
  now.steps_per_s = now.paused ? 0 : 1000 / *summary.mean_ms;
  if (summary.samples_per_s) now.samples_per_s = now.paused ? 0 : *summary.samples_per_s;
  if (const auto tokens = now.requests ? std::nullopt : tokens_of(rank, summary)) {
    now.padding_share = tokens->padding_share;
    if (tokens->per_s) now.tokens_per_s = now.paused ? 0 : *tokens->per_s;
  }
  if (!now.paused) now.gpu_busy = summary.gpu_busy;
  if (now.paused && now.outlook) now.outlook->time_left_ns.reset();
  return now;
}

std::vector<double> loss_trend(const Rank& rank) {
  std::vector<double> losses;
  for (const Step& step : rank.steps) {
    if (step.has_loss && std::isfinite(step.loss)) losses.push_back(step.loss);
  }
  std::vector<double> means(std::min(losses.size(), kTrendPoints));
  for (size_t i = 0; i < means.size(); ++i) {
    const size_t from = i * losses.size() / means.size(), to = (i + 1) * losses.size() / means.size();
    for (size_t j = from; j < to; ++j) means[i] += losses[j] / static_cast<double>(to - from);
  }
  return means;
}

void RunWatcher::watch(const fs::path& folder) {
  const auto known = watched_.find(folder);
  if (known != watched_.end() && !known->second.ended_ns) return;
  if (known != watched_.end()) watched_.erase(known);  // a new run in an old one's folder
  if (watched_.size() >= kMaxWatchedRuns) {
    const auto ended =
        std::find_if(watched_.begin(), watched_.end(), [](auto& entry) { return entry.second.ended_ns; });
    if (ended == watched_.end()) return;
    watched_.erase(ended);
  }
  const fs::path normal = (folder / "").lexically_normal().parent_path();
  const std::string name = clip(printable(normal.filename().string()), kMaxIdColumns);
  std::string id = name;
  const auto same_id = [&id](const auto& entry) { return entry.second.run.id == id; };
  for (int number = 2; std::any_of(watched_.begin(), watched_.end(), same_id); ++number) {
    id = fmt::format("{}#{}", name, number);
  }
  watched_[folder].run = {.id = id, .folder = normal.string(), .name = name};
}

void RunWatcher::refresh(Watched& watched, int64_t time_ns) {
  RunNow& run = watched.run;
  try {
    if (time_ns < watched.next_figures_ns) return;
    watched.next_figures_ns = paced(kFigures, time_ns, [&run] { update_figures(run); });
    run.problem.clear();
    if (time_ns < watched.next_findings_ns) return;
    watched.next_findings_ns = paced(kFindings, time_ns, [&run] { update_findings(run); });
  } catch (const std::exception& error) {
    run.problem = error.what();
    watched.next_figures_ns = time_ns + kSecond;
  }
}

std::vector<RunNow> RunWatcher::update(const std::vector<fs::path>& live, int64_t time_ns) {
  for (const fs::path& folder : live) watch(folder);
  std::erase_if(watched_, [&](const auto& entry) {
    return entry.second.ended_ns && time_ns - *entry.second.ended_ns >= linger_ns_;
  });
  std::vector<RunNow> runs;
  for (auto& [folder, watched] : watched_) {
    if (std::find(live.begin(), live.end(), folder) != live.end()) {
      refresh(watched, time_ns);
    } else if (!watched.ended_ns) {
      watched.ended_ns = time_ns;
      watched.next_figures_ns = watched.next_findings_ns = 0;
      refresh(watched, time_ns);
    }
    // One that has ended here without saying how is gone, or goes on at other nodes.
    if (!watched.ended_ns || watched.run.status != Status::running) runs.push_back(watched.run);
  }
  std::sort(runs.begin(), runs.end(), [](const RunNow& a, const RunNow& b) {
    return std::tie(a.start_unix_ns, a.id) < std::tie(b.start_unix_ns, b.id);
  });
  return runs;
}

}  // namespace torchpulse::top
