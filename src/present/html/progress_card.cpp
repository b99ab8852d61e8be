#include "present/html/progress_card.h"

#include "analysis/outlook.h"
#include "base/units.h"
#include "present/html/parts.h"

namespace torchpulse::html {

Html progress_card(const Run& run) {
  const std::optional<Outlook> outlook = outlook_of(run.main(), run.info.status);
  if (!outlook || run.info.status == Status::finished) return {};
  const bool running = run.info.status == Status::running;
  return card(markup("<p><span>{} <b>{}</b> {}</span><b>{}</b></p>{}", running ? "Step" : "Ended at step",
                     format_count(outlook->steps), total_words(*outlook), time_left_words(*outlook),
                     meter(outlook->share(), running ? "accent" : "other")),
              "progress");
}

}  // namespace torchpulse::html
