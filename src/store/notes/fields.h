// What every kind of note is made of.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "store/run.h"

namespace torchpulse {

// True, false or absent. It does not convert to bool, so that "is known" cannot be mistaken for "is true".
class NoteFlag {
 public:
  NoteFlag() = default;
  NoteFlag(bool value) : value_(value) {}

  bool is_true() const { return value_ == true; }
  bool is_false() const { return value_ == false; }

 private:
  std::optional<bool> value_;
};

using NoteCount = std::optional<int64_t>;  // never negative
using NoteNumber = std::optional<double>;  // always finite
using NoteText = std::optional<std::string>;

// When and where a note was made.
struct NoteOrigin {
  int64_t time_ns = 0;
  int64_t step = 0;
  std::optional<Location> location;
  size_t position = 0;  // in Rank::notes, which orders notes of different kinds
};

}  // namespace torchpulse
