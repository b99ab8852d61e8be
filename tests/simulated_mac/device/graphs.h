// MPSGraph compiles a graph for each new shape of an operator, and keeps it in memory that neither counter shows.
#pragma once

#include <string>

namespace simulated_mac {

// Takes the host's time if the signature is new.
void compile_graph(const std::string& signature);
void forget_graphs();

}  // namespace simulated_mac
