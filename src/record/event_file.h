// The file of `run --keep-events`: one line of JSON for each event, as docs/dev/steps.md describes it.
#pragma once

#include <functional>

#include "base/files.h"
#include "wire/event.h"

namespace torchpulse {

struct KeptEvent {
  int process = 0;
  wire::Event event;  // its time counts from the run's start
  std::string text;   // of a site, the document of its whole Location
};

class EventFileWriter {
 public:
  // Throws Error if the file exists or cannot be created.
  explicit EventFileWriter(const fs::path& file);

  void add(int process, const wire::Event& event, std::string_view text);
  // False if any write has failed.
  bool flush();

 private:
  Fd file_;
  std::string buffer_;
  bool failed_ = false;
};

// Throws Error, naming the line, if the file is not one of events.
void read_event_file(const fs::path& file, const std::function<void(const KeptEvent&)>& visit);

}  // namespace torchpulse
