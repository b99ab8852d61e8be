// An invented Mac for the fetch layer to read. It proves our logic and our reference counting, not Apple's behaviour.
//
// Its GPU is 75% busy at a mean of 1000 MHz and draws 12 W. A process takes its settings from the environment:
//   STAND_IN_FAULT     FUNCTION:null, :wrong (another type), :hang, :crash or :slow
//   STAND_IN_ONCE      a file; the fault strikes only while it exists, and removes it
//   STAND_IN_QUIRKS    words such as vm, m6, ssh; see the calls of quirk()
//   STAND_IN_PID_FILE  a file with the pid of the client that is 60% busy; otherwise that is 4242
// Under scripts/simulated-mac the load and the memory come from that Mac's ledger instead; see activity.h.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace stand_in {

void set_fault(const std::string& fault);
void set_quirks(const std::string& quirks);
// Stops the clock that drives the counters; 0 lets it run.
void set_time_ns(int64_t time_ns);

// Objects, ports, tokens and buffers that the caller has yet to give back.
int64_t live_count();
// What would have crashed on a Mac since the call before: a second release, a NULL, a wrong type.
std::vector<std::string> take_misuses();
// How often a function was called, and which were, since the last take_calls().
int64_t call_count(const std::string& function);
std::set<std::string> take_calls();

}  // namespace stand_in
