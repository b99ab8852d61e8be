#include "tune/baseline_error.h"

#include <fmt/format.h>

namespace torchpulse::tune {

void refuse_baseline(const Measurement& run) {
  switch (run.outcome) {
    case Outcome::distributed:
      throw BaselineError(fmt::format("tune measures one training process, and this command starts {}; tune the script "
                                      "by itself or with --nproc-per-node 1, then give the recipe to every rank with: "
                                      "torchpulse run --recipe FILE -- torchrun ...",
                                      run.detail),
                          "");
    case Outcome::interrupted:
      throw BaselineError("interrupted before the script had been measured once", "");
    case Outcome::timed_out:
      throw BaselineError(
          fmt::format("the first run of the script was {}; a search starts it several times, so try --budget {:.0f}",
                      run.detail, 8 * run.process_s),
          run.output);
    case Outcome::out_of_memory:
      throw BaselineError("the script runs out of memory by itself; add --fit to look for settings that make it fit",
                          run.output);
    default:
      if (run.too_short) {
        const char* remedy = run.steps == 0 || run.facts.training_ahead
                                 ? "give it arguments with which it trains, and does not resume a finished run"
                                 : "let it train for longer";
        throw BaselineError(fmt::format("the script cannot be tuned: {}; {}", run.detail, remedy), run.output);
      }
      if (run.obstructed) throw BaselineError(run.detail, run.output);
      throw BaselineError("the script fails by itself, with no setting changed: " + run.detail, run.output);
  }
}

}  // namespace torchpulse::tune
