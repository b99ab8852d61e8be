#include "record/run_recorder.h"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <csignal>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "knowledge/device_kind.h"
#include "record/node.h"
#include "store/plan.h"

namespace torchpulse {
namespace {

constexpr int64_t kWriteGap = 500 * kMillisecond, kSitesGap = 2 * kSecond;
constexpr int64_t kLongestDrainGap = 100 * kMillisecond, kShortestDrainGap = 5 * kMillisecond;
// A short run needs its sensors often; a long one does not.
constexpr int64_t kEarlySensorGap = 200 * kMillisecond, kSensorGap = kSecond, kEarly = 15 * kSecond;
constexpr int64_t kLongestStart = 120 * kSecond;  // imports and compiling
constexpr int64_t kRestoringDelay = 2 * kSecond;
constexpr size_t kMaxProbes = 256;

std::string failure_sentence(const std::exception& error) {
  return fmt::format("The recorder failed ({}), so some steps may be missing.", error.what());
}

// Not fmt::print, which throws if stderr is closed.
void tell_user(const std::string& text) { write_all(STDERR_FILENO, "torchpulse: " + printable(text) + "\n"); }

}  // namespace

RunRecorder::RunRecorder(const fs::path& folder, RunInfo info)
    : info_(std::move(info)),
      origin_ns_(now_ns()),
      file_(prepare_file(folder)),
      writer_([this] {
        try {
          return std::make_unique<RunWriter>(file_, info_);
        } catch (...) {
          for (const fs::path& made : made_folders_) rmdir(made.c_str());
          throw;
        }
      }()),
      live_(folder),
      locations_(info_.working_folder),
      sensors_(*writer_, origin_ns_),
      drain_gap_ns_(kLongestDrainGap) {}

fs::path RunRecorder::prepare_file(const fs::path& folder) {
  const std::string name = file_name_for_node(info_.command);
  const auto existing = run_files(folder);
  if (!existing.empty() && (name == "run.db" || existing.back().filename() == "run.db")) {
    throw Error(fmt::format("{} already holds a run; choose another folder with --out", folder.string()));
  }
  std::error_code failure;
  for (fs::path path = folder; !path.empty() && path != path.root_path() && !fs::exists(path, failure);
       path = path.parent_path()) {
    made_folders_.push_back(path);
  }
  fs::create_directories(folder, failure);
  if (failure) {
    throw Error(
        fmt::format("cannot create {}: {}; choose another folder with --out", folder.string(), failure.message()));
  }
  return folder / name;
}

void RunRecorder::keep_events() { kept_events_.emplace(events_file()); }

void RunRecorder::discard() {
  if (kept_events_) unlink(events_file().c_str());
  writer_.reset();
  unlink(file_.c_str());
  for (const fs::path& made : made_folders_) rmdir(made.c_str());
}

void RunRecorder::accept_probes() {
  while (auto arrival = listener_.accept()) {
    // A process that comes again has called exec.
    retire([&arrival](int pid) { return pid == arrival->pid || !process_exists(pid); });
    if (probes_.size() == kMaxProbes) {
      gaps_.add(fmt::format("More than {} processes used PyTorch at once, and the rest are not recorded.", kMaxProbes));
      continue;
    }
    ProcessLog& log = logs_.emplace_back(*writer_, locations_, next_process_++, arrival->pid, origin_ns_,
                                         kept_events_ ? &*kept_events_ : nullptr);
    wire::Ring* ring = arrival->ring.get();
    probes_.push_back({std::move(arrival->ring), wire::RingReader(ring), &log});
  }
  if (listener_.has_refused()) {
    gaps_.add("A process of another user, or with another version of torchpulse, is not recorded.");
  }
}

void RunRecorder::drain() {
  uint64_t most = 0;
  for (Probe& probe : probes_) {
    const int64_t latest = now_ns() + kSecond;
    most = std::max(most, probe.reader.drain([&](const wire::Event& event, std::string_view text) {
      probe.log->feed(event, text, latest);
    }));
    const uint64_t lost = probe.reader.dropped() + probe.reader.unreadable();
    probe.log->rank().dropped_events = static_cast<int64_t>(lost) + probe.log->unreadable();
  }
  if (most > wire::kSlots / 8) drain_gap_ns_ = std::max(drain_gap_ns_ / 4, kShortestDrainGap);
  if (most < wire::kSlots / 32) drain_gap_ns_ = std::min(drain_gap_ns_ * 2, kLongestDrainGap);
}

void RunRecorder::sample_sensors() {
  std::vector<ProcessLog*> running;
  for (const Probe& probe : probes_) running.push_back(probe.log);
  sensors_.sample(running, info_);
}

// A sweep may start thousands of processes, one after another, so nothing of an ended one is kept.
void RunRecorder::retire(const std::function<bool(int pid)>& has_ended) {
  std::vector<ProcessLog*> ended;
  for (const Probe& probe : probes_) {
    if (has_ended(probe.log->rank().pid)) ended.push_back(probe.log);
  }
  if (ended.empty()) return;
  drain();
  for (ProcessLog* log : ended) {
    log->finish();
    gaps_.add(*log);
    sensors_.forget(log->number());
    std::erase_if(probes_, [log](const Probe& probe) { return probe.log == log; });
  }
  logs_.remove_if([this, main = main_log()](const ProcessLog& log) {
    return &log != main && std::none_of(probes_.begin(), probes_.end(), [&log](auto& p) { return p.log == &log; });
  });
}

const ProcessLog* RunRecorder::main_log() const {
  const auto claim = [](const ProcessLog& log) {
    return std::tuple(log.steps().step_count() > 0, log.steps().best_source() >= StepSource::backward, -log.rank().rank,
                      log.number());
  };
  const auto main = std::max_element(logs_.begin(), logs_.end(), [&](auto& a, auto& b) { return claim(a) < claim(b); });
  return main == logs_.end() ? nullptr : &*main;
}

std::vector<std::string> RunRecorder::missing(const std::string& write_failure) const {
  Gaps gaps = gaps_;
  for (const Probe& probe : probes_) gaps.add(*probe.log);
  if (writer_->restored()) gaps.add("The run's folder was deleted while it ran, and the run was written again.");
  if (writer_->overflowed() || !write_failure.empty()) {
    gaps.add(fmt::format("The run could not be written ({}), so later steps are missing.",
                         write_failure.empty() ? "for too long" : write_failure));
  }
  return gaps.sentences();
}

// A script that clears its output folder and makes it again must not find that we were quicker.
bool RunRecorder::awaits_restoring(int64_t now) {
  deleted_ns_ = writer_->deleted() ? std::optional(deleted_ns_.value_or(now)) : std::nullopt;
  return deleted_ns_ && now - *deleted_ns_ < kRestoringDelay;
}

void RunRecorder::write(bool final) {
  const int64_t now = now_ns();
  gaps_.watch_clocks(now, unix_ns());
  if (!final && awaits_restoring(now)) return;
  const bool with_sites = now >= next_sites_ns_;
  if (with_sites) {
    next_sites_ns_ = now + kSitesGap;
    live_.refresh();
  }
  for (const Probe& probe : probes_) probe.log->write(with_sites);
  if (kept_events_ && !kept_events_->flush())
    gaps_.add("The events could not all be written, so their file ends early.");
  if (!final) info_.duration_ns = now - origin_ns_;
  writer_->restore_if_deleted();
  info_.missing = missing("");
  writer_->put_info(info_);
  try {
    writer_->commit();
  } catch (const DatabaseError& error) {
    if (error.busy() && !final) return;
    info_.missing = missing(error.what());
    writer_->put_info(info_);
    writer_->commit_info();
  }
}

bool RunRecorder::work(int wake_fd) {
  bool wrote = false;
  catch_up();
  try {
    const int64_t now = now_ns();
    if (first_step_ns_ == 0 &&
        std::any_of(probes_.begin(), probes_.end(), [](auto& p) { return p.log->steps().totals().steps > 0; })) {
      first_step_ns_ = now;
    }
    if (now >= next_sensors_ns_) {
      const bool early = first_step_ns_ > 0 ? now - first_step_ns_ < kEarly : now - origin_ns_ < kLongestStart;
      next_sensors_ns_ = now + (early ? kEarlySensorGap : kSensorGap) - drain_gap_ns_ / 2;
      sample_sensors();
    }
    if ((wrote = now >= next_write_ns_)) {
      next_write_ns_ = now + kWriteGap - drain_gap_ns_ / 2;
      retire([](int pid) { return !process_exists(pid); });
      write(false);
    }
  } catch (const DatabaseError&) {
    // The next write tries again.
  } catch (const std::exception& error) {
    gaps_.add(failure_sentence(error));
  }
  std::array<pollfd, 2> sources = {{{listener_.fd(), POLLIN, 0}, {wake_fd, POLLIN, 0}}};
  poll(sources.data(), sources.size(), static_cast<int>(drain_gap_ns_ / kMillisecond));
  return wrote;
}

Progress RunRecorder::progress() {
  progress_.elapsed_ns = now_ns() - origin_ns_;
  const ProcessLog* main = main_log();
  if (!main) return progress_;
  const StepTotals totals = main->steps().totals();
  if (totals.steps < totals_shown_.steps || totals.source != totals_shown_.source) totals_shown_ = {};
  if (const auto time = static_cast<double>(totals.time_ns - totals_shown_.time_ns);
      time > 0 && totals.steps > totals_shown_.steps) {
    progress_.step_ms = time / kMillisecond / static_cast<double>(totals.steps - totals_shown_.steps);
    const auto samples = static_cast<double>(totals.samples - totals_shown_.samples);
    progress_.samples_per_s = samples > 0 ? std::optional(samples / time * kSecond) : std::nullopt;
  }
  totals_shown_ = totals;
  const bool on_gpu = is_known_gpu(device_kind(main->rank().device.type));
  progress_.steps = main->steps().step_count();
  progress_.outlook =
      outlook_by(main->plan(), progress_.steps, main->steps().steps_of_all_sources(), main->rank().last_event_ns);
  progress_.loss = totals.loss;
  progress_.requests = totals.source == StepSource::forward ? main->request_pace() : std::nullopt;
  progress_.gpu_busy = on_gpu ? sensors_.gpu_busy(main->number()) : std::nullopt;
  progress_.memory_bytes = on_gpu ? totals.memory.allocated_bytes : totals.memory.process_bytes;
  return progress_;
}

void RunRecorder::catch_up() {
  try {
    accept_probes();
    drain();
  } catch (const std::exception& error) {
    gaps_.add(failure_sentence(error));
  }
}

void RunRecorder::suspend(const std::function<void()>& stop) {
  constexpr int64_t kWakingTime = 500 * kMillisecond;
  catch_up();
  const int64_t start = now_ns();
  stop();
  const int64_t end = now_ns();
  // A launcher's workers may be out of the signal's reach.
  const auto ran_on = [end](const Probe& probe) {
    return probe.reader.next_time_ns().value_or(end) < end - kWakingTime;
  };
  if (end - start < 2 * kWakingTime || std::any_of(probes_.begin(), probes_.end(), ran_on)) return;
  origin_ns_ += end - start;
  for (const Probe& probe : probes_) probe.log->skip(end - start);
  sensors_.skip(end - start);
  gaps_.add_suspension(end - start);
}

void RunRecorder::notice_survivors() {
  catch_up();
  for (const Probe& probe : probes_) {
    probe.log->write(false);
    if (probe.log->steps().best_source() < StepSource::forward || !read_process(probe.log->rank().pid)) continue;
    gaps_.add("Training went on in the background after the command had ended, and its later steps are missing.");
  }
}

void RunRecorder::finish(const Exit& exit) {
  constexpr int kFinalPatienceMs = 10'000;
  info_.duration_ns = now_ns() - origin_ns_;
  info_.exit_code = exit.code;
  info_.signal = exit.signal;
  // A shell in between reports a signal as 128 plus its number. A process that was not our child just vanishes.
  const bool sigkill = exit.signal == SIGKILL || exit.code == 128 + SIGKILL || (!exit.signal && !exit.code);
  info_.status = exit.signal || sigkill ? Status::killed : exit.ok() ? Status::finished : Status::failed;
  try {
    info_.oom_killed = sigkill && sensors_.saw_oom_kill();
    catch_up();
    sample_sensors();
    retire([](int) { return true; });
  } catch (const std::exception& error) {
    gaps_.add(failure_sentence(error));
  }
  try {
    writer_->set_patience(kFinalPatienceMs);
    write(true);
  } catch (const std::exception& error) {
    tell_user(fmt::format("the end of the run could not be written to {}: {}", file_.string(), error.what()));
  }
  if (writer_->displaced()) {
    tell_user(fmt::format("another run has taken {}, so this one is in {}", file_.parent_path().string(),
                          writer_->file().parent_path().string()));
  }
}

}  // namespace torchpulse
