#include "present/html/gpu_pictures.h"

#include <algorithm>
#include <map>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "present/html/parts.h"

namespace torchpulse::html {
namespace {

// Its place and its width are shares of a lane.
struct Piece {
  double left = 0, width = 0;
  std::string_view colour;
  std::string label, tip;
};

Html lane(std::string_view title, const std::vector<Piece>& pieces) {
  Html all;
  for (const Piece& piece : pieces) {
    all +=
        markup(R"html(<i style="left:{:.3f}%;width:{:.3f}%;background:var(--{})" title="{}"><span>{}</span></i>)html",
               100 * piece.left, 100 * piece.width, piece.colour, piece.tip, piece.label);
  }
  return (title.empty() ? Html() : markup("<small>{}</small>", title)) + markup(R"(<div class="lane">{}</div>)", all);
}

std::string_view colour_of(Phase phase) { return kPhaseNames[static_cast<size_t>(phase)]; }

std::string where_words(const KernelWindow& window, uint32_t line) {
  const Location* location = window.line(line);
  return location ? " · " + file_and_line(*location) : "";
}

struct Stretch {
  int64_t from_ns = 0, to_ns = 0;
  bool holds(int64_t time_ns) const { return from_ns <= time_ns && time_ns < to_ns; }
};

int64_t launch_of(const KernelWindow& window, const Kernel& kernel) {
  return kernel.span - 1 < window.spans.size() ? window.spans[kernel.span - 1].start_ns : kernel.start_ns;
}

// The second step if its kernels are all stored, since the first also starts the tracing.
std::optional<Stretch> step_to_show(const KernelWindow& window) {
  std::vector<Stretch> steps;
  for (const HostSpan& span : window.spans) {
    if (span.depth == 0) steps.push_back({span.start_ns, span.start_ns + span.duration_ns});
  }
  if (steps.empty() || window.kernels.empty()) return std::nullopt;
  return steps[steps.size() > 1 && launch_of(window, window.kernels.back()) >= steps[1].to_ns ? 1 : 0];
}

struct Branch {
  double share = 0;
  std::string type;
  std::map<std::string, Branch> children;
};

void lay_out(const Branch& parent, const std::string& path, double left, size_t depth, const GpuAccount& gpu,
             std::vector<std::vector<Piece>>& lanes) {
  constexpr size_t kDeepest = 8;
  std::vector<const std::pair<const std::string, Branch>*> children;
  for (const auto& child : parent.children) children.push_back(&child);
  std::stable_sort(children.begin(), children.end(),
                   [](auto* a, auto* b) { return a->second.share > b->second.share; });
  for (const auto* child : children) {
    const auto& [name, branch] = *child;
    if (branch.share < 0.002 || depth == kDeepest) break;
    if (lanes.size() == depth) lanes.emplace_back();
    const std::string type = branch.type.empty() || name.starts_with(branch.type) ? "" : " " + branch.type;
    lanes[depth].push_back(
        {left, branch.share, "transfer",
         (name == "*" ? branch.type + "*" : name + type) + " " + format_share(branch.share),
         path + name + type + " · " + format_share(branch.share) + " · " + format_duration(branch.share * gpu.time)});
    lay_out(branch, path + name + ".", left, depth + 1, gpu, lanes);
    left += branch.share;
  }
}

}  // namespace

Html step_picture(const Rank& rank, bool is_estimate) {
  const auto window =
      std::find_if(rank.windows.begin(), rank.windows.end(), [](auto& it) { return step_to_show(it).has_value(); });
  if (window == rank.windows.end()) return {};
  Stretch step = step_to_show(*window).value_or(Stretch());
  // The start of the tracing is no part of a usual step.
  int64_t first_ns = step.to_ns;
  for (const HostSpan& span : window->spans) {
    if (span.depth > 0 && step.holds(span.start_ns)) first_ns = std::min(first_ns, span.start_ns);
  }
  if (step.from_ns <= window->start_ns + kMillisecond && first_ns < step.to_ns) step.from_ns = first_ns;
  int64_t end_ns = step.to_ns + 1;
  for (const Kernel& kernel : window->kernels) {
    if (step.holds(launch_of(*window, kernel))) end_ns = std::max(end_ns, kernel.start_ns + kernel.duration_ns);
  }
  const auto share_of = [&](int64_t time_ns) {
    return std::clamp(static_cast<double>(time_ns - step.from_ns) / static_cast<double>(end_ns - step.from_ns), 0.0,
                      1.0);
  };
  const auto piece = [&](int64_t start_ns, int64_t duration_ns, std::string_view colour, std::string_view name,
                         const std::string& more) {
    return Piece{share_of(start_ns), share_of(start_ns + duration_ns) - share_of(start_ns), colour, std::string(name),
                 fmt::format("{} · {}{}", name, format_duration(duration_ns), more)};
  };
  std::vector<Piece> phases, operators, kernels;
  for (const HostSpan& span : window->spans) {
    if (span.depth == 0 || !step.holds(span.start_ns)) continue;
    const std::string_view name = span.depth == 1 ? colour_of(span.phase) : window->label(span.label);
    (span.depth == 1 ? phases : operators)
        .push_back(
            piece(span.start_ns, span.duration_ns, colour_of(span.phase), name, where_words(*window, span.line)));
  }
  // An outer phase ends after those inside it, and must lie under them.
  std::stable_sort(phases.begin(), phases.end(), [](const Piece& a, const Piece& b) { return a.width > b.width; });
  for (const Kernel& kernel : window->kernels) {
    if (kernel.start_ns + kernel.duration_ns < step.from_ns || kernel.start_ns > end_ns) continue;
    const GpuWork work = kernel.work - 1 < window->work.size() ? window->work[kernel.work - 1] : GpuWork();
    const std::string_view colour = step.holds(launch_of(*window, kernel)) ? colour_of(work.phase) : "line";
    kernels.push_back(
        piece(kernel.start_ns, kernel.duration_ns, colour, colour == "line" ? "" : window->label(work.op),
              " · " + clip(printable(window->name(kernel.name + 1)), 60) + where_words(*window, work.line)));
  }
  return markup(R"(<div class="lanes">{}{}{}<span></span><p><small>0</small><small>{}</small></p></div>)",
                lane("Host", phases), lane("Launches", operators), lane("GPU", kernels),
                format_duration(end_ns - step.from_ns)) +
         notices({std::string("The colours are those of the phases. A pale bar is of another step. The host is slower "
                              "while it is traced.") +
                  (is_estimate ? " Metal times whole command buffers, and the parts of one are estimates." : "")});
}

Html layer_icicle(const GpuAccount& gpu) {
  Branch root;
  for (const GpuCost& layer : gpu.layers) {
    Branch* branch = &root;
    for (const std::string& part : split(layer.name, '.')) {
      branch = &branch->children[part];
      branch->share += layer.share;
    }
    branch->type = layer.type;
  }
  std::vector<std::vector<Piece>> lanes;
  lay_out(root, "", 0, 0, gpu, lanes);
  Html all;
  for (const std::vector<Piece>& pieces : lanes) all += lane("", pieces);
  return all.empty() ? all : markup(R"(<div class="icicle">{}</div>)", all);
}

}  // namespace torchpulse::html
