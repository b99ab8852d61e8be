#include "present/html/requests_section.h"

#include "base/units.h"
#include "present/html/parts.h"

namespace torchpulse::html {
namespace {

Html request_tiles(const Requests& requests) {
  const auto detail = [](const auto& known, const std::string& words) { return known ? words : ""; };
  Html all = tile("Requests", format_count(requests.count),
                  detail(requests.per_s, format_number(requests.per_s) + " a second while busy"));
  all += tile("Median latency", format_ms(requests.median_ms),
              requests.are_unread ? "no result is waited for" : "p95 " + format_ms(requests.p95_ms));
  if (requests.first_token_ms) {
    all += tile(
        "First token", format_ms(requests.first_token_ms),
        detail(requests.prefill_tokens_per_s, "prefill " + format_number(requests.prefill_tokens_per_s) + " tokens/s"));
    all += tile("Tokens/s, decoding", format_number(requests.decode_tokens_per_s),
                requests.bandwidth_share ? format_share(requests.bandwidth_share) + " of the bandwidth"
                                         : format_count(requests.output_tokens) + " tokens in all");
  }
  if (requests.cache_bytes) all += tile("Cache", format_bytes(requests.cache_bytes), "at its largest");
  if (requests.idle_s) all += tile("Idle", format_share(requests.idle_share), format_duration(*requests.idle_s * 1e9));
  return tiles(all);
}

}  // namespace

Html requests_section(const Report& report) {
  constexpr size_t kMostKinds = 12;
  if (!report.requests) return {};
  const std::vector<RequestKind>& kinds = report.requests->kinds;
  Table table({{"A request is"},
               {"Count", "number"},
               {"Median", "number"},
               {"p95", "number optional"},
               {"The first", "number optional"}});
  Table models({{"Model"}, {"Per request", "number"}, {"Share", "number"}, {"", "meter optional"}});
  for (size_t i = 0; i < std::min(kinds.size(), kMostKinds); ++i) {
    const RequestFigures& figures = kinds[i].figures;
    table.add({text(kinds[i].words), text(format_count(figures.count)), text(format_ms(figures.median_ms)),
               text(format_ms(figures.p95_ms)), text(format_ms(figures.warmup_ms))});
  }
  for (const RequestKind::Model& model : kinds.front().models) {
    if (kinds.front().models.size() < 2) break;
    models.add({text(model.name), text(format_ms(model.time_ms)), text(format_share(model.share)),
                meter(model.share, "forward")});
  }
  return section("Requests", request_tiles(*report.requests) + card(table.html()) + card(models.html()),
                 "On all threads, without the warm-up");
}

}  // namespace torchpulse::html
