#pragma once

#include <optional>

#include "present/export/tensorboard.h"
#include "present/terminal/status_line.h"

namespace torchpulse {

// What follows a run while it is recorded: the status line, its findings and TensorBoard. Findings and TensorBoard
// read the end of the stored run, as any other reader would.
class LiveView {
 public:
  // Throws Error if `tensorboard`, which may be empty, cannot be written.
  LiveView(fs::path folder, const std::string& tensorboard);

  void update(const Progress& progress);
  // Frees the terminal's last row.
  void hide() { status_.reset(); }
  // Gives TensorBoard the end of the run.
  void finish(const Run& run, const Report& report);

 private:
  void read_run(int64_t steps);
  void write_tensorboard(const Run& run, const Report& report);

  fs::path folder_;
  std::optional<TensorBoardWriter> tensorboard_;
  std::optional<StatusLine> status_;
  std::string problem_, tensorboard_failure_;
  std::optional<double> tokens_per_sample_;
  int64_t next_read_ns_ = 0, steps_read_ = 0;
};

}  // namespace torchpulse
