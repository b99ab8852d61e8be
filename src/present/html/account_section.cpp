#include "present/html/account_section.h"

#include "base/units.h"
#include "present/html/parts.h"

namespace torchpulse::html {

Html account_section(const Report& report) {
  constexpr std::array kTones = {kGood, kWarning, kPlain};
  constexpr std::array kColours = {"backward", "sync", "other"};
  Table table(
      {{"Part"}, {"Per step", "number optional"}, {"Share", "number"}, {"Gain", "number"}, {"", "meter optional"}});
  for (const AccountEntry& entry : report.account.entries) {
    if (entry.share < 0.005) continue;
    const auto kind = static_cast<size_t>(entry.kind);
    const std::string place = entry.location ? file_and_line(*entry.location) : "";
    table.add({markup("{} {} <small>{}</small>", badge(kAccountKindNames[kind], kTones[kind]), entry.name,
                      place.substr(place.rfind('/') + 1)),
               text(format_ms(entry.share * report.summary.mean_ms.value_or(0))), text(format_share(entry.share)),
               text(entry.expected_speedup ? format_factor(entry.expected_speedup) : ""),
               meter(entry.share, kColours[kind])});
  }
  return section("The account of a step", card(table.html()), report.account.limits);
}

}  // namespace torchpulse::html
