// Counts and times, by the user's line, things that no span shows: garbage collections, cache flushes, and the calls
// that set a switch. _recorder/watchers/tallies.py fetches the totals.
#pragma once

#include <string_view>

#include "probe/intercept.h"

namespace torchpulse::probe {

// Tallies the calls of a function. False if the cause is unknown, or the function cannot be hooked.
bool tally_calls(PyObject* function, std::string_view cause);

// Where a DataLoader was made, as (file, line, function), or None. Its __init__ must be tallied as "loader".
PyObject* loader_place(PyObject* loader);

// For gc.callbacks. It runs no Python code, in which a KeyboardInterrupt would be lost.
PyObject* on_collection(PyObject* module, PyObject* arguments);

// A list of (cause, file, line, function, calls, nanoseconds) since the last call. The file may be empty.
PyObject* take_tallies();

}  // namespace torchpulse::probe
