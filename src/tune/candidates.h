// Which settings are worth a trial, and in which order.
#pragma once

#include "tune/measurement.h"

namespace torchpulse::tune {

enum class Verdict : uint8_t { accepted, slower, diverged, out_of_memory, failed, not_confirmed };
constexpr std::array<std::string_view, 6> kVerdictNames = {"accepted",      "slower", "diverged",
                                                           "out-of-memory", "failed", "not-confirmed"};

struct Candidate {
  Settings change;
  std::string reason;
  Settings along;            // tried with it: all but sure to help, by too little to show in a trial of their own
  double gain = 1;           // that the run's account predicts
  bool needs_start = false;  // a window of a few steps would not show it
};

// The verdict on each change that has been tried.
using History = std::map<Settings, Verdict>;

// What is safe on this device and release, and could help the script as `best` found it with `current`; the largest
// predicted gain first. Some may have been tried.
std::vector<Candidate> candidates(const Measurement& best, const Settings& current, const History& history);

}  // namespace torchpulse::tune
