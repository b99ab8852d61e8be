// What changed from run A to run B.
#pragma once

#include "analysis/report.h"
#include "base/json_fwd.h"

namespace torchpulse {

// One figure of both runs.
struct Change {
  enum class Unit : uint8_t { ms, bytes, share, watts, joules, plain };
  enum class Verdict : uint8_t { unknown, same, better, worse, changed };
  struct Interval {
    double low = 0, high = 0;
  };

  std::string key;  // in JSON
  std::string label;
  Unit unit = Unit::plain;
  std::optional<double> a, b;
  std::optional<double> ratio;       // b / a, where both are positive
  std::optional<Interval> interval;  // of the ratio, at 95%; a single reading, such as a peak, has none
  Verdict verdict = Verdict::unknown;
};
constexpr std::array<std::string_view, 5> kChangeVerdictNames = {"unknown", "same", "better", "worse", "changed"};

// Something that was set differently. A side is empty where it was not set.
struct Difference {
  std::string name, a, b;
};

struct Gate {
  double percent = 0;
  bool failed = false;
  std::string reason;  // one sentence
};

struct Comparison {
  struct Side {
    std::string folder, name;
    int64_t steps = 0;
  };

  Side a, b;
  bool per_sample = false;    // times and energy are not per step, since a step does different amounts of work
  std::string unit = "step";  // what they are per: also "sample", "token" or "request"
  Change time;                // the mean, stalls included
  Change median_time;
  Change throughput;
  std::vector<Change> phases;     // without those that take next to no time
  std::vector<Change> resources;  // memory, GPU and energy, where either run has them
  Change loss;
  std::vector<Difference> settings, environment;
  std::vector<std::string> findings_gone, findings_new;
  std::vector<std::string> caveats;  // sentences
  std::string verdict;               // one or two sentences
  std::optional<Gate> gate;

  const char* work_unit() const { return unit.c_str(); }
};

Comparison compare_runs(const Run& a, const Report& report_a, const Run& b, const Report& report_b);

// Fails if B measurably takes more time, and by the best estimate over `percent` more.
// Throws Error if a run has too few steps to tell.
Gate check_gate(const Comparison& comparison, double percent);

// The document of `compare --json`.
Json comparison_json(const Comparison& comparison);

// "+12.3%", or "×6.5" from double on.
std::string format_ratio(double ratio);
// "+10.1% to +14.5%"
std::string format_interval(const Change::Interval& interval);

}  // namespace torchpulse
