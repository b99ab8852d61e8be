#pragma once

#include <functional>
#include <set>

#include "store/notes.h"
#include "store/writer.h"

namespace torchpulse {

// One process's notes. They are kept, since what is known of a note's step and of a loader's use can change later.
class NoteLog {
 public:
  NoteLog(RunWriter& writer, int process) : writer_(writer), process_(process) {}

  // The note's key, unless there are too many of its kind. It replaces an earlier model or loader of the same id,
  // and an earlier plan.
  std::optional<int64_t> add(Note note);
  void set_step(int64_t key, int64_t step);
  std::optional<PlanNote> plan() const;

  // The pause of the latest stall note is over, unless that is known already.
  void end_stall(int64_t time_ns, bool raised) {
    if (open_stall_) close_stall(time_ns, raised);
  }

  // A loader's length is counted, where asking for it would run the script's code.
  // Each takes the time that the call took: iter(loader), a next() that gave a batch, or one that gave none.
  void begin_pass(int64_t loader, int64_t duration_ns);
  void count_batch(int64_t loader, int64_t duration_ns);
  void end_pass(int64_t loader, int64_t duration_ns);
  // In its present pass.
  bool has_given_no_batch(int64_t loader) const {
    return loaders_.contains(loader) && loaders_.at(loader).batches == 0;
  }

  // Puts what has changed into the writer. `trains` says whether a loader feeds the steps.
  void write(const std::function<bool(int64_t loader)>& trains);

 private:
  struct Loader {
    int64_t key = 0;
    bool trains = false;
    std::optional<int64_t> batches;  // of the pass under way
    std::optional<int64_t> length;   // of the last whole pass
    int64_t passes = 0, restart_ns = 0;
  };

  void close_stall(int64_t time_ns, bool raised);
  void add_restart_time(Loader& loader, int64_t duration_ns);
  Note with_use(const Note& note) const;

  RunWriter& writer_;
  int process_;
  std::vector<Note> notes_;  // by key
  std::set<int64_t> changed_;
  std::map<std::string, int> counts_;  // by kind
  std::map<int64_t, int64_t> model_keys_;
  std::optional<int64_t> plan_key_;
  std::map<int64_t, Loader> loaders_;
  std::optional<int64_t> open_stall_;  // its key
};

}  // namespace torchpulse
