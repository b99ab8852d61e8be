// What the summary in the terminal is built from.
#pragma once

#include "base/terminal.h"
#include "store/run.h"

namespace torchpulse {

class TextPage {
 public:
  explicit TextPage(const Terminal& terminal);

  // A line of a list: a share or a size, a place, a word, and what fits of the place's source.
  struct ListedLine {
    std::string figure;
    std::optional<Location> location;
    std::string word;
  };

  void heading(std::string_view words);
  // The label is ours, and the words may be the user's.
  void paragraph(const std::string& label, const std::string& words);
  void paragraph(const std::string& label, const std::string& words, int indent);
  // Items are kept whole, and a line breaks between them.
  void row(std::string_view label, const std::vector<std::string>& items);
  // `amount` is what the share comes to.
  void share_row(const std::string& name, double share, const std::string& amount);
  // Nothing without lines.
  void line_list(std::string_view title, const std::vector<ListedLine>& lines);

  static std::string place(const Location& location);
  static std::string source(const Location& location);

  const Terminal& terminal;
  const int width;
  std::string text;
};

}  // namespace torchpulse
