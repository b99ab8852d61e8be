#include "present/html/cost_sections.h"

#include <algorithm>
#include <map>

#include "analysis/breakdown.h"
#include "base/units.h"
#include "present/html/parts.h"

namespace torchpulse::html {
namespace {

constexpr size_t kListedCosts = 8;
constexpr double kLeastListedShare = 0.005;

struct Cost {
  Html name;
  double share = 0;
  std::string_view colour = "accent";
};

Html cost_table(const std::string& heading, std::vector<Cost> costs) {
  std::stable_sort(costs.begin(), costs.end(), [](const Cost& a, const Cost& b) { return a.share > b.share; });
  costs.resize(std::min(costs.size(), kListedCosts));
  std::erase_if(costs, [](const Cost& cost) { return cost.share < kLeastListedShare; });
  Table table({{heading}, {"Share", "number"}, {"", "meter optional"}});
  for (const Cost& cost : costs) {
    table.add({cost.name, text(format_share(cost.share)), meter(cost.share / costs[0].share, cost.colour)});
  }
  return card(table.html());
}

// On one line, with all of it in a tooltip.
Html cost_name(std::string_view before, std::string_view name) {
  return markup(R"(<div class="cut" title="{}"><small>{}</small> {}</div>)", name, before, code(name));
}

Html lines_section(const Rank& rank) {
  std::vector<Cost> costs;
  for (const CostlyLine& costly : costly_lines(rank)) {
    const Location& location = costly.site->location;
    std::string_view line = location.source().empty() ? costly.site->call : location.source();
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    const std::string_view phase = kPhaseNames[static_cast<size_t>(costly.site->phase)];
    const std::string place = file_and_line(location);
    costs.push_back(
        {cost_name(fmt::format("{} · {}", place.substr(place.rfind('/') + 1), phase), line), costly.share, phase});
  }
  return section("Costliest lines", cost_table("Line", costs), "Of the wall time of all steps but the first");
}

Html kernels_section(const Rank& rank) {
  std::map<std::string_view, double> by_name;
  double total_ns = 0;
  for (const KernelWindow& window : rank.windows) {
    for (const Kernel& kernel : window.kernels) {
      if (kernel.name >= window.names.size() || kernel.duration_ns <= 0) continue;
      by_name[window.names[kernel.name]] += static_cast<double>(kernel.duration_ns);
      total_ns += static_cast<double>(kernel.duration_ns);
    }
  }
  std::vector<Cost> costs;
  for (const auto& [name, ns] : by_name) costs.push_back({cost_name("", name), ns / total_ns});
  return section("Costliest kernels", cost_table("Kernel", costs), "Of the kernel time that was sampled");
}

Html ops_section(const std::optional<OpsProfile>& profile) {
  if (!profile) return {};
  const auto table = [](const char* heading, const std::vector<OpCost>& ops) {
    std::vector<Cost> costs;
    for (const OpCost& op : ops) costs.push_back({cost_name(op.type, op.name), op.share});
    return cost_table(heading, costs);
  };
  const Html content = profile->problem.empty()
                           ? markup(R"(<div class="columns">{}{}</div>)", table("Layer", profile->layers),
                                    table("Operator", profile->operators))
                           : notices({"Not measured: " + profile->problem + "."});
  const auto peak = profile->share_of_peak();
  return section("Layers and operators", content,
                 peak ? fmt::format("{} of the device's {} peak", format_share(peak), profile->peak_dtype) : "");
}

}  // namespace

Html cost_sections(const Rank& rank, const std::optional<OpsProfile>& ops) {
  return lines_section(rank) + kernels_section(rank) + ops_section(ops);
}

}  // namespace torchpulse::html
