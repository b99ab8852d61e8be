#pragma once

#include <map>

#include "base/files.h"
#include "present/html/markup.h"

namespace torchpulse::live {

// The page that lists runs. It reads the end of each, and a run that has ended only once.
class RunList {
 public:
  // `runs` are the newest first. A run's address is `link` and its id.
  html::Html body(const std::vector<fs::path>& runs, const std::string& link);

 private:
  struct Row {
    std::string stamp;  // empty while it may change without its files changing
    std::vector<html::Html> cells;
  };

  static Row read_row(const fs::path& folder, const std::string& link);

  std::map<fs::path, Row> rows_;
};

}  // namespace torchpulse::live
