// Metal's command buffers, as far as the hook in src/trace meets them. Misuse aborts, as it does on a Mac.
//
// A process takes its faults from STAND_IN_METAL, a list of these words:
//   no-times   every stamp is 0             crash    a commit through the hook kills the process
//   changed    `commit` takes an argument   bypass   the GPU's work goes past the hook
//   lose-times the stamps of the GPU's work are 0, though those of the trial are right
//   fail       the twentieth buffer of the GPU's work times out
#pragma once

#include <cstdint>

extern "C" {

// Commits a buffer that runs between these times, and is reported at `report_ns`. `error` is 0 or Metal's code.
void stand_in_commit(int64_t start_ns, int64_t end_ns, int64_t report_ns, int64_t error);
// The same for the simulated GPU's work, with the faults above.
void stand_in_commit_work(int64_t start_ns, int64_t end_ns);

// Commits a buffer that stays in flight until stand_in_report() runs its handlers, on the thread that calls that.
void* stand_in_commit_held();
void stand_in_report(void* held, int64_t start_ns, int64_t end_ns, int64_t error);

// 1 if `commit` has been replaced.
int stand_in_is_hooked();
}
