// Keeps secrets out of what tune stores of a trial.
#pragma once

#include "tune/measurement.h"

namespace torchpulse::tune {

class SecretMask {
 public:
  explicit SecretMask(const std::vector<std::string>& command);

  // Hides what would be hidden in a command, and the command's own secrets wherever the script repeats them.
  std::string text(std::string text) const;
  void apply(Measurement& measurement) const;
  // Throws Error if the file cannot be rewritten.
  void apply(const fs::path& log) const;

 private:
  std::vector<std::string> secrets_;
};

}  // namespace torchpulse::tune
