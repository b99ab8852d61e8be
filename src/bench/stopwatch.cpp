#include "bench/stopwatch.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/stats.h"

namespace torchpulse::bench {

Timing time_work(const Ask& ask, const std::string& work, const Json& arguments, double budget_s) {
  constexpr int kRounds = 5;
  Reply reply = ask(work, arguments);
  if (reply.ok()) reply = ask("time", {{"repeats", 1}});
  if (!reply.ok()) return {.error = reply.error};

  const double round_s = budget_s / kRounds;
  std::vector<double> rounds;
  int64_t repeats = 1;
  for (double spent = 0; rounds.empty() || spent < budget_s;) {
    reply = ask("time", {{"repeats", repeats}});
    if (!reply.ok()) return {.error = reply.error};
    const double seconds = std::max(reply.value.get<double>(), 1e-9);
    if (rounds.empty() && seconds < round_s / 2) {
      repeats = std::llround(std::ceil(static_cast<double>(repeats) * std::min(round_s / seconds, 100.0)));
      continue;
    }
    rounds.push_back(seconds / static_cast<double>(repeats));
    spent += seconds;
  }
  const double middle = *median(rounds);
  return {.seconds = middle, .spread = (*quantile(rounds, 0.75) - *quantile(rounds, 0.25)) / middle};
}

}  // namespace torchpulse::bench
