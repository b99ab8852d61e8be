#include "store/file_reader.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/process.h"
#include "store/database.h"
#include "store/documents.h"
#include "store/file_format.h"
#include "store/folder_lock.h"

namespace torchpulse {
namespace {

using file_format::Damaged;
using file_format::Row;

// So that no sum over steps can overflow.
void check_total_time(const std::vector<Step>& steps) {
  uint64_t total = 0;
  for (const Step& step : steps) {
    total += step.duration_ns() + step.sync_idle_ns + step.transfer_idle_ns + step.restart_ns;
    if (total > 4 * file_format::kMaxQuantity) throw Damaged("its steps take an impossible time");
  }
}

// Each segment has a step, and each step a segment. A recorder that could not write may have lost the last steps.
void check_segments(Rank& rank) {
  std::erase_if(rank.segments, [&rank](const Segment& segment) { return segment.first_step >= rank.step_count(); });
  int64_t previous = -1;
  for (const Segment& segment : rank.segments) {
    const bool in_order = previous < 0 ? segment.first_step == 0 : segment.first_step > previous;
    if (!in_order) throw Damaged("its segments are out of order");
    previous = segment.first_step;
  }
}

// The probe's own series go by their plain names, unless the script logs those.
void name_own_series(NamedSeries& scalars) {
  for (const std::string name : {"learning_rate", "gradient_norm"}) {
    if (auto own = scalars.extract("torchpulse:" + name)) scalars.try_emplace(name, std::move(own.mapped()));
  }
}

class RankReader {
 public:
  RankReader(Database& database, int64_t file_bytes)
      : file_bytes_(file_bytes),
        documents_(database.prepare("SELECT key, json FROM documents WHERE process = ? AND kind = ? ORDER BY key")),
        chunks_(database.prepare("SELECT name, first_row, row_count, checksum, data FROM chunks "
                                 "WHERE process = ? AND stream = ? AND last_key >= ? ORDER BY last_key, id")),
        last_key_(database.prepare("SELECT max(last_key) + 1 FROM chunks WHERE process = ? AND stream = 'steps'")) {}

  void read(int64_t process, Rank& rank, const LoadOptions& options) {
    process_ = process;
    read_steps(rank, options);
    check_total_time(rank.steps);
    const int64_t from_step = rank.first_step;
    const int64_t from_ns = from_step > 0 && !rank.steps.empty() ? rank.steps.front().start_ns : 0;
    each_row<Point>("loss", from_step, [&rank](const std::string&, const Point& point) {
      if (point.step < rank.first_step || point.step >= rank.step_count()) return;
      Step& step = rank.steps[static_cast<size_t>(point.step - rank.first_step)];
      step.loss = point.value;
      step.has_loss = true;
    });
    each_row<Point>("scalar", from_step, [&rank](auto& name, auto& point) { rank.scalars[name].push_back(point); });
    name_own_series(rank.scalars);
    each_row<Point>("phase", from_step, [&rank](auto& name, auto& point) { rank.named_phases[name].push_back(point); });
    each_row<MemorySample>("memory", from_ns, [&rank](auto&, auto& sample) { rank.memory.push_back(sample); });
    each_row<SensorSample>("sensors", from_ns, [&rank](auto&, auto& sample) { rank.sensors.push_back(sample); });
    each_row<GpuStep>("gpu", from_ns, [&rank](auto&, auto& step) { rank.gpu_steps.push_back(step); });
    read_documents("segment", rank.segments);
    check_segments(rank);
    read_documents("site", rank.sites);
    read_documents("stack", rank.stacks);
    read_documents("note", rank.notes);
    read_windows(rank, !options.last_steps);
  }

 private:
  template <typename T>
  void read_documents(std::string_view kind, std::vector<T>& values) {
    for (documents_.with(process_, kind); documents_.next();) values.push_back(from_document<T>(documents_.bytes(1)));
  }

  std::string_view chunk_data() const {
    const std::string_view data = chunks_.bytes(4);
    if (file_format::checksum(data) != chunks_.integer(3)) throw Damaged("a checksum is wrong");
    return data;
  }

  template <typename T, typename Visit>
  void each_row(std::string_view stream, int64_t from_key, Visit visit) {
    for (chunks_.with(process_, stream, from_key); chunks_.next();) {
      const std::string name(chunks_.bytes(0));
      file_format::decode_rows(chunk_data(), [&](const Row& row) {
        T value;
        file_format::unpack(row, value);
        visit(name, value);
      });
    }
  }

  void read_steps(Rank& rank, const LoadOptions& options) {
    last_key_.with(process_).next();
    const int64_t count = last_key_.integer(0);
    if (count < 0 || count > file_bytes_) throw Damaged("its count of steps is impossible");
    const int64_t wanted = std::clamp<int64_t>(options.last_steps.value_or(count), std::min<int64_t>(count, 1), count);
    rank.steps.reserve(static_cast<size_t>(wanted) + 4);
    const std::string_view stream = "steps";
    for (chunks_.with(process_, stream, count - wanted); chunks_.next();) {
      const int64_t first = chunks_.integer(1);
      if (rank.steps.empty() && first >= 0 && first <= count - wanted) rank.first_step = first;
      if (first != rank.step_count()) throw Damaged("some steps are missing");
      file_format::decode_rows(chunk_data(),
                               [&rank](const Row& row) { file_format::unpack(row, rank.steps.emplace_back()); });
    }
    if (rank.step_count() != count) throw Damaged("some steps are missing");
    each_row<file_format::ProvisionalStep>("provisional", 0, [&rank](auto&, auto& provisional) {
      Step& step = rank.steps.emplace_back(provisional.step);
      step.has_loss = provisional.loss.has_value();
      step.loss = provisional.loss.value_or(0);
    });
  }

  void read_windows(Rank& rank, bool with_kernels) {
    std::map<std::string, size_t> by_key;
    const std::string_view kind = "window";
    for (documents_.with(process_, kind); documents_.next();) {
      by_key[std::to_string(documents_.integer(0))] = rank.windows.size();
      rank.windows.push_back(from_document<KernelWindow>(documents_.bytes(1)));
    }
    if (!with_kernels) return;
    each_row<Kernel>("kernels", 0, [&](const std::string& key, const Kernel& kernel) {
      KernelWindow& window = rank.windows[by_key.at(key)];
      if (kernel.name >= window.names.size()) throw Damaged("a kernel has no name");
      window.kernels.push_back(kernel);
    });
    const auto read = [&]<typename T>(std::string_view stream, std::vector<T> KernelWindow::*rows) {
      each_row<T>(stream, 0,
                  [&](const std::string& key, const T& row) { (rank.windows[by_key.at(key)].*rows).push_back(row); });
    };
    read("work", &KernelWindow::work);
    read("idle", &KernelWindow::idle);
    read("spans", &KernelWindow::spans);
  }

  int64_t file_bytes_;
  int64_t process_ = 0;
  Statement documents_, chunks_, last_key_;
};

Error not_a_run(const fs::path& file) {
  return Error(fmt::format("{} is not a torchpulse run; `torchpulse runs` lists them", file.string()));
}

// A recorder that was killed could not say so. Its pid may since have gone to another process, or mean nothing here.
void notice_dead_recorder(RunInfo& info, const fs::path& file, time_t modified) {
  constexpr int64_t kSilenceSeconds = 120;
  if (info.status != Status::running) return;
  const bool local = info.host == host_name() && info.recorder_pid != 0;
  const bool silent = unix_ns() / kSecond - modified >= kSilenceSeconds;
  if (local && folder_is_locked(fs::absolute(file).parent_path())) return;
  if (!silent && (!local || process_exists(info.recorder_pid))) return;
  info.status = Status::killed;
  info.missing.emplace_back(
      "The recorder ended before it finished the run, so later steps and the exit status are missing.");
}

Run read_database(const fs::path& file, const LoadOptions* options) {
  Database database(file, options ? options->patience_ms : LoadOptions().patience_ms);
  database.execute("PRAGMA cache_size = -256; BEGIN");
  if (database.integer("PRAGMA application_id") != file_format::kApplicationId) throw not_a_run(file);
  const int64_t version = database.integer("PRAGMA user_version");
  if (version > file_format::kVersion) {
    throw Error(fmt::format("{} has the newer format {}, and this torchpulse reads up to {}; upgrade torchpulse",
                            file.string(), version, file_format::kVersion));
  }
  struct stat status {};
  stat(file.c_str(), &status);

  Run run;
  Statement info = database.prepare("SELECT json FROM documents WHERE process = -1 AND kind = 'run'");
  if (!info.next()) throw Damaged("its description is missing");
  try {
    run.info = from_document<RunInfo>(info.bytes(0));
    notice_dead_recorder(run.info, file, status.st_mtime);
    if (!options) return run;
    RankReader reader(database, status.st_size);
    Statement processes =
        database.prepare("SELECT process, json FROM documents WHERE kind = 'process' ORDER BY process");
    while (processes.next()) {
      reader.read(processes.integer(0), run.ranks.emplace_back(from_document<Rank>(processes.bytes(1))), *options);
    }
  } catch (const Error& error) {
    throw Damaged(error.what());
  }
  return run;
}

Run read_or_explain(const fs::path& file, const LoadOptions* options) {
  std::string cause;
  try {
    return read_database(file, options);
  } catch (const Error&) {
    throw;
  } catch (const DatabaseError& error) {
    if (error.not_a_database() && file.extension() != ".db") throw not_a_run(file);
    if (error.busy()) throw Error(fmt::format("{} is locked; let its recorder continue, and try again", file.string()));
    if (error.inaccessible()) {
      throw Error(fmt::format("cannot open {}: {}; check its permissions", file.string(), error.what()));
    }
    cause = error.what();
  } catch (const std::exception& error) {
    cause = error.what();
  }
  throw Error(fmt::format("{} is damaged ({}); copy it again or record a new run", file.string(), cause));
}

}  // namespace

Run read_run_file(const fs::path& file, const LoadOptions& options) { return read_or_explain(file, &options); }

RunInfo read_run_info(const fs::path& file) { return read_or_explain(file, nullptr).info; }

}  // namespace torchpulse
