// The files through which a trial (python/torchpulse/_trial/duels.py) gets its orders and sends its reports.
#pragma once

#include "base/files.h"
#include "tune/duel.h"

namespace torchpulse::tune {

class DuelChannel {
 public:
  DuelChannel(fs::path folder, const Duelling& duelling);

  // Answers the reports that have come. Throws Error if it cannot.
  void serve(double process_s);

 private:
  void send(const std::optional<DuelOrder>& order);

  fs::path folder_;
  const Duelling& duelling_;
  int orders_ = 0;
  size_t read_ = 0;  // bytes of reports
};

std::vector<Agreement> parse_agreement(const Json& models);

}  // namespace torchpulse::tune
