#pragma once

#include <map>
#include <set>

#include "analysis/finding.h"

namespace torchpulse {

// Picks, from one diagnosis of a run after another, the warnings and critical findings that are news.
//
// A finding is news once, and again if it turns critical. One whose line has merely moved is not. While the run goes
// on, a warning must also be in two diagnoses in a row, since a few slow steps can cause one.
class NewWarnings {
 public:
  std::vector<Finding> take(const std::vector<Finding>& findings, bool is_final);

 private:
  struct Told {
    std::string place;
    Severity severity = Severity::warning;
  };

  std::map<std::string, std::vector<Told>> told_;  // by id
  std::set<std::string> ids_before_;
};

}  // namespace torchpulse
