// What the table of kernels does not say, read from PyTorch's builds for macOS, 2.1 to 2.16.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "knowledge/release.h"

namespace torchpulse::check {

constexpr Release kNewestKnownTorch = {2, 16};

// "add_.Tensor" gives "add".
std::string_view operator_stem(std::string_view overload);

// The first release after `installed` that brings the operator a kernel.
std::optional<Release> kernel_arrival(std::string_view overload, Release installed);

// The table shows no kernel, yet it runs: MPS takes another operator in its place, or registers one by hand.
bool runs_regardless(std::string_view overload, Release installed);

// PyTorch runs it on the CPU even without PYTORCH_ENABLE_MPS_FALLBACK. `call` is the function that led to it.
bool always_falls_back(std::string_view overload, std::string_view call, Release installed);

// A kernel that serves all devices may only call another operator, which no trace shows. Gives that, or `overload`.
std::string operator_behind(const std::string& overload);

}  // namespace torchpulse::check
