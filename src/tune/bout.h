// The duel of one candidate with the best so far: how long it goes on, and how it ends. It may span processes.
#pragma once

#include "tune/result.h"

namespace torchpulse::tune {

class Bout {
 public:
  // `pause_share` of the loop's time lies between its training steps, where no window looks.
  Bout(Trial trial, Settings best, int64_t window_steps, double pause_share)
      : trial_(std::move(trial)), best_(std::move(best)), window_steps_(window_steps), pause_share_(pause_share) {}

  DuelOrder order(bool is_new) const;
  void add(const DuelReport& report);
  size_t pairs() const { return best_times_.size(); }

  // The trial with its verdict, once there is one.
  std::optional<Trial> decided() const;
  // The trial as it stands when there is no more time.
  Trial undecided() const;

 private:
  Trial trial_;
  Settings best_;
  int64_t window_steps_;
  double pause_share_;
  Times best_times_, candidate_times_;
};

// Of each window, where a step takes so long and the script is known to have so many.
int64_t window_steps(double step_s, int64_t script_steps);
// About how many steps a duel takes.
int64_t duel_steps(int64_t window_steps);

}  // namespace torchpulse::tune
