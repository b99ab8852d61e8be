#pragma once

#include "record/locations.h"
#include "record/step_log.h"
#include "store/notes.h"

namespace torchpulse {

// Everything that one probe reports. It trusts none of it.
class ProcessLog {
 public:
  // Events carry the machine's clock, on which the run began at `origin_ns`.
  ProcessLog(RunWriter& writer, Locations& locations, int process, int pid, int64_t origin_ns);
  ProcessLog(const ProcessLog&) = delete;
  ProcessLog& operator=(const ProcessLog&) = delete;

  // An event from after `latest_ns`, on the machine's clock, is garbage.
  void feed(wire::Event event, std::string_view text, int64_t latest_ns);
  void write(bool with_sites);
  void finish();
  // Leaves so much of the machine's time, from now on, out of the run's.
  void skip(int64_t ns) { origin_ns_ += ns; }

  int number() const { return process_; }
  // Without its series.
  Rank& rank() { return rank_; }
  const Rank& rank() const { return rank_; }
  const StepLog& steps() const { return steps_; }
  const std::string& gpu_uuid() const { return gpu_uuid_; }
  // The type of GPU that its PyTorch was built for, or "cpu".
  const std::string& built_for() const { return built_for_; }
  int64_t unreadable() const { return unreadable_; }
  // Sentences on what its record lacks.
  const std::vector<std::string>& missing() const { return missing_; }

 private:
  void read_note(const wire::Event& event, std::string_view text);
  void read_process_note(const ProcessNote& note);
  void store_note(Note note);
  void store_window(const wire::Event& done);

  RunWriter& writer_;
  Locations& locations_;
  int process_;
  int64_t origin_ns_;
  Rank rank_;
  std::string gpu_uuid_, built_for_;
  Definitions definitions_;
  StepLog steps_;
  std::vector<std::string> missing_;
  int64_t unreadable_ = 0;

  std::map<std::string, int> notes_by_kind_;
  std::map<std::pair<std::string, int64_t>, int64_t> note_keys_;  // a later note with the same id replaces the earlier
  std::map<int64_t, LoaderNote> idle_loaders_;                    // not yet seen to train
  int64_t next_note_key_ = 0, windows_ = 0;
  std::vector<wire::Event> kernels_;
};

}  // namespace torchpulse
