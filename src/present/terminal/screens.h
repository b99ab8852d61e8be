// What doctor, bench and check print.
#pragma once

#include <string>
#include <string_view>

#include "base/terminal.h"

namespace torchpulse {

namespace doctor {
struct Checkup;
std::string doctor_screen(const Checkup& checkup, const Terminal& terminal);
}  // namespace doctor

namespace bench {
struct BenchResult;
std::string bench_screen(const BenchResult& result, const Terminal& terminal);
}  // namespace bench

namespace check {
struct CheckResult;
std::string check_screen(const CheckResult& result, const Terminal& terminal);
}  // namespace check

// Text wrapped to the terminal behind a margin of `indent` columns. `label`, which must fill the margin exactly if it
// is given, stands in it on the first line.
std::string hanging(std::string_view text, int indent, const Terminal& terminal, const std::string& label = "");

}  // namespace torchpulse
