#pragma once

#include "probe/state.h"
#include "wire/tables.h"

namespace torchpulse::probe {

// False if the ring had no room for them all.
template <typename Row>
bool emit_rows(const std::vector<Row>& rows) {
  constexpr size_t kLongestRow = 21 * sizeof(Row) / sizeof(int64_t);
  std::string text;
  for (size_t i = 0; i < rows.size(); ++i) {
    wire::append_row(text, rows[i]);
    if (i + 1 < rows.size() && text.size() + kLongestRow <= wire::kMaxText) continue;
    if (!emit_text({.type = Type::table, .site = static_cast<uint32_t>(Row::kTable)}, text)) return false;
    text.clear();
  }
  return true;
}

}  // namespace torchpulse::probe
