// The verdicts so far, and the best settings by them.
#pragma once

#include "tune/search.h"
#include "tune/trials.h"

namespace torchpulse::tune {

class Standings {
 public:
  Standings(Lab& lab, const SearchOptions& options) : trials(lab), lab_(lab), options_(options) {}

  Trial& baseline() { return trials.all.front(); }
  Trial& best() { return latest_accepted(false); }
  // The best that has had a process of its own.
  Trial& proven() { return latest_accepted(true); }
  // The first proven trial with the best one's random stream: its losses are the closest match.
  Trial& reference();

  // What the best would show. Since the last process of its own, duels have shown only how much faster it is.
  Measurement account();
  History history() const;

  // Not yet in `trials`.
  Trial on_top_of_the_best(const Candidate& candidate);
  // Makes the verdict of one of `trials` known.
  void announce(Trial& trial, double process_s = 0);

  // The trial, which was the best, has failed or diverged in a process of its own. The likeliest culprit among its
  // changes gets that verdict, and the others stay.
  void blame(Trial& failed);
  // No change after `kept` is any good.
  void reject_since(const Trial& kept, Verdict verdict, const std::string& detail);

  // Each trial that only duelled gets its step time from its rival's.
  void settle_step_times();

  Trials trials;

 private:
  Trial& latest_accepted(bool with_runs);

  Lab& lab_;
  const SearchOptions& options_;
};

}  // namespace torchpulse::tune
