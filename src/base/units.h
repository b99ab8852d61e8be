// Quantities as people read them. An absent or non-finite value is "n/a".
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace torchpulse {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;
constexpr int64_t kGiB = 1024 * kMiB;

std::string format_bytes(std::optional<double> bytes);   // 1.50 GiB
std::string format_duration(std::optional<double> ns);   // 75.1 ms, 3 min 20 s
std::string format_share(std::optional<double> share);   // 84%
std::string format_number(std::optional<double> value);  // 0.00123, 84.7, 12,345; keeps nan and inf
std::string format_count(int64_t count);                 // 12,345
std::string format_flops(double flops);                  // 1.24 TFLOP
std::string format_local_time(int64_t unix_ns, const char* pattern = "%Y-%m-%d %H:%M:%S");

}  // namespace torchpulse
