#include "analysis/outlook.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/segments.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/units.h"
#include "store/plan.h"

namespace torchpulse {
namespace {

// An estimate, so with fewer digits than format_duration() gives.
std::string rough_duration(int64_t ns) {
  const int64_t seconds = std::max<int64_t>((ns + kSecond / 2) / kSecond, 1);
  const int64_t minutes = (seconds + 30) / 60, hours = (minutes + 30) / 60;
  if (seconds < 100) return fmt::format("{} s", seconds);
  if (minutes < 60) return fmt::format("{} min", minutes);
  if (hours < 48) return fmt::format("{} h {} min", minutes / 60, minutes % 60);
  return format_count((hours + 12) / 24) + " days";
}

}  // namespace

std::optional<Outlook> outlook_of(const Rank& rank, Status status) {
  const std::optional<PlanNote> plan = last_note<PlanNote>(rank);
  if (!plan) return std::nullopt;
  int64_t counted = rank.step_count();
  if (rank.segments.size() > 1) {
    const StepSource source = rank.segments.back().source;
    const auto has_begun = [&plan](const Segment& segment) { return segment.first_step <= plan->step; };
    const auto planned = std::find_if(rank.segments.rbegin(), rank.segments.rend(), has_begun);
    if (planned == rank.segments.rend() || planned->source != source) return std::nullopt;
    counted = steps_of_source(rank, source);
  }
  std::optional<Outlook> outlook = outlook_by(plan, counted, rank.step_count(), rank.last_event_ns);
  if (!outlook || status == Status::running) return outlook;
  // The loop has been left by a way that was not seen, so its total was none.
  if (status == Status::finished && !outlook->at_most && outlook->steps < outlook->total_steps) return std::nullopt;
  outlook->time_left_ns.reset();
  return outlook;
}

std::string total_words(const Outlook& outlook) {
  return (outlook.at_most ? "of at most " : "of ") + format_count(outlook.total_steps);
}

std::string time_left_words(const Outlook& outlook) {
  if (!outlook.time_left_ns) return "";
  return fmt::format("{}{} left", outlook.at_most ? "up to " : "", rough_duration(*outlook.time_left_ns));
}

Json outlook_json(const std::optional<Outlook>& outlook) {
  if (!outlook) return {};
  const auto& left_ns = outlook->time_left_ns;
  return {{"steps", outlook->steps},
          {"total_steps", outlook->total_steps},
          {"at_most", outlook->at_most},
          {"share", outlook->share()},
          {"time_left_s", left_ns ? Json(static_cast<double>(*left_ns) / kSecond) : Json()}};
}

}  // namespace torchpulse
