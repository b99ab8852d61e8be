// Other machines' TFLOPS. docs/bench.md credits the sources.
#pragma once

#include "bench/bench.h"

namespace torchpulse::bench {

struct Reference {
  std::string name;
  bool measured = false;  // else a peak on paper
  ByPrecision tflops;
  std::string source;
  bool this_machine = false;
};

// With this machine among them, fastest in FP32 first.
std::vector<Reference> references_for(const BenchResult& result);

}  // namespace torchpulse::bench
