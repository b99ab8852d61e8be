#pragma once

#include "record/definitions.h"
#include "store/writer.h"
#include "wire/records.h"
#include "wire/tables.h"

namespace torchpulse {

// Gathers the tables of a close look, and stores them as a window.
class WindowLog {
 public:
  WindowLog(RunWriter& writer, int process, const Definitions& definitions)
      : writer_(writer), process_(process), definitions_(definitions) {}

  void begin() { tables_ = {}; }
  void add_table(const wire::Event& event, std::string_view text);
  // `window` has its times and its steps.
  void store(KernelWindow window, const wire::WindowDone& done);

 private:
  struct Tables {
    std::vector<wire::WorkRow> work;
    std::vector<wire::IdleRow> idle;
    std::vector<wire::KernelRow> kernels;
    std::vector<wire::SpanRow> spans;
  };

  RunWriter& writer_;
  int process_;
  const Definitions& definitions_;
  Tables tables_;
  int64_t windows_ = 0, timelines_ = 0;
};

}  // namespace torchpulse
