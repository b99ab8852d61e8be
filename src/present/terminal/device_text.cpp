#include "present/terminal/device_text.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "base/units.h"
#include "present/memory_words.h"

namespace torchpulse {
namespace {

constexpr double kLeastShown = 0.02;

std::span<const GpuCost> first_few(const std::vector<GpuCost>& costs, size_t most) {
  size_t count = 0;
  while (count < std::min(costs.size(), most) && costs[count].share >= kLeastShown) ++count;
  return std::span(costs).first(count);
}

std::string layer_words(const std::string& name, const std::string& type) {
  return printable(name.find(type) != std::string::npos ? name : name + " (" + type + ")");
}

}  // namespace

void add_gpu_time(TextPage& page, const GpuAccount& gpu) {
  if (gpu.empty()) return;
  const char* about = gpu.is_estimate ? "~" : "";
  // A whole step that is one CUDA graph has no phases.
  const bool has_phases = *std::max_element(gpu.phases.begin(), gpu.phases.end()) < 0.995;
  if (has_phases) page.heading("Where the GPU's time goes");
  for (size_t phase = 0; has_phases && phase < kPhaseCount; ++phase) {
    const double share = gpu.phases[phase];
    if (share >= 0.005) page.share_row(std::string(kPhaseNames[phase]), share, format_duration(share * gpu.time));
  }
  std::vector<TextPage::ListedLine> lines;
  for (const GpuCost& line : first_few(gpu.lines, 5))
    lines.push_back({about + format_share(line.share), line.location, line.name});
  page.line_list("Costliest lines on the GPU, with their backward passes", lines);
  if (gpu.unseen_share > 0) {
    page.text += fmt::format("  {:>4}  work that only some steps do, and no close look saw\n",
                             about + format_share(gpu.unseen_share));
  }
  if (!first_few(gpu.layers, 1).empty()) page.heading("Costliest layers on the GPU, without those inside them");
  for (const GpuCost& layer : first_few(gpu.layers, 3))
    page.text += fmt::format("  {:>4}  {}\n", about + format_share(layer.share),
                             clip(layer_words(layer.name, layer.type), page.width - 8));
  // A whole model may be one line, and a graph or a compiled model is one operator.
  if (gpu.lines.empty() || gpu.lines.front().share < 0.8) return;
  const bool by_kernel = !gpu.is_estimate && gpu.operators.front().share >= 0.8;
  const auto parts = first_few(by_kernel ? gpu.kernels : gpu.operators, 4);
  if (parts.size() > 1) page.heading(by_kernel ? "Costliest kernels" : "Costliest operators");
  for (const GpuCost& part : parts.size() > 1 ? parts : parts.first(0))
    page.text +=
        fmt::format("  {:>4}  {}\n", about + format_share(part.share), clip(printable(part.name), page.width - 8));
}

void add_idle_lines(TextPage& page, const GpuAccount& gpu) {
  std::vector<TextPage::ListedLine> lines;
  for (const GpuCost& idle : first_few(gpu.idle, 4)) {
    if (idle.location) lines.push_back({format_share(idle.share), idle.location, ""});
  }
  page.line_list("The GPU is idle while the host is at", lines);
}

void add_memory_parts(TextPage& page, const MemoryAccount& memory) {
  if (!memory.note || memory.tensor_bytes() <= 0) return;
  page.heading(memory_heading(memory));
  const auto parts = memory.parts();
  const auto total = static_cast<double>(memory.tensor_bytes() + memory.cached_bytes.value_or(0));
  for (size_t i = 0; i < parts.size(); ++i) {
    const double share = static_cast<double>(parts[i].value_or(0)) / total;
    if (share >= 0.005) page.share_row(std::string(MemoryAccount::kPartNames[i]), share, format_bytes(parts[i]));
  }
  std::vector<std::string> lines, layers;
  for (const MemoryHolder& it : memory.lines) {
    if (it.location && lines.size() < 3 && static_cast<double>(it.bytes) >= kLeastShown * total)
      lines.push_back(TextPage::place(*it.location) + " " + format_bytes(it.bytes));
  }
  for (const MemoryHolder& it : memory.layers) {
    if (layers.size() < 2 && static_cast<double>(it.bytes) >= kLeastShown * total)
      layers.push_back(layer_words(it.name, it.type) + " " + format_bytes(it.bytes));
  }
  if (!lines.empty()) page.row("Lines", lines);
  if (!layers.empty()) page.row("Layers", layers);
  for (const std::string& sentence : memory_sentences(memory)) page.paragraph("  ", sentence);
}

}  // namespace torchpulse
