#include "analysis/requests.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/gpu_account.h"
#include "analysis/segments.h"
#include "base/json.h"
#include "base/stats.h"
#include "base/text.h"
#include "store/progress.h"

namespace torchpulse {
namespace {

using RequestList = std::vector<Request>;

double sum_of(const RequestList& requests, int64_t Request::*field) {
  double sum = 0;
  for (const Request& request : requests) sum += static_cast<double>(request.*field);
  return sum;
}

std::optional<double> quantile_of(const RequestList& requests, int64_t Request::*field, double share, double unit) {
  std::vector<double> values;
  values.reserve(requests.size());
  for (const Request& request : requests) values.push_back(static_cast<double>(request.*field) / unit);
  return quantile_in_place(values, share);
}

std::optional<double> rate_of(double amount, double time_ns) {
  return amount > 0 && time_ns > 0 ? std::optional(amount / time_ns * 1e9) : std::nullopt;
}

bool most_have(const RequestList& requests, Request::Trait trait) {
  const auto has = [trait](const Request& request) { return request.has(trait); };
  return 2 * std::count_if(requests.begin(), requests.end(), has) > std::ssize(requests);
}

void add_generation(RequestList requests, std::optional<double> bandwidth, RequestFigures& figures) {
  std::erase_if(requests, [](const Request& request) { return request.output_tokens == 0 || request.rounds == 0; });
  if (requests.empty()) return;
  figures.first_token_ms = quantile_of(requests, &Request::first_token_ns, 0.5, 1e6);
  figures.prefill_tokens_per_s =
      rate_of(sum_of(requests, &Request::input_tokens), sum_of(requests, &Request::first_token_ns));
  double decoded = 0, bytes = 0;
  bool knows_bytes = true;
  for (const Request& request : requests) {
    const auto rounds = static_cast<double>(request.rounds), output = static_cast<double>(request.output_tokens);
    decoded += output * (rounds - 1) / rounds;
    // On average the cache lacks half of the new tokens.
    const double filled = 1 - output / 2 / (output + static_cast<double>(request.input_tokens));
    bytes +=
        (rounds - 1) * (static_cast<double>(request.weight_bytes) + filled * static_cast<double>(request.cache_bytes));
    knows_bytes = knows_bytes && request.weight_bytes > 0 && !request.has(Request::kUncached);
  }
  const double decode_ns = sum_of(requests, &Request::decode_ns);
  figures.decode_tokens_per_s = rate_of(decoded, decode_ns);
  if (const auto rate = rate_of(bytes, decode_ns); rate && knows_bytes && bandwidth > 0)
    figures.bandwidth_share = std::min(*rate / *bandwidth, 1.0);
}

RequestFigures figures_of(const RequestList& all, RequestList steady, std::optional<double> bandwidth) {
  constexpr double kMostTokens = 1e18;
  RequestFigures figures{
      .count = std::ssize(all),
      .input_tokens = static_cast<int64_t>(std::min(sum_of(all, &Request::input_tokens), kMostTokens)),
      .output_tokens = static_cast<int64_t>(std::min(sum_of(all, &Request::output_tokens), kMostTokens)),
      .rounds = quantile_of(all, &Request::rounds, 0.5, 1)};
  for (const Request& request : all) {
    if (request.cache_bytes > figures.cache_bytes.value_or(0)) figures.cache_bytes = request.cache_bytes;
  }
  if (most_have(steady, Request::kUnread)) return figures;
  std::erase_if(steady, [](const Request& request) { return request.has(Request::kUnread); });
  figures.warmup_ms = static_cast<double>(all.front().duration_ns) / 1e6;
  figures.median_ms = quantile_of(steady, &Request::duration_ns, 0.5, 1e6);
  figures.p95_ms = quantile_of(steady, &Request::duration_ns, 0.95, 1e6);
  const double busy = busy_time(steady);
  figures.per_s = rate_of(static_cast<double>(steady.size()), busy);
  figures.tokens_per_s = rate_of(sum_of(steady, &Request::output_tokens), busy);
  add_generation(std::move(steady), bandwidth, figures);
  return figures;
}

// `lines` are those of Rank::request_kinds.
std::string kind_words(const std::vector<std::string>& lines, const RequestList& requests) {
  if (!lines.empty() && !lines[0].empty()) return "one call of " + lines[0];
  if (lines.size() < 2) return "one call of a model";
  const std::string models = fmt::format("{}", fmt::join(lines.begin() + 1, lines.end(), ", "));
  if (most_have(requests, Request::kLoop))
    return (sum_of(requests, &Request::output_tokens) > 0 ? "one decoding loop of " : "one denoising loop of ") +
           models;
  return (lines.size() > 2 ? "one round of calls of " : "one call of ") + models;
}

RequestKind kind_of(const std::string& name, const RequestList& all, std::optional<double> bandwidth) {
  const std::vector<std::string> lines = split(name, '\n');
  const RequestList steady = steady_requests(all);
  RequestKind kind{kind_words(lines, all), figures_of(all, steady, bandwidth)};
  const double total = sum_of(steady, &Request::duration_ns);
  for (size_t i = 0; kind.figures.median_ms && total > 0 && i + 1 < lines.size() && i < Request::kMaxModels; ++i) {
    double time = 0;
    for (const Request& request : steady) time += static_cast<double>(request.model_ns[i]);
    kind.models.push_back({lines[i + 1], time / 1e6 / static_cast<double>(steady.size()), std::min(time / total, 1.0)});
  }
  return kind;
}

// As a chat in a terminal does, or a server of the script's own making.
bool waits_for_input(const Rank& rank) {
  return std::any_of(rank.stacks.begin(), rank.stacks.end(), [](const Stack& stack) {
    const std::string_view source = stack.location.source();
    const auto holds = [source](std::string_view part) { return source.find(part) != source.npos; };
    return stack.blocked_ns > 0 && (holds(" input(") || holds("sys.stdin") || holds(".accept()") || holds(".recv"));
  });
}

void add_idle_time(const Rank& rank, const RequestList& all, Requests& requests) {
  constexpr double kNoticeableIdle = 0.25, kNoticeableOverlap = 1.02;
  const RequestList later(all.begin() + 1, all.end());
  int64_t end_ns = 0;
  for (const Request& request : all) end_ns = std::max(end_ns, request.end_ns());
  const double idle = static_cast<double>(end_ns - all.front().start_ns) - busy_time(all), busy = busy_time(later);
  if (!requests.are_unread && idle + busy > 0) {
    requests.idle_s = idle / 1e9;
    requests.idle_share = idle / (idle + busy);
  }
  requests.are_served = most_have(all, Request::kServed) || waits_for_input(rank);
  const bool overlap = sum_of(later, &Request::duration_ns) > kNoticeableOverlap * busy;
  requests.hide_steps = requests.are_served && (overlap || requests.idle_share > kNoticeableIdle);
}

Json figures_json(const RequestFigures& figures) {
  const auto count = [](int64_t tokens) { return tokens > 0 ? Json(tokens) : Json(); };
  return {{"count", figures.count},
          {"median_ms", figures.median_ms},
          {"p95_ms", figures.p95_ms},
          {"warmup_ms", figures.warmup_ms},
          {"per_s", figures.per_s},
          {"rounds", figures.rounds},
          {"input_tokens", count(figures.input_tokens)},
          {"output_tokens", count(figures.output_tokens)},
          {"tokens_per_s", figures.tokens_per_s},
          {"first_token_ms", figures.first_token_ms},
          {"prefill_tokens_per_s", figures.prefill_tokens_per_s},
          {"decode_tokens_per_s", figures.decode_tokens_per_s},
          {"cache_bytes", figures.cache_bytes},
          {"bandwidth_share", figures.bandwidth_share}};
}

}  // namespace

std::vector<Request> inference_requests(const Rank& rank) {
  if (rank.requests.empty()) return {};
  const std::vector<LoadedSegment> segments = segments_of(rank);
  RequestList requests;
  for (const Request& request : rank.requests) {
    if (request.has(Request::kFailed)) continue;
    const auto has_begun = [&request](const LoadedSegment& it) { return it.segment.start_ns <= request.end_ns(); };
    const auto next = std::partition_point(segments.begin(), segments.end(), has_begun);
    if (segments.empty() || !(next == segments.begin() ? next : std::prev(next))->trains) requests.push_back(request);
  }
  std::stable_sort(requests.begin(), requests.end(), [](auto& a, auto& b) { return a.start_ns < b.start_ns; });
  return requests;
}

int64_t failed_requests(const Rank& rank) {
  return std::ranges::count_if(rank.requests, [](const Request& request) { return request.has(Request::kFailed); });
}

std::vector<Request> steady_requests(const std::vector<Request>& requests) {
  std::map<uint32_t, int64_t> warm_from;  // by kind
  RequestList steady;
  for (const Request& request : requests) {
    const auto [entry, is_first] = warm_from.try_emplace(request.kind, request.end_ns());
    if (!is_first && request.start_ns >= entry->second) steady.push_back(request);
  }
  return steady.empty() ? requests : steady;
}

std::optional<Requests> requests_of(const Rank& rank) {
  const RequestList all = inference_requests(rank);
  if (all.empty()) return std::nullopt;
  const std::optional<double> bandwidth = peaks_of(rank).bandwidth;
  Requests requests{figures_of(all, steady_requests(all), bandwidth)};
  requests.failed = failed_requests(rank);
  requests.are_unread = !requests.median_ms;
  add_idle_time(rank, all, requests);

  std::map<uint32_t, RequestList> by_kind;
  for (const Request& request : all) by_kind[request.kind].push_back(request);
  std::multimap<double, uint32_t, std::greater<>> by_time;
  for (const auto& [kind, its] : by_kind) by_time.emplace(sum_of(its, &Request::duration_ns), kind);
  const auto name_of = [&rank](uint32_t kind) {
    return kind < rank.request_kinds.size() ? rank.request_kinds[kind] : "";
  };
  for (const auto& [time, kind] : by_time) requests.kinds.push_back(kind_of(name_of(kind), by_kind[kind], bandwidth));

  const uint32_t main = by_time.begin()->second;
  requests.generate = requests.kinds.front().figures.output_tokens > 0;
  requests.by_library = !name_of(main).empty() && !name_of(main).starts_with('\n');
  requests.lack_a_cache = most_have(by_kind[main], Request::kUncached);
  return requests;
}

Json requests_json(const std::optional<Requests>& requests) {
  if (!requests) return {};
  Json json = figures_json(*requests), kinds = Json::array();
  for (const RequestKind& kind : requests->kinds) {
    Json& entry = kinds.emplace_back(figures_json(kind.figures));
    entry["request"] = kind.words;
    entry["models"] = Json::array();
    for (const RequestKind::Model& model : kind.models)
      entry["models"].push_back({{"name", model.name}, {"time_ms", model.time_ms}, {"share", model.share}});
  }
  json["failed"] = requests->failed;
  json["idle_s"] = requests->idle_s;
  json["idle_share"] = requests->idle_share;
  json["kinds"] = kinds;
  return json;
}

}  // namespace torchpulse
