#pragma once

#include "analysis/finding.h"
#include "base/terminal.h"
#include "store/progress.h"

namespace torchpulse {

// "step 1,204 of 5,000 · 3 min left · 847 samples/s · GPU 96% · 5.10 GiB · loss 1.79", with the first problem if there
// is one. Figures are left out, from the memory backwards, until it fits `columns`.
std::string status_text(const Progress& progress, const std::string& problem, int columns = 1000);

// Shows a line on stderr while the script runs.
//
// On a terminal it takes the bottom row out of the scrolling region. The script keeps the real terminal, and its
// output, progress bars and prompts scroll above the line. Anywhere else it prints a plain line once a minute.
class StatusLine {
 public:
  // Call it before the script starts.
  StatusLine();
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine();

  bool interactive() const { return interactive_; }
  void show(const Progress& progress, const std::string& problem);

 private:
  bool interactive_;
  int rows_ = 0;  // for which the row was reserved; 0 if it is not
  int64_t next_plain_ns_;
  void (*stop_handler_before_)(int) = nullptr;
};

}  // namespace torchpulse
