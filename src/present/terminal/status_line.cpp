#include "present/terminal/status_line.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>

#include <atomic>
#include <csignal>

#include "analysis/outlook.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "base/units.h"

namespace torchpulse {
namespace {

constexpr int64_t kPlainStatusGap = 60 * kSecond;
constexpr int kFewestRows = 4;
// Saves the cursor, frees the whole screen, erases its last row and restores the cursor.
constexpr std::string_view kReleaseRow = "\0337\033[r\033[9999;1H\033[2K\0338";

std::atomic<bool> row_reserved{false};

bool in_foreground() { return tcgetpgrp(STDERR_FILENO) == getpgrp(); }

// After Ctrl-S, or behind a pager, a write would hold up the recording. macOS cannot poll every terminal.
bool takes_output() {
  pollfd output{STDERR_FILENO, POLLOUT, 0};
  return poll(&output, 1, 0) == 1 && (output.revents == POLLOUT || output.revents == POLLNVAL);
}

// Ctrl-Z gives the shell its whole screen back. Not SIGSTOP: where no shell could continue us, SIGTSTP does nothing.
void release_row_and_stop(int /*signal*/) {
  if (row_reserved.exchange(false)) write_all(STDERR_FILENO, kReleaseRow);
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTSTP);
  std::signal(SIGTSTP, SIG_DFL);
  raise(SIGTSTP);
  pthread_sigmask(SIG_UNBLOCK, &stop, nullptr);
  std::signal(SIGTSTP, release_row_and_stop);
}

std::vector<std::string> request_figures(const RequestPace& pace) {
  std::vector<std::string> figures;
  if (pace.median_ms) figures.push_back("median " + format_duration(*pace.median_ms * kMillisecond));
  if (pace.tokens_per_s) figures.push_back(format_number(pace.tokens_per_s) + " tokens/s");
  return figures;
}

}  // namespace

std::string status_text(const Progress& progress, const std::string& problem, int columns) {
  if (progress.steps == 0) {
    return fmt::format("torchpulse · {:.0f} s · waiting for the first step",
                       static_cast<double>(progress.elapsed_ns) / kSecond);
  }
  const auto& requests = progress.requests;
  std::string text = requests ? "request " + format_count(requests->count) : "step " + format_count(progress.steps);
  if (const auto& outlook = progress.outlook) {
    if (!requests || outlook->steps - requests->count <= 2) text += " " + total_words(*outlook);
    if (outlook->time_left_ns) text += " · " + time_left_words(*outlook);
  }
  std::vector<std::string> figures;
  if (requests) {
    figures = request_figures(*requests);
  } else if (progress.samples_per_s && progress.tokens_per_sample) {
    figures.push_back(format_number(*progress.samples_per_s * *progress.tokens_per_sample) + " tokens/s");
  } else if (progress.samples_per_s) {
    figures.push_back(format_number(progress.samples_per_s) + " samples/s");
  } else if (progress.step_ms) {
    figures.push_back(format_duration(*progress.step_ms * kMillisecond) + "/step");
  }
  figures.push_back("GPU " + format_share(progress.gpu_busy));
  figures.push_back(format_bytes(progress.memory_bytes));
  std::string end = requests ? "" : " · loss " + format_number(progress.loss);
  if (!problem.empty()) end += " · ! " + printable(problem);
  for (; !figures.empty(); figures.pop_back()) {
    std::string line = fmt::format("{} · {}{}", text, fmt::join(figures, " · "), end);
    if (display_width(line) <= columns) return line;
  }
  return text + end;
}

StatusLine::StatusLine() : interactive_(Terminal::of(STDERR_FILENO).interactive), next_plain_ns_(kPlainStatusGap) {
  if (!interactive_) return;
  stop_handler_before_ = std::signal(SIGTSTP, release_row_and_stop);
  if (stop_handler_before_ == SIG_IGN) std::signal(SIGTSTP, SIG_IGN);
}

StatusLine::~StatusLine() {
  if (!interactive_) return;
  std::signal(SIGTSTP, stop_handler_before_);
  if (row_reserved.exchange(false)) write_all(STDERR_FILENO, kReleaseRow);
}

void StatusLine::show(const Progress& progress, const std::string& problem) {
  if (!takes_output()) return;
  if (!interactive_) {
    if (progress.elapsed_ns < next_plain_ns_ || progress.steps == 0) return;
    next_plain_ns_ = progress.elapsed_ns + kPlainStatusGap;
    write_all(STDERR_FILENO, "torchpulse: " + status_text(progress, problem) + "\n");
    return;
  }
  const Terminal terminal = Terminal::of(STDERR_FILENO);
  if (!in_foreground() || terminal.rows < kFewestRows) return;
  std::string codes;
  if (!row_reserved.exchange(true) || rows_ != terminal.rows) {
    // Moving down and up again scrolls by a row if the cursor is on the last, and keeps its column.
    codes = fmt::format("\033D\033M\0337\033[J\033[1;{}r\0338", terminal.rows - 1);
    rows_ = terminal.rows;
  }
  const std::string text = fit(" " + status_text(progress, problem, terminal.columns - 2), terminal.columns - 1);
  // One write, so that it cannot be split by the script's.
  write_all(STDERR_FILENO, codes + fmt::format("\0337\033[{};1H\033[0m\033[2K{}{}\033[0m\0338", terminal.rows,
                                               terminal.colour ? "\033[7m" : "", text));
}

}  // namespace torchpulse
