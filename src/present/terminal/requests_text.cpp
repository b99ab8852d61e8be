#include "present/terminal/requests_text.h"

#include <fmt/format.h>

#include "base/text.h"
#include "base/units.h"

namespace torchpulse {
namespace {

std::string timed(const char* label, std::optional<double> ms) { return ms ? label + format_duration(*ms * 1e6) : ""; }

std::string rated(const char* label, std::optional<double> rate, const char* unit) {
  return rate ? label + format_number(rate) + unit : "";
}

void add_kind(TextPage& page, const RequestKind& kind) {
  const RequestFigures& figures = kind.figures;
  page.row("Each", {printable(kind.words),
                    figures.rounds >= 2 ? fmt::format("{:.0f} rounds", figures.rounds.value_or(0)) : ""});
  page.row("Count", {format_count(figures.count), rated("", figures.per_s, " a second while busy")});
  if (figures.median_ms) {
    page.row("Latency", {timed("median ", figures.median_ms), timed("p95 ", figures.p95_ms),
                         timed("the first took ", figures.warmup_ms)});
  }
  if (figures.input_tokens > 0 || figures.output_tokens > 0) {
    page.row("Tokens", {figures.input_tokens > 0 ? format_count(figures.input_tokens) + " in" : "",
                        figures.output_tokens > 0 ? format_count(figures.output_tokens) + " out" : "",
                        rated("", figures.tokens_per_s, " tokens/s"), timed("first after ", figures.first_token_ms),
                        rated("prefill ", figures.prefill_tokens_per_s, "/s")});
  }
  if (figures.decode_tokens_per_s) {
    page.row("Decode", {rated("", figures.decode_tokens_per_s, " tokens/s"),
                        figures.cache_bytes ? "cache " + format_bytes(figures.cache_bytes) : "",
                        figures.bandwidth_share ? format_share(figures.bandwidth_share) + " of the bandwidth" : ""});
  }
  if (kind.models.size() < 2) return;
  std::vector<std::string> models;
  for (const RequestKind::Model& model : kind.models)
    models.push_back(
        fmt::format("{} {} ({})", printable(model.name), timed("", model.time_ms), format_share(model.share)));
  page.row("Models", models);
}

}  // namespace

void add_requests(TextPage& page, const Requests& requests) {
  constexpr size_t kShown = 4;
  page.heading("Requests");
  for (size_t i = 0; i < std::min(requests.kinds.size(), kShown); ++i) {
    if (i > 0) page.text += '\n';
    add_kind(page, requests.kinds[i]);
  }
  if (requests.kinds.size() > kShown)
    page.text += fmt::format("  and {} more kinds, in --json\n", requests.kinds.size() - kShown);
  if (requests.idle_s > 0) {
    page.row("Idle", {fmt::format("{} between requests ({})", format_duration(*requests.idle_s * 1e9),
                                  format_share(requests.idle_share))});
  }
  if (requests.are_unread) page.paragraph("  ", "The script does not wait for each result, so no latency is known.");
}

}  // namespace torchpulse
