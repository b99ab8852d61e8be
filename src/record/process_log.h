#pragma once

#include "record/event_file.h"
#include "record/locations.h"
#include "record/note_log.h"
#include "record/step_log.h"
#include "record/window_log.h"

namespace torchpulse {

// Everything that one probe reports. It trusts none of it.
class ProcessLog {
 public:
  // Events carry the machine's clock, on which the run began at `origin_ns`. `kept`, if given, gets each of them.
  ProcessLog(RunWriter& writer, Locations& locations, int process, int pid, int64_t origin_ns,
             EventFileWriter* kept = nullptr);
  ProcessLog(const ProcessLog&) = delete;
  ProcessLog& operator=(const ProcessLog&) = delete;

  // An event from the probe. One from after `latest_ns`, on the machine's clock, is garbage.
  void feed(wire::Event event, std::string_view text, int64_t latest_ns);
  // An event in the form in which it is kept: on the run's clock, with its source lines, and without secrets.
  void take(const wire::Event& event, std::string_view text);
  void write(bool with_sites);
  void finish();
  // Leaves so much of the machine's time, from now on, out of the run's.
  void skip(int64_t ns) { origin_ns_ += ns; }

  int number() const { return process_; }
  // Without its series.
  Rank& rank() { return rank_; }
  const Rank& rank() const { return rank_; }
  // As of the last write.
  const StepReading& steps() const { return steps_.reading(); }
  std::optional<PlanNote> plan() const { return notes_.plan(); }
  const std::string& gpu_uuid() const { return gpu_uuid_; }
  // The type of GPU that its PyTorch was built for, or "cpu".
  const std::string& built_for() const { return built_for_; }
  int64_t unreadable() const { return unreadable_; }
  // Sentences on what its record lacks.
  std::vector<std::string> missing() const;

 private:
  std::string site_document(const wire::SiteDefinition& definition, std::string_view text);
  std::optional<std::string> note_document(std::string_view text);
  void define(const wire::Event& event, std::string_view text);
  void take_note(Note note, int64_t time_ns);
  void take_process_note(const ProcessNote& note);
  void take_stall(const wire::Stall& stall, std::string_view stack, int64_t time_ns);
  void count_batches(const wire::Event& event);

  RunWriter& writer_;
  Locations& locations_;
  EventFileWriter* kept_;
  int process_;
  int64_t origin_ns_;
  Rank rank_;
  std::string gpu_uuid_, built_for_;
  Definitions definitions_;
  NoteLog notes_;
  StepLog steps_;
  WindowLog windows_;
  std::vector<std::string> missing_;
  int64_t unreadable_ = 0, calls_on_other_threads_ = 0;
  int64_t fetching_from_ = 0, fetching_since_ns_ = 0;
  bool awaits_first_batch_ = false;
};

}  // namespace torchpulse
