#include "present/terminal/ops_text.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "base/units.h"

namespace torchpulse {
namespace {

constexpr size_t kOpRows = 10;

std::string ops_paragraph(std::string_view text, const Terminal& terminal) {
  std::string lines;
  for (const std::string& line : wrap(printable(text), terminal.columns - 2)) lines += "  " + line + "\n";
  return lines;
}

std::string op_table(std::string_view title, const std::vector<OpCost>& costs, const Terminal& terminal) {
  if (costs.empty()) return "";
  const int bar_columns = terminal.columns >= 72 ? 12 : 0;
  const int name_columns = std::clamp(terminal.columns - 28 - bar_columns, 10, 52);
  const std::string heading = fmt::format("  {} {:>9} {:>7} {:>5}", fit(title, name_columns), "a step", "ops", "share");
  std::string text = "\n" + terminal.paint(Ink::dim, heading) + "\n";
  for (size_t i = 0; i < std::min(costs.size(), kOpRows); ++i) {
    const OpCost& cost = costs[i];
    const std::string name =
        cost.type.empty() || cost.type == cost.name ? cost.name : cost.name + " (" + cost.type + ")";
    text += fmt::format("  {} {:>9} {:>7} {:>5}", fit(printable(name), name_columns), format_duration(cost.ns_per_step),
                        format_number(cost.calls_per_step), format_share(cost.share));
    if (bar_columns > 0) text += " " + terminal.paint(Ink::cyan, bar(cost.share, bar_columns));
    text += "\n";
  }
  return text;
}

std::string arithmetic_sentence(const OpsProfile& profile) {
  if (!profile.flops_per_step) return "No matrix product, convolution or attention ran, so no FLOPs are counted.";
  std::string text = fmt::format("The model does {} a step", format_flops(*profile.flops_per_step));
  if (profile.flops_per_s) text += fmt::format(", {}/s", format_flops(*profile.flops_per_s));
  if (const auto share = profile.share_of_peak()) {
    text += fmt::format(": {} of the {}/s that a large {} matrix product reaches on this device", format_share(share),
                        format_flops(*profile.peak_flops_per_s), profile.peak_dtype);
  }
  return text + ".";
}

}  // namespace

std::string ops_text(const OpsProfile& profile, const Terminal& terminal) {
  const std::string title = terminal.paint(Ink::bold, "Layers and operators") + "\n";
  if (profile.steps == 0) return title + ops_paragraph("Not measured: " + profile.problem + ".", terminal);
  const std::string window = fmt::format("Timed one at a time in steps {} to {}. ", format_count(profile.first_step),
                                         format_count(profile.first_step + profile.steps - 1));
  return title + ops_paragraph(window + arithmetic_sentence(profile), terminal) +
         op_table("layer, forward and backward", profile.layers, terminal) +
         op_table("operator", profile.operators, terminal);
}

}  // namespace torchpulse
