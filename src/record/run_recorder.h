#pragma once

#include <list>

#include "record/gaps.h"
#include "record/recorder.h"
#include "record/sensor_log.h"
#include "store/catalog.h"
#include "wire/channel.h"

namespace torchpulse {

// One run being recorded: it takes in probes, reads them and the sensors, and writes the file. It starts no command.
class RunRecorder {
 public:
  // Throws Error, leaving nothing behind, if the folder cannot take the run.
  RunRecorder(const fs::path& folder, RunInfo info);

  // From now on each event also goes to a file beside the run's. Throws Error if that cannot be created.
  void keep_events();

  // The value of TORCHPULSE_SOCKET.
  const std::string& address() const { return listener_.address(); }
  bool has_probe() const { return !logs_.empty(); }
  Locations& locations() { return locations_; }

  // Does what is due, and sleeps until more is or `wake_fd` can be read. True if it has just written the file.
  // It never throws: a failure becomes a sentence in the run.
  bool work(int wake_fd);
  // The next work() writes the file, with the totals of the lines too.
  void write_everything_next() {
    next_write_ns_ = 0;
    next_sites_ns_ = 0;
  }
  Progress progress();

  // The command has been stopped. Calls `stop`, which returns once it goes on, and leaves that time out of the run.
  void suspend(const std::function<void()>& stop);

  // The command has ended: the run then says so if a process that it started still trains.
  void notice_survivors();
  // Reads the last events and closes the run.
  void finish(const Exit& exit);
  // Removes the file, and the folders that were made for it.
  void discard();

 private:
  struct Probe {
    wire::MappedRing ring;
    wire::RingReader reader;
    ProcessLog* log;
  };

  fs::path prepare_file(const fs::path& folder);
  fs::path events_file() const { return fs::path(file_).replace_extension(".events"); }
  void accept_probes();
  void drain();
  void catch_up();
  void sample_sensors();
  void retire(const std::function<bool(int pid)>& has_ended);
  const ProcessLog* main_log() const;
  bool awaits_restoring(int64_t now);
  void write(bool final);
  std::vector<std::string> missing(const std::string& write_failure) const;

  RunInfo info_;
  int64_t origin_ns_;
  wire::Listener listener_;
  std::vector<fs::path> made_folders_;
  fs::path file_;
  std::unique_ptr<RunWriter> writer_;
  std::optional<EventFileWriter> kept_events_;
  LiveRun live_;
  Locations locations_;
  SensorLog sensors_;
  std::list<ProcessLog> logs_;  // of the probes, and of the main process also once it has ended
  std::vector<Probe> probes_;
  int next_process_ = 0;

  int64_t drain_gap_ns_, next_sensors_ns_ = 0, next_write_ns_ = 0, next_sites_ns_ = 0, first_step_ns_ = 0;

  std::optional<int64_t> deleted_ns_;
  Gaps gaps_;  // but for those of the processes that still run
  StepTotals totals_shown_;
  Progress progress_;
};

}  // namespace torchpulse
