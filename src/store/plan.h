#pragma once

#include "store/notes.h"
#include "store/progress.h"

namespace torchpulse {

// Where a process stands by its latest plan. Nothing if that gives no total, or if the steps have gone beyond it.
// `counted_steps` are those that the user is shown, and `all_steps` those of all sources, by which notes are numbered.
std::optional<Outlook> outlook_by(const std::optional<PlanNote>& plan, int64_t counted_steps, int64_t all_steps,
                                  int64_t last_event_ns);

}  // namespace torchpulse
