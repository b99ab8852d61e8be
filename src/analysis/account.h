// Where all of a step's time goes: to work that is needed, to the losses that findings name, and to what is left.
#pragma once

#include "analysis/finding.h"
#include "analysis/summary.h"

namespace torchpulse {

struct AccountEntry {
  enum class Kind : uint8_t { necessary, lost, unexplained };

  Kind kind = Kind::unexplained;
  std::string name;  // a finding's id, or a few words
  double share = 0;  // of the mean step
  std::optional<Location> location;
  std::optional<double> expected_speedup;  // the finding's
};
constexpr std::array<std::string_view, 3> kAccountKindNames = {"necessary", "lost", "unexplained"};

struct Account {
  std::vector<AccountEntry> entries;  // by kind, the largest first. The shares sum to 1; empty without steps
  std::string limits;                 // whole sentences on what was not checked

  double share(AccountEntry::Kind kind) const;
};

// Of run.main(), which is taken as one segment. `findings` are that segment's, the most important first.
Account account_of(const Run& run, const Summary& summary, const std::vector<Finding>& findings);

}  // namespace torchpulse
