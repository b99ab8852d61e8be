#include "present/terminal/text_page.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "base/units.h"

namespace torchpulse {

TextPage::TextPage(const Terminal& terminal) : terminal(terminal), width(std::clamp(terminal.columns - 1, 40, 100)) {}

void TextPage::heading(std::string_view words) { text += "\n" + terminal.paint(Ink::bold, words) + "\n"; }

void TextPage::paragraph(const std::string& label, const std::string& words) {
  paragraph(label, words, display_width(label));
}

void TextPage::paragraph(const std::string& label, const std::string& words, int indent) {
  bool first = true;
  for (const std::string& part : split(words, '\n')) {
    for (const std::string& line : wrap(printable(part), width - indent)) {
      text += (std::exchange(first, false) ? label : std::string(indent, ' ')) + line + '\n';
    }
  }
}

void TextPage::row(std::string_view label, const std::vector<std::string>& items) {
  std::string line = fmt::format("  {:<8}", label);
  const int indent = display_width(line);
  for (const std::string& item : items) {
    if (item.empty()) continue;
    if (display_width(line) > indent && display_width(line + item) + 3 > width)
      text += std::exchange(line, std::string(indent, ' ')) + '\n';
    line += (display_width(line) > indent ? " · " : "") + clip(item, width - indent);
  }
  text += line + '\n';
}

void TextPage::share_row(const std::string& name, double share, const std::string& amount) {
  constexpr int kBarColumns = 24;
  text += fmt::format("  {} {} {:>4} {:>9}\n", fit(name, 13), terminal.paint(Ink::cyan, bar(share, kBarColumns)),
                      format_share(share), amount);
}

void TextPage::line_list(std::string_view title, const std::vector<ListedLine>& lines) {
  const auto place_of = [](const ListedLine& line) { return line.location ? place(*line.location) : "-"; };
  int figure_columns = 4, place_columns = 0, word_columns = 10;
  for (const ListedLine& line : lines) {
    figure_columns = std::max(figure_columns, display_width(line.figure));
    place_columns = std::clamp(display_width(place_of(line)), place_columns, 36);
    word_columns = std::clamp(display_width(printable(line.word)), word_columns, 18);
  }
  const bool has_words = std::any_of(lines.begin(), lines.end(), [](auto& line) { return !line.word.empty(); });
  if (!lines.empty()) heading(title);
  for (const ListedLine& line : lines) {
    const std::string start =
        fmt::format("  {:>{}}  {}  {}", line.figure, figure_columns, fit(place_of(line), place_columns),
                    has_words ? fit(printable(line.word), word_columns) + "  " : "");
    const std::string code = line.location ? source(*line.location) : "";
    text += start + terminal.paint(Ink::dim, clip(code, width - display_width(start))) + '\n';
  }
}

std::string TextPage::place(const Location& location) {
  const size_t cut = location.file.starts_with('/') ? location.file.rfind('/') + 1 : 0;
  return printable(fmt::format("{}:{}", location.file.substr(cut), location.line));
}

std::string TextPage::source(const Location& location) {
  const std::string_view line = location.source();
  return printable(line.substr(std::min(line.find_first_not_of(" \t"), line.size())));
}

}  // namespace torchpulse
