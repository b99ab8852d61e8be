#include <algorithm>

#include "base/text.h"
#include "base/units.h"
#include "present/html/document.h"
#include "present/html/html.h"
#include "present/html/page.h"
#include "present/html/parts.h"
#include "present/html/timeline.h"

namespace torchpulse::html {
namespace {

Html setting_chips(const Document& settings) {
  Html chips;
  for (const auto& [key, value] : settings.members()) chips += code(key + "=" + value.words());
  return chips.empty() ? chips : markup(R"(<div class="chips">{}</div>)", chips);
}

Html trial_badge(const std::string& verdict) {
  // "slower" is also the verdict on a gain that is within the noise.
  if (verdict == "slower") return badge("no gain", kPlain);
  if (verdict == "not-confirmed") return badge("not confirmed", kPlain);
  return badge(verdict, verdict == "accepted" ? kGood : kCritical);
}

Html small_print(const std::string& words) { return words.empty() ? Html{} : markup("<small>{}</small>", words); }

Html tune_hero(const Document& tune) {
  const std::vector<std::string> command = tune["command"].lines();
  const auto script = std::find_if(command.begin(), command.end(), [](auto& word) { return word.ends_with(".py"); });
  Html title = markup("<span>{}</span>", script == command.end() ? "Tuning" : script->substr(script->rfind('/') + 1));
  if (tune["confirmed"].is_true()) title += badge("confirmed in a fresh process", kGood);
  if (const std::string stopped = tune["stopped"].words(); !stopped.empty()) {
    title += badge(stopped == "budget" ? "out of time" : stopped, kWarning);
  }
  const bool changed = !tune["settings"].members().empty();
  std::string verdict = tune["summary"].words();
  if (verdict.empty())
    verdict = changed ? format_factor(tune["speedup"].number()) + " as fast." : "Nothing was faster.";
  const auto elapsed = tune["elapsed_s"].number();
  return hero(title,
              {tune["device"]["name"].words(), tune["device"]["type"].words(),
               fmt::format("{} trials", tune["trials"].items().size()), elapsed ? format_duration(*elapsed * 1e9) : ""},
              verdict, changed ? kGood : kPlain);
}

Html tune_tiles(const Document& tune) {
  const auto interval = tune["speedup_interval"].items();
  Html all = tile(
      "Speed-up", format_factor(tune["speedup"].number()),
      interval.size() == 2 ? format_factor(interval[0].number()) + " to " + format_factor(interval[1].number()) : "");
  const auto before_and_after = [&](const char* label, const char* key, auto format) {
    const auto tuned = tune["tuned"][key].number();
    return tuned ? tile(label, format(tuned), "from " + format(tune["baseline"][key].number())) : Html{};
  };
  all += before_and_after("Step", "step_ms", format_ms) +
         before_and_after("Samples a second", "samples_per_s", format_number);
  if (const auto steps = tune["startup"]["pays_after_steps"].number()) {
    all += tile("Pays after", format_quantity(steps, "steps"),
                format_quantity(tune["startup"]["extra_s"].number(), "s more to start"));
  }
  return tiles(all);
}

Html recipe_section(const Document& tune) {
  const Html chips = setting_chips(tune["settings"]);
  if (chips.empty()) return {};
  const auto listing = [](const char* caption, const std::vector<std::string>& lines) {
    if (lines.empty()) return Html{};
    return markup(R"(<figure class="listing"><figcaption>{}</figcaption>{}</figure>)", caption,
                  source_lines(lines, 1, 0));
  };
  const std::string recipe = tune["recipe"].words();
  const Html use = recipe.empty() ? Html{}
                                  : markup(R"(<div class="remedy"><h4>With no edit</h4>{}</div>)",
                                           code(shell_join({"torchpulse", "run", "--recipe", recipe}) + " …"));
  return section("The recipe", card(markup(R"(<div class="pair"><div>{}{}</div>{}</div>)", chips, use,
                                           listing("Or in plain PyTorch", tune["code"].lines()))));
}

Html trials_section(const Document& tune) {
  const std::vector<Document> trials = tune["trials"].items();
  const auto pace = [](const Document& trial) { return trial["speedup"].number().value_or(0); };
  double best = 0;
  for (const Document& trial : trials) best = std::max(best, pace(trial));
  Table table({{"Tried"},
               {"Step", "number optional"},
               {"Samples a second", "number optional"},
               {"Peak memory", "number optional"},
               {"Speed-up", "number"},
               {"", "meter optional"},
               {"Verdict"}});
  for (const Document& trial : trials) {
    const std::string verdict = trial["verdict"].words();
    const bool baseline = trial["settings"].members().empty();
    const Html change = setting_chips(trial[trial["change"].members().empty() ? "settings" : "change"]);
    table.add({(baseline ? text("as written") : change) + small_print(trial["detail"].words()),
               text(format_ms(trial["step_ms"].number())), text(format_number(trial["samples_per_s"].number())),
               text(format_bytes(trial["peak_memory_bytes"].number())), text(format_factor(trial["speedup"].number())),
               pace(trial) > 0 ? meter(pace(trial) / best, verdict == "accepted" && !baseline ? "backward" : "other")
                               : Html{},
               baseline && verdict == "accepted" ? badge("baseline", kPlain) : trial_badge(verdict)});
  }
  return section("Trials", card(table.html()), "Each adds to the accepted ones before it");
}

Series loss_series(const Document& points, const char* name, const char* colour) {
  Series series(name, colour);
  for (const Document& point : points.items()) {
    const auto pair = point.items();
    if (pair.size() == 2 && pair[0].number() && pair[1].number()) series.add(*pair[0].number(), *pair[1].number());
  }
  return series;
}

Html guard_section(const Document& guard) {
  const Series baseline = loss_series(guard["baseline_losses"], "as written", "data");
  if (baseline.buckets().empty()) return {};
  const auto percent = [&](const char* key) {
    const auto share = guard[key].number();
    return share ? fmt::format("{:.2g}%", *share * 100) : format_number(share);
  };
  return section(
      "It still learns",
      timeline_html({.axis = "step",
                     .from = baseline.buckets().front().x,
                     .to = baseline.buckets().back().x,
                     .charts = {{"Loss", "", {baseline, loss_series(guard["tuned_losses"], "tuned", "accent")}}}}),
      fmt::format("Over {} steps the losses differ by {}; {} is allowed", format_number(guard["steps"].number()),
                  percent("deviation"), percent("tolerance")));
}

Html batch_curves(const std::vector<Document>& sizes, std::optional<double> recommended) {
  constexpr double kMargin = 0.25;
  const auto curve = [&](const char* key, const char* colour) {
    Series series("", colour);
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (const auto value = sizes[i][key].number()) series.add(static_cast<double>(i), *value);
    }
    return std::vector{series};
  };
  Timeline timeline{.axis = "batch size", .from = -kMargin, .to = static_cast<double>(sizes.size()) - 1 + kMargin};
  timeline.charts = {{"Samples a second", "/s", curve("samples_per_s", "backward")},
                     {"Peak memory", "bytes", curve("peak_memory_bytes", "optimizer")},
                     {"Loss after equal samples", "", curve("loss", "checkpoint")}};
  for (const Document& size : sizes) {
    const auto x = static_cast<double>(timeline.labels.size());
    if (recommended && size["batch_size"].number() == recommended) {
      timeline.marks.push_back({"recommended", "recommended", x - kMargin, x + kMargin});
    }
    timeline.labels.push_back(format_number(size["batch_size"].number()));
  }
  return timeline_html(std::move(timeline));
}

Html batch_section(const Document& batch) {
  const std::vector<Document> sizes = batch["sizes"].items();
  const auto recommended = batch["recommended"].number();
  Table table({{"Batch size"},
               {"Samples a second", "number"},
               {"Peak memory", "number"},
               {"Predicted", "number optional"},
               {"Loss", "number"},
               {"Verdict"}});
  for (const Document& size : sizes) {
    const auto number = size["batch_size"].number();
    table.add(
        {text(format_number(number)) + small_print(number == batch["original"].number() ? "as written" : ""),
         text(format_number(size["samples_per_s"].number())), text(format_bytes(size["peak_memory_bytes"].number())),
         text(format_bytes(size["predicted_memory_bytes"].number())), text(format_number(size["loss"].number())),
         trial_badge(size["verdict"].words()) + small_print(size["detail"].words())},
        recommended && number == recommended);
  }
  return section("Batch size", batch_curves(sizes, recommended) + card(table.html()),
                 "It changes the optimisation, so check the loss");
}

}  // namespace
}  // namespace torchpulse::html

namespace torchpulse {

std::string tune_page(const Json& result) {
  using namespace html;
  const Document tune(&result);
  return page("Tuning", "Tuning result",
              tune_hero(tune) + tune_tiles(tune) + notices(tune["notes"].lines()) + recipe_section(tune) +
                  trials_section(tune) + guard_section(tune["guard"]) + batch_section(tune["batch"]));
}

}  // namespace torchpulse
