// Two sets of settings that take turns inside one process, in short windows of steps.
#pragma once

#include <functional>

#include "tune/gain.h"
#include "tune/settings.h"

namespace torchpulse::tune {

// One model on one batch, with the settings and without. Each figure is a difference, as a share of the values.
struct Agreement {
  std::string model;
  double outputs = 0, gradients = 0;
  double output_chance = 0;    // what other random numbers alone do
  double gradient_chance = 0;  // what those and a rounding of the inputs do
};

struct DuelOrder {
  Settings best, candidate;
  bool is_new = true;  // to the process, so the candidate first gets steps to set itself up
  bool compares = false;
  int64_t settling_steps = 0;
  int64_t steps = 0;  // of a window
  int64_t pairs = 0;
};

struct DuelReport {
  Times best, candidate;  // a step of each window, pair by pair
  bool is_cut = false;    // by the script's end
  bool finite = true;
  std::vector<Agreement> agreement;
  std::map<std::string, std::string> left_out;  // the settings that had no effect, and why
};

struct Duelling {
  Settings switchable;  // a value of each setting that an order may bring
  DuelOrder first;
  // Gets each report and the age of the process. Nothing ends the process.
  std::function<std::optional<DuelOrder>(const DuelReport&, double)> next;
};

}  // namespace torchpulse::tune
