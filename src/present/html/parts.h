// What the pages are built from.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "present/html/markup.h"
#include "store/run.h"

namespace torchpulse::html {

// A style class: how something should strike the reader.
using Tone = std::string_view;
constexpr Tone kPlain = "plain", kGood = "good", kInfo = "info", kWarning = "warning", kCritical = "critical";

Html badge(std::string_view label, Tone tone);
Html code(std::string_view plain);

// The top of a page: its subject, a few short facts (empty ones are left out), and the verdict.
Html hero(const Html& title, const std::vector<std::string>& facts, std::string_view verdict, Tone tone);

// One large figure, such as "75.1 ms".
Html tile(std::string_view label, std::string_view value, std::string_view detail = "");
Html tiles(const Html& content);

// Each of these is nothing without content.
Html section(std::string_view heading, const Html& content, std::string_view aside = "");
Html card(const Html& content, std::string_view style = "");
Html notices(const std::vector<std::string>& sentences);

// Names and values; a pair with an empty value is left out.
using NamedTexts = std::vector<std::pair<std::string, std::string>>;
Html fact_list(const NamedTexts& facts);

// Numbered from `first`, with the line numbered `marked` picked out and the common indentation removed.
Html source_lines(const std::vector<std::string>& lines, int first, int marked);

// A bar filled to `share`. `colour` is a variable of the style sheet, such as "forward".
Html meter(double share, std::string_view colour);

// One bar of all phases side by side, filled to the sum of the shares.
Html phase_bar(const ByPhase<double>& shares);

class Table {
 public:
  struct Column {
    std::string heading;
    std::string_view holds = "words";  // words, number or meter; with "optional", a phone leaves it out
  };

  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)) {}
  void add(const std::vector<Html>& cells, bool highlighted = false);
  // Nothing without rows.
  Html html() const;

 private:
  std::vector<Column> columns_;
  Html rows_;
};

std::string format_ms(std::optional<double> ms);
std::string file_and_line(const Location& location);
// "6.5×"
std::string format_factor(std::optional<double> factor);
// With its unit, or n/a.
std::string format_quantity(std::optional<double> value, std::string_view unit);

}  // namespace torchpulse::html
