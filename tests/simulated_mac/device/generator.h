// A random generator on `mps`. It draws what a CPU generator with the same seed draws, from a state of its own.
#pragma once

#include <ATen/core/Generator.h>

namespace simulated_mac {

at::Generator new_generator();
const at::Generator& default_generator();
// The one that does its arithmetic. Throws unless `generator` is on `mps`.
at::Generator cpu_generator_of(const at::Generator& generator);

}  // namespace simulated_mac
