#include "present/html/segments_section.h"

#include "base/units.h"
#include "present/html/parts.h"

namespace torchpulse::html {

Html segments_section(const Report& report) {
  constexpr size_t kMostListed = 12;
  if (report.segments.size() < 2) return {};
  Table table({{"Segment"},
               {"Kind", "words optional"},
               {"Model"},
               {"Steps", "number"},
               {"Median step", "number"},
               {"Samples a second", "number optional"},
               {"Loss", "number"},
               {"Phases", "meter optional"}});
  const std::vector<size_t> listed = listed_segments(report, kMostListed);
  for (const size_t index : listed) {
    const auto& [segment, trains, summary] = report.segments[index];
    const std::string loss =
        summary.last_loss ? format_number(summary.first_loss) + " → " + format_number(summary.last_loss) : "";
    table.add({markup("{}", segment.number), text(trains ? "training" : "inference"), text(segment.model),
               text(format_count(summary.step_count)), text(format_ms(summary.median_ms)),
               text(format_number(summary.samples_per_s)), text(loss), phase_bar(summary.phases)},
              index == report.main_segment);
  }
  std::vector<std::string> limits;
  if (listed.size() < report.segments.size()) {
    limits.push_back(fmt::format("{} of {} segments are listed; report --json has them all.", listed.size(),
                                 format_count(std::ssize(report.segments))));
  }
  return section("Segments", card(table.html()) + notices(limits),
                 fmt::format("The figures and charts on this page are segment {}'s; report --segment N shows another",
                             report.segments[report.main_segment].segment.number));
}

}  // namespace torchpulse::html
