#include "present/html/page.h"

namespace torchpulse::html {
namespace {

constexpr std::string_view kFrame =
#include "assets/page.html.inc"
    ;
// The order matters, so these must not be sorted.
// clang-format off
constexpr std::string_view kStyle =
#include "assets/page.css.inc"
#include "assets/charts.css.inc"
    ;
constexpr std::string_view kScript =
#include "assets/scales.js.inc"
#include "assets/chart.js.inc"
#include "assets/timeline.js.inc"
    ;
constexpr std::string_view kLiveScript =
#include "assets/live.js.inc"
    ;
// clang-format on

std::string framed(std::string_view title, const Html& corner, const Html& body, bool is_live) {
  const std::string script = fmt::format("{}{}", kScript, is_live ? kLiveScript : "");
  return fmt::format(fmt::runtime(kFrame), fmt::arg("title", text(title).source), fmt::arg("corner", corner.source),
                     fmt::arg("body", body.source), fmt::arg("style", kStyle), fmt::arg("script", script),
                     fmt::arg("policy", is_live ? "; connect-src 'self'" : ""),
                     fmt::arg("version", TORCHPULSE_VERSION));
}

}  // namespace

std::string page(std::string_view title, std::string_view kind, const Html& body) {
  return framed(title, markup("<span>{}</span>", kind), body, false);
}

std::string live_page(std::string_view title, const Html& body, std::string_view edition, std::string_view runs_link) {
  const Html corner = markup(R"(<span id="live" role="status" data-edition="{}">Live</span><a href="{}">All runs</a>)",
                             edition, runs_link);
  return framed(title, corner, body, true);
}

}  // namespace torchpulse::html
