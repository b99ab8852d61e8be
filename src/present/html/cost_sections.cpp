#include "present/html/cost_sections.h"

#include <algorithm>
#include <map>

#include "analysis/breakdown.h"
#include "base/units.h"
#include "present/html/gpu_pictures.h"
#include "present/html/parts.h"
#include "present/memory_words.h"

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

Html line_name(const Location& location, std::string_view word, std::string_view without_source = "") {
  std::string_view line = location.source().empty() ? without_source : location.source();
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  const std::string place = file_and_line(location);
  return cost_name(fmt::format("{}{}{}", place.substr(place.rfind('/') + 1), word.empty() ? "" : " · ", word), line);
}

Html lines_section(const Rank& rank, const Report& report) {
  std::vector<Cost> costs;
  for (const CostlyLine& costly : costly_lines(rank, report.summary)) {
    const std::string_view phase = kPhaseNames[static_cast<size_t>(costly.site->phase)];
    costs.push_back({line_name(costly.site->location, phase, costly.site->call), costly.cost_share, phase});
  }
  return section(report.gpu.empty() ? "Costliest lines" : "Costliest lines on the host", cost_table("Line", costs),
                 report.gpu.empty() ? "Of the wall time of all steps but the first"
                                    : "Of the wall time. The host may wait for a busy GPU at any line");
}

Html gpu_table(const std::string& heading, const std::vector<GpuCost>& all, std::string_view unnamed = "") {
  std::vector<Cost> costs;
  for (const GpuCost& cost : all) {
    costs.push_back({cost.location       ? line_name(*cost.location, cost.name)
                     : cost.name.empty() ? cost_name(unnamed, "")
                                         : cost_name(cost.type, cost.name),
                     cost.share});
  }
  return cost_table(heading, costs);
}

Html columns(const Html& first, const Html& second) {
  return markup(R"(<div class="columns">{}{}</div>)", first, second);
}

Html key_entry(std::string_view colour, std::string_view name, const std::string& figure) {
  return markup(R"html(<li style="--colour:var(--{})"><span>{}</span><b>{}</b></li>)html", colour, name, figure);
}

// For a run of an earlier release, which has only a list of kernels.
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
                           ? columns(table("Layer", profile->layers), table("Operator", profile->operators))
                           : notices({"Not measured: " + profile->problem + "."});
  const auto peak = profile->share_of_peak();
  return section("Layers and operators", content,
                 peak ? fmt::format("{} of the device's {} peak", format_share(peak), profile->peak_dtype) : "");
}

}  // namespace

Html gpu_sections(const Rank& rank, const GpuAccount& gpu) {
  if (gpu.empty()) return {};
  std::string rates = format_duration(gpu.time) + " a step";
  if (gpu.flops_per_s) rates += ", " + format_flops(*gpu.flops_per_s) + "/s";
  if (gpu.peak_share) rates += fmt::format(", {} of its {} peak", format_share(gpu.peak_share), gpu.peak_type);
  Html key;
  for (size_t phase = 0; phase < kPhaseCount; ++phase) {
    if (gpu.phases[phase] >= kLeastListedShare)
      key += key_entry(kPhaseNames[phase], kPhaseNames[phase], format_share(gpu.phases[phase]));
  }
  if (gpu.is_estimate) rates += ". Shares are estimates";
  return section("Where the GPU's time goes",
                 card(phase_bar(gpu.phases) + markup(R"(<ul class="key">{}</ul>)", key)) +
                     gpu_table("Line, with its backward pass", gpu.lines) + gpu_table("Operator", gpu.operators) +
                     gpu_table("Kernel", gpu.kernels),
                 rates) +
         section("Layers on the GPU", card(layer_icicle(gpu)), "Repeated blocks are summed, and marked with a star") +
         section("One step", card(step_picture(rank, gpu.is_estimate)), "Point at a bar for its name and its line") +
         section("What the GPU waits for",
                 gpu_table("The host's line", gpu.idle, "between queued kernels, or at no known line"), "Of a step");
}

Html memory_section(const MemoryAccount& memory) {
  constexpr std::array kColours = {"forward", "backward", "optimizer", "data", "other", "transfer"};
  const auto total = static_cast<double>(memory.tensor_bytes() + memory.cached_bytes.value_or(0));
  if (!memory.note || total <= 0) return {};
  Html pieces, key;
  for (size_t i = 0; i < kColours.size(); ++i) {
    const auto bytes = memory.parts()[i];
    if (!(bytes > 0)) continue;
    pieces += markup(R"html(<i style="width:{:.2f}%;background:var(--{})" title="{}"></i>)html",
                     100 * static_cast<double>(*bytes) / total, kColours[i], MemoryAccount::kPartNames[i]);
    key += key_entry(kColours[i], MemoryAccount::kPartNames[i], format_bytes(bytes));
  }
  const auto table = [total](const char* heading, const std::vector<MemoryHolder>& holders) {
    std::vector<Cost> costs;
    for (const MemoryHolder& it : holders) {
      const std::string size = format_bytes(it.bytes);
      costs.push_back({it.location ? line_name(*it.location, size)
                                   : cost_name(it.type == it.name ? size : size + " · " + it.type, it.name),
                       static_cast<double>(it.bytes) / total, "data"});
    }
    return cost_table(heading, costs);
  };
  const Html picture = markup(R"(<div class="stack">{}</div><ul class="key">{}</ul>)", pieces, key);
  return section(memory_heading(memory),
                 card(picture + notices(memory_sentences(memory))) + table("Made by line", memory.lines) +
                     table("Made by layer", memory.layers),
                 format_bytes(total) + " in all");
}

Html cost_sections(const Rank& rank, const Report& report) {
  return lines_section(rank, report) + (report.gpu.empty() ? kernels_section(rank) : Html()) + ops_section(report.ops);
}

}  // namespace torchpulse::html
