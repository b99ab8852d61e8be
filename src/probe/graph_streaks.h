// Counts the model calls that have recorded gradients since the last backward pass. Python looks at a long streak,
// since no backward pass may ever come for it (_recorder/memory/kept_graphs.py).
#pragma once

#include "probe/state.h"

namespace torchpulse::probe {

// These return false, with the script's exception set, if they were interrupted.

// `output` is null if the call has raised.
inline bool extend_streak(PyObject* output, bool training_mode) {
  GraphStreak& streak = state.now.streak;
  streak.training_mode = training_mode;
  if (++streak.calls < streak.next_check || !output) return true;
  streak.next_check *= 2;
  const Ref calls(PyLong_FromLongLong(streak.calls));
  return static_cast<bool>(call_back(state.callbacks.check_streak.get(), output, calls.get()));
}

// If Python finds that streaks so long are the script's way, only longer ones are shown from then on.
inline bool end_streak(PyObject* loss) {
  GraphStreak& streak = state.now.streak;
  const int64_t length = std::exchange(streak.calls, 0);
  if (streak.next_check == streak.first_check) return true;
  const Ref calls(PyLong_FromLongLong(length));
  const Ref is_usual = call_back(state.callbacks.end_streak.get(), loss ? loss : Py_None, calls.get());
  if (is_usual.get() != Py_False) streak.first_check = streak.next_check;
  streak.next_check = streak.first_check;
  return static_cast<bool>(is_usual);
}

}  // namespace torchpulse::probe
