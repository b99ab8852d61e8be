#include "store/reader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "store/catalog.h"
#include "store/file_reader.h"
#include "store/nodes.h"
#include "store/notes.h"

namespace torchpulse {
namespace {

// Many Python processes of a command can claim one rank: a launcher, a script that prepares data, an earlier attempt.
auto claim_to_rank(const Rank& process) {
  const bool trains = process.source >= StepSource::backward;
  return std::tuple(process.world_size > 1, trains, process.source >= StepSource::forward, process.step_count(),
                    last_note<ExceptionNote>(process).has_value(), process.last_event_ns);
}

std::vector<Rank> choose_ranks(std::vector<Rank> processes, RunInfo& info) {
  const bool distributed = std::any_of(processes.begin(), processes.end(), [](auto& p) { return p.world_size > 1; });
  std::stable_sort(processes.begin(), processes.end(), [](const Rank& a, const Rank& b) {
    return a.rank != b.rank ? a.rank < b.rank : claim_to_rank(a) > claim_to_rank(b);
  });
  std::vector<Rank> ranks;
  int others = 0;
  for (Rank& process : processes) {
    const bool taken = !ranks.empty() && ranks.back().rank == process.rank;
    if (!taken && (!distributed || process.world_size > 1)) {
      ranks.push_back(std::move(process));
    } else if (process.source >= StepSource::backward) {
      ++others;
    }
  }
  if (others > 0) {
    info.missing.push_back(
        fmt::format("Other processes of this command trained too ({}). The one with the most steps is shown; to see "
                    "each, give each "
                    "its own `torchpulse run`.",
                    others));
  }
  return ranks;
}

// Nodes that were given no --out have each made a folder, named by the time, beside this one.
std::string join_command(const Run& run) {
  constexpr size_t kMostFolders = 16;
  constexpr int64_t kClockSlack = 60 * kSecond;
  const fs::path parent = fs::path(run.folder).parent_path();
  if (parent.filename() != kRunsFolder) return "";
  std::vector<std::string> folders;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(parent, ignored)) {
    const auto files = run_files(entry.path());
    if (files.size() != 1 || files[0].filename() == "run.db") continue;
    try {
      const RunInfo other = read_run_info(files[0]);
      const bool overlaps = other.start_unix_ns < run.info.start_unix_ns + run.info.duration_ns + kClockSlack &&
                            run.info.start_unix_ns < other.start_unix_ns + other.duration_ns + kClockSlack;
      const bool is_rerun = other.host == run.info.host && other.recorder_pid != run.info.recorder_pid &&
                            (ended_before(other, run.info) || ended_before(run.info, other));
      if (overlaps && !is_rerun && other.name == run.info.name) folders.push_back(entry.path());
    } catch (const Error&) {
      continue;
    }
  }
  if (folders.size() < 2 || folders.size() > kMostFolders) return "";
  std::sort(folders.begin(), folders.end());
  return "torchpulse report " + shell_join(folders);
}

void notice_missing_ranks(Run& run, bool look_around) {
  constexpr size_t kListed = 16;
  const int world_size = run.main().world_size;
  if (static_cast<int>(run.ranks.size()) >= world_size || run.ranks.empty()) return;
  std::vector<std::string> absent;
  auto present = run.ranks.begin();
  for (int rank = 0; rank < world_size && absent.size() <= kListed; ++rank) {
    if (present != run.ranks.end() && present->rank == rank) {
      ++present;
    } else {
      absent.push_back(absent.size() < kListed ? std::to_string(rank) : "…");
    }
  }
  const std::string command = look_around ? join_command(run) : "";
  run.info.missing.push_back(
      fmt::format("Only {} of {} ranks are here (missing: {}). To join the other nodes, name their folders too{}",
                  run.ranks.size(), world_size, fmt::join(absent, ", "), command.empty() ? "." : ": " + command));
}

// The job runs while any node does, and has otherwise ended as its worst node did.
void merge_info(RunInfo& whole, const RunInfo& node) {
  if (whole.status != Status::running && (node.status == Status::running || node.status > whole.status)) {
    whole.status = node.status;
    whole.exit_code = node.exit_code;
    whole.signal = node.signal;
  }
  whole.oom_killed = whole.oom_killed || node.oom_killed;
  whole.duration_ns = std::max(whole.duration_ns, node.duration_ns);
  for (const std::string& sentence : node.missing) whole.missing.push_back(node.host + ": " + sentence);
}

std::vector<fs::path> files_of(const fs::path& path) {
  std::error_code failure;
  if (fs::is_regular_file(path, failure)) return {path};
  if (!fs::exists(path, failure)) {
    throw Error(fmt::format("{}: {}; `torchpulse runs` lists the runs", path.string(),
                            failure ? failure.message() : "no such run"));
  }
  std::vector<fs::path> files = run_files(path);
  if (files.empty()) {
    throw Error(fmt::format("{} is not a run: it holds no run.db; `torchpulse runs` lists the runs", path.string()));
  }
  return files;
}

// Each file once. One that cannot be read becomes a sentence, unless none can.
std::vector<Run> read_nodes(const std::vector<fs::path>& paths, const LoadOptions& options,
                            std::vector<std::string>& missing) {
  std::vector<fs::path> files;
  std::set<fs::path> seen;
  for (const fs::path& path : paths) {
    for (fs::path& file : files_of(path)) {
      std::error_code ignored;
      if (seen.insert(fs::weakly_canonical(file, ignored)).second) files.push_back(std::move(file));
    }
  }
  std::vector<Run> nodes;
  for (const fs::path& file : files) {
    try {
      nodes.push_back(read_run_file(file, options));
      nodes.back().folder = file.has_parent_path() ? file.parent_path().string() : ".";
    } catch (const Error& error) {
      missing.push_back(fmt::format("A node is left out: {}.", error.what()));
      if (missing.size() == files.size()) throw;
    }
  }
  return nodes;
}

void require_parts_of_one_job(const std::vector<Run>& nodes) {
  std::map<std::string, std::set<int>> ranks;  // by folder
  std::map<std::string, int> world_sizes;
  for (const Run& node : nodes) {
    for (const Rank& process : node.ranks) {
      if (process.world_size == 1 && process.step_count() == 0) continue;
      ranks[node.folder].insert(process.rank);
      world_sizes[node.folder] = std::max(world_sizes[node.folder], process.world_size);
    }
  }
  if (ranks.size() < 2) return;
  for (const auto& [folder, world_size] : world_sizes) {
    if (static_cast<int>(ranks[folder].size()) >= world_size) {
      throw Error(
          fmt::format("{} is a whole run, not a node of one; `torchpulse compare` sets two runs side by side", folder));
    }
    if (const auto& first = *world_sizes.begin(); world_size != first.second) {
      throw Error(fmt::format("{} is of a job with {} ranks, and {} of one with {}; name the folders of one job",
                              first.first, first.second, folder, world_size));
    }
  }
}

}  // namespace

Run load_runs(const std::vector<fs::path>& paths, const LoadOptions& options) {
  std::vector<std::string> missing;
  std::vector<Run> nodes = read_nodes(paths, options, missing);
  require_parts_of_one_job(nodes);
  if (const size_t dropped = drop_replaced_nodes(nodes)) {
    missing.push_back(
        fmt::format("The job was started more than once. The files of earlier starts ({}) are left out.", dropped));
  }
  align_nodes(nodes);

  Run run;
  std::vector<Rank> processes;
  for (Run& node : nodes) {
    if (run.folder.empty()) {
      run.folder = node.folder;
      run.info = node.info;
    } else {
      merge_info(run.info, node.info);
    }
    std::move(node.ranks.begin(), node.ranks.end(), std::back_inserter(processes));
  }
  run.info.missing.insert(run.info.missing.end(), missing.begin(), missing.end());
  run.ranks = choose_ranks(std::move(processes), run.info);
  notice_missing_ranks(run, paths.size() == 1 && !options.last_steps);
  return run;
}

Run load_run(const fs::path& path, const LoadOptions& options) { return load_runs({path}, options); }

}  // namespace torchpulse
