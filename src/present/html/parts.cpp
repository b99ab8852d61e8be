#include "present/html/parts.h"

#include <algorithm>
#include <cmath>

#include "base/units.h"

namespace torchpulse::html {
namespace {

double percent(double share) { return std::isfinite(share) ? 100 * std::clamp(share, 0.0, 1.0) : 0; }

std::string without_tabs(std::string_view line) {
  std::string result;
  for (const char letter : line) {
    if (letter != '\r') result.append(letter == '\t' ? 4 : 1, letter == '\t' ? ' ' : letter);
  }
  return result;
}

}  // namespace

Html badge(std::string_view label, Tone tone) { return markup(R"(<span class="badge {}">{}</span>)", tone, label); }

Html code(std::string_view plain) { return markup("<code>{}</code>", plain); }

Html hero(const Html& title, const std::vector<std::string>& facts, std::string_view verdict, Tone tone) {
  Html items;
  for (const std::string& fact : facts) {
    if (!fact.empty()) items += markup("<li>{}</li>", fact);
  }
  return markup(R"(<header class="hero"><h1>{}</h1><ul>{}</ul><p class="verdict {}">{}</p></header>)", title, items,
                tone, verdict);
}

Html tile(std::string_view label, std::string_view value, std::string_view detail) {
  const size_t space = std::min(value.find(' '), value.size());
  return markup(R"(<div class="tile"><span>{}</span><b>{}<small>{}</small></b><span>{}</span></div>)", label,
                value.substr(0, space), value.substr(space), detail);
}

Html tiles(const Html& content) { return markup(R"(<div class="tiles">{}</div>)", content); }

Html section(std::string_view heading, const Html& content, std::string_view aside) {
  if (content.empty()) return {};
  return markup("\n<section><header><h2>{}</h2><p>{}</p></header>{}</section>", heading, aside, content);
}

Html card(const Html& content, std::string_view style) {
  return content.empty() ? Html{} : markup(R"(<div class="card {}">{}</div>)", style, content);
}

Html notices(const std::vector<std::string>& sentences) {
  Html result;
  for (const std::string& sentence : sentences) result += markup(R"(<p class="notice">{}</p>)", sentence);
  return result;
}

Html fact_list(const NamedTexts& facts) {
  Html items;
  for (const auto& [name, value] : facts) {
    if (!value.empty()) items += markup("<dt>{}</dt><dd>{}</dd>", name, value);
  }
  return items.empty() ? Html{} : markup("<dl>{}</dl>", items);
}

Html source_lines(const std::vector<std::string>& lines, int first, int marked) {
  std::vector<std::string> shown;
  size_t indent = std::string::npos;
  for (const std::string& line : lines)
    indent = std::min(indent, shown.emplace_back(without_tabs(line)).find_first_not_of(' '));
  Html rows;
  int64_t number = first;
  for (const std::string& line : shown) {
    rows += markup(R"(<span data-line="{}" class="{}">{}</span>)", number, number == marked ? "marked" : "",
                   line.substr(std::min(indent, line.size())));
    ++number;
  }
  return rows.empty() ? Html{} : markup(R"(<pre class="source" tabindex="0">{}</pre>)", rows);
}

Html meter(double share, std::string_view colour) {
  return markup(R"html(<div class="bar"><i style="width:{:.2f}%;background:var(--{})"></i></div>)html", percent(share),
                colour);
}

Html phase_bar(const ByPhase<double>& shares) {
  Html pieces;
  for (size_t phase = 0; phase < kPhaseCount; ++phase) {
    if (!(shares[phase] >= 0.001)) continue;
    pieces += markup(R"html(<i style="width:{0:.2f}%;background:var(--{1})" title="{1}"><span>{1}</span></i>)html",
                     percent(shares[phase]), kPhaseNames[phase]);
  }
  return markup(R"(<div class="stack">{}</div>)", pieces);
}

void Table::add(const std::vector<Html>& cells, bool highlighted) {
  Html row;
  for (size_t i = 0; i < cells.size(); ++i) row += markup(R"(<td class="{}">{}</td>)", columns_.at(i).holds, cells[i]);
  rows_ += markup("<tr class=\"{}\">{}</tr>\n", highlighted ? "marked" : "", row);
}

Html Table::html() const {
  if (rows_.empty()) return {};
  Html head;
  for (const Column& column : columns_) head += markup(R"(<th class="{}">{}</th>)", column.holds, column.heading);
  return markup(R"(<div class="table"><table><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>)", head, rows_);
}

std::string format_ms(std::optional<double> ms) { return format_duration(ms ? std::optional(*ms * 1e6) : ms); }

std::string file_and_line(const Location& location) { return fmt::format("{}:{}", location.file, location.line); }

std::string format_factor(std::optional<double> factor) {
  if (!factor || !std::isfinite(*factor)) return format_number(std::nullopt);
  return fmt::format("{:.{}f}×", *factor, *factor >= 20 ? 0 : *factor >= 2 ? 1 : 2);
}

std::string format_quantity(std::optional<double> value, std::string_view unit) {
  return value ? fmt::format("{} {}", format_number(value), unit) : format_number(value);
}

}  // namespace torchpulse::html
