#include "store/progress.h"

#include <algorithm>

#include "base/stats.h"

namespace torchpulse {

double busy_time(std::vector<Request> requests) {
  const auto starts_sooner = [](const Request& a, const Request& b) { return a.start_ns < b.start_ns; };
  if (!std::is_sorted(requests.begin(), requests.end(), starts_sooner))
    std::sort(requests.begin(), requests.end(), starts_sooner);
  int64_t busy_ns = 0, until_ns = 0;
  for (const Request& request : requests) {
    busy_ns += std::max<int64_t>(request.end_ns() - std::max(request.start_ns, until_ns), 0);
    until_ns = std::max(until_ns, request.end_ns());
  }
  return static_cast<double>(busy_ns);
}

std::optional<RequestPace> pace_of(std::vector<Request> requests) {
  if (requests.empty()) return std::nullopt;
  RequestPace pace;
  for (const Request& request : requests) pace.count = std::max(pace.count, request.number);
  if (requests.size() > 1) std::erase_if(requests, [](const Request& request) { return request.number == 1; });
  std::vector<double> latencies, first_tokens;
  double tokens = 0;
  for (const Request& request : requests) {
    if (request.has(Request::kUnread)) continue;
    latencies.push_back(static_cast<double>(request.duration_ns) / 1e6);
    if (request.output_tokens > 0) first_tokens.push_back(static_cast<double>(request.first_token_ns) / 1e6);
    tokens += static_cast<double>(request.output_tokens);
  }
  if (2 * latencies.size() < requests.size()) return pace;
  pace.median_ms = median(latencies);
  pace.p95_ms = quantile(latencies, 0.95);
  pace.first_token_ms = median(first_tokens);
  if (const double busy = busy_time(std::move(requests)); tokens > 0 && busy > 0)
    pace.tokens_per_s = tokens / busy * 1e9;
  return pace;
}

}  // namespace torchpulse
