// CUDA graphs that the script captures itself. A replay does again what was captured, and so makes the same marks.
#pragma once

#include <optional>

#include "probe/object.h"
#include "wire/records.h"

namespace torchpulse::probe {

// The first call of each kind that a graph holds.
struct CapturedGraph {
  std::optional<wire::Forward> forward;
  std::optional<wire::Backward> backward;
  std::optional<wire::Update> update;
  Ref loss;  // the tensor that each replay writes it to
};

// Inside a model's call, as torch.compile makes them, captures and replays are no more than part of that call.
void begin_capture(PyObject* graph);
void end_capture();
// True if end_replay must follow.
bool begin_replay(PyObject* graph);
// False with the script's exception set.
bool end_replay(PyObject* graph);

}  // namespace torchpulse::probe
