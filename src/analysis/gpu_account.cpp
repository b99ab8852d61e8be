#include "analysis/gpu_account.h"

#include <algorithm>
#include <functional>
#include <map>

#include "analysis/gpu_clock.h"
#include "analysis/location_json.h"
#include "base/clock.h"
#include "knowledge/device_kind.h"
#include "store/notes.h"

namespace torchpulse {
namespace {

std::vector<const KernelWindow*> detailed_windows(const Rank& rank) {
  std::vector<const KernelWindow*> windows;
  for (const KernelWindow& window : rank.windows) {
    if (!window.work.empty() && times_whole_steps(rank, window)) windows.push_back(&window);
  }
  return windows;
}

double steps_in(const std::vector<const KernelWindow*>& windows) {
  double steps = 0;
  for (const KernelWindow* window : windows) steps += static_cast<double>(window->steps);
  return steps;
}

bool uses_tf32(const std::optional<ModelNote>& model, const PlacedWork& work) {
  const bool is_cudnn = work.op.find("conv") != std::string_view::npos || work.op == "lstm" || work.op == "gru";
  return work.kernel.find("tf32") != std::string_view::npos ||
         (model && (is_cudnn ? model->tf32_conv : model->tf32_matmul).is_true());
}

using LineKey = std::pair<std::string_view, int>;

LineKey key_of(const Location* line) { return line ? LineKey(line->file, line->line) : LineKey(); }

template <typename Key>
std::vector<GpuCost> costliest_first(std::map<Key, GpuCost> costs, double whole) {
  std::vector<GpuCost> list;
  for (auto& [key, cost] : costs) {
    cost.share = cost.time / whole;
    if (cost.time > 0) list.push_back(std::move(cost));
  }
  std::stable_sort(list.begin(), list.end(), [](const GpuCost& a, const GpuCost& b) { return a.time > b.time; });
  return list;
}

void add_work(GpuCost& cost, const PlacedWork& work, double scale) {
  cost.time += work.time * scale;
  cost.launches += work.launches;
  cost.flops += work.flops;
}

std::string without_namespaces(std::string name) {
  for (const std::string_view usual : {"at::native::", "(anonymous namespace)::", "c10::"}) {
    for (size_t at = name.find(usual); at != name.npos; at = name.find(usual, at)) name.erase(at, usual.size());
  }
  return name;
}

void add_lists(const std::vector<PlacedWork>& rows, double scale, GpuAccount& account) {
  std::map<LineKey, GpuCost> lines;
  std::map<LineKey, std::map<std::string_view, double>> operators_of_line;
  std::map<std::string_view, GpuCost> layers, operators, kernels;
  for (const PlacedWork& work : rows) {
    account.phases[work.phase] += work.time * scale / account.time;
    const auto add_named = [&](std::map<std::string_view, GpuCost>& costs, std::string_view name) {
      costs[name].name = name;
      add_work(costs[name], work, scale);
    };
    add_named(operators, work.op.empty() ? "outside PyTorch's operators" : work.op);
    if (!work.kernel.empty()) add_named(kernels, work.kernel);
    if (!work.layer.empty()) {
      add_named(layers, work.layer);
      layers[work.layer].type = work.layer_class;
    }
    if (!work.line) continue;
    GpuCost& line = lines[key_of(work.line)];
    if (!line.location) line.location = *work.line;
    add_work(line, work, scale);
    operators_of_line[key_of(work.line)][work.op] += work.time;
  }
  for (const auto& [key, times] : operators_of_line) {
    const auto top = std::max_element(times.begin(), times.end(), [](auto& a, auto& b) { return a.second < b.second; });
    if (2 * top->second * scale >= lines[key].time) lines[key].name = top->first;
  }
  for (auto& [name, kernel] : kernels) kernel.name = without_namespaces(kernel.name);
  account.lines = costliest_first(std::move(lines), account.time);
  account.layers = costliest_first(std::move(layers), account.time);
  account.operators = costliest_first(std::move(operators), account.time);
  account.kernels = costliest_first(std::move(kernels), account.time);
}

using IdleLines = std::map<LineKey, GpuCost>;

// Lines that give the GPU no work, each with its time in a step of the whole run.
IdleLines lines_without_work(const Rank& rank, const std::function<bool(const Site&)>& is_wanted) {
  IdleLines lines;
  for (const Site& site : rank.sites) {
    const bool gives_no_work = site.phase == Phase::checkpoint || site.phase == Phase::data || site.call == "sampled";
    if (!gives_no_work || site.location.file.empty() || !is_wanted(site)) continue;
    GpuCost& cost = lines[key_of(&site.location)];
    cost.location = site.location;
    cost.time += static_cast<double>(site.time_ns) / static_cast<double>(std::max<int64_t>(rank.step_count() - 1, 1));
  }
  return lines;
}

double time_in(const IdleLines& lines) {
  double time = 0;
  for (const auto& [key, cost] : lines) time += cost.time;
  return time;
}

// Adds `more`, shrunk if need be to what is left of the idle time.
void share_out(const IdleLines& more, double& left_ns, IdleLines& lines) {
  const double scale = std::min(left_ns / std::max(time_in(more), 1.0), 1.0);
  for (const auto& [key, cost] : more) {
    lines[key].location = cost.location;
    lines[key].time += scale * cost.time;
  }
  left_ns = std::max(left_ns - time_in(more), 0.0);
}

// A look has four steps, and the host is slower in them. So what the loop does rarely, such as saving, is taken from
// the whole run, and the look explains no more than the gaps that it saw. What remains is for lines that took longer
// between the looks.
std::vector<GpuCost> idle_lines(const Rank& rank, double step_ns, double idle_ns) {
  const auto is_rare = [&rank](const Site& site) {
    return site.call != "sampled" && 4 * site.steps < rank.step_count();
  };
  const IdleLines rare = lines_without_work(rank, is_rare);
  IdleLines between = lines_without_work(rank, std::not_fn(is_rare)), seen, lines;
  const std::vector<const KernelWindow*> windows = detailed_windows(rank);
  for (const KernelWindow* window : windows) {
    for (const GpuIdle& idle : window->idle) {
      const Location* line = window->line(idle.line);
      if (const auto known = rare.find(key_of(line)); known != rare.end() && known->second.time > idle_ns / 20)
        continue;
      GpuCost& cost = seen[key_of(line)];
      if (line) cost.location = *line;
      cost.time += static_cast<double>(idle.time_ns) / steps_in(windows);
    }
  }
  for (auto& [key, cost] : between) cost.time = std::max(cost.time - (seen.contains(key) ? seen[key].time : 0), 0.0);
  for (const IdleLines& more : {rare, seen, between}) share_out(more, idle_ns, lines);
  return costliest_first(std::move(lines), step_ns);
}

// Metal's busy time is that of every step, and may hold work that no look saw. Other shapes would explain it too.
double time_between_looks(const Rank& rank, double busy_ns, double traced_ns) {
  constexpr double kClearlyMore = 1.25;
  const std::span<const Step> seen = steps_begun_in(rank.steps, *detailed_windows(rank).front());
  if (seen.empty() || busy_ns <= kClearlyMore * traced_ns) return 0;
  const auto alike = std::ranges::count(rank.steps, seen.front().shape, &Step::shape);
  return 10 * alike >= 9 * std::ssize(rank.steps) ? busy_ns - traced_ns : 0;
}

// What runs again in a backward pass, as a checkpointed layer does, may have none of the script's lines on its stack.
void take_lines_from_layers(std::vector<PlacedWork>& rows) {
  std::map<std::string_view, const PlacedWork*> longest;
  for (const PlacedWork& work : rows) {
    if (!work.line || work.layer.empty() || work.phase != Phase::forward) continue;
    if (const PlacedWork*& known = longest[work.layer]; !known || work.time > known->time) known = &work;
  }
  for (PlacedWork& work : rows) {
    if (!work.line && longest.contains(work.layer)) work.line = longest[work.layer]->line;
  }
}

void add_rates(const Rank& rank, const std::vector<PlacedWork>& rows, double step_ns, GpuAccount& account) {
  constexpr std::array<std::string_view, kArithmeticCount> kTypes = {"", "float64", "float32", "16-bit", "8-bit"};
  constexpr double kMostUnseen = 0.1;
  double total = 0, replayed = 0, uncounted = 0, flops = 0, bytes = 0;
  std::array<double, kArithmeticCount> by_type{};
  std::optional<double> time_at_peak = 0;
  for (const PlacedWork& work : rows) {
    total += work.time;
    replayed += (work.traits & kGraphReplay) != 0 ? work.time : 0;
    uncounted += (work.traits & kUncounted) != 0 ? work.time : 0;
    flops += work.flops;
    bytes += work.bytes;
    by_type[static_cast<size_t>(work.arithmetic)] += work.flops;
    if (work.flops > 0 && time_at_peak)
      time_at_peak = work.time_at_peak ? std::optional(*time_at_peak + *work.time_at_peak) : std::nullopt;
  }
  if (const auto bandwidth = peaks_of(rank).bandwidth; bandwidth > 0 && uncounted <= kMostUnseen * total)
    account.bandwidth_share = std::min(bytes / *bandwidth * kSecond / account.time, 1.0);
  // A graph's operators ran only when it was captured.
  if (flops <= 0 || replayed > kMostUnseen * total) return;
  account.flops_per_s = flops / step_ns * kSecond;
  if (time_at_peak) account.peak_share = std::min(*time_at_peak / step_ns, 1.0);
  account.peak_type = kTypes[static_cast<size_t>(std::max_element(by_type.begin(), by_type.end()) - by_type.begin())];
}

Json costs_json(const std::vector<GpuCost>& costs, bool by_line) {
  constexpr size_t kListed = 50;
  Json list = Json::array();
  for (const GpuCost& cost : std::span(costs).first(std::min(costs.size(), kListed))) {
    Json& entry =
        list.emplace_back(by_line ? Json{{"location", location_json(cost.location)}} : Json{{"name", cost.name}});
    if (by_line && cost.launches > 0) entry["operator"] = cost.name;
    if (!cost.type.empty()) entry["class"] = cost.type;
    entry["time_ms"] = cost.time / kMillisecond;
    entry["share"] = cost.share;
    if (cost.launches > 0) entry["launches"] = cost.launches;
  }
  return list;
}

}  // namespace

Peaks peaks_of(const Rank& rank) {
  const Device& device = rank.device;
  const auto cores = static_cast<double>(device.cores.value_or(0));
  if (device_kind(device.type) == DeviceKind::mps)
    return apple_peaks(device.name, cores, device.max_clock_mhz.value_or(0));
  const auto note = last_note<DevicePeakNote>(rank);
  const auto capability = parse_release(device.capability);
  if (!note || !capability) return {};
  const double clock_mhz = note->clock_mhz ? static_cast<double>(*note->clock_mhz) : device.max_clock_mhz.value_or(0);
  Peaks peaks = nvidia_peaks(device.name, *capability, cores, clock_mhz);
  peaks.bandwidth = note->bandwidth_bytes_per_s > 0 ? note->bandwidth_bytes_per_s : std::nullopt;
  return peaks;
}

std::vector<PlacedWork> placed_work(const Rank& rank) {
  const std::vector<const KernelWindow*> windows = detailed_windows(rank);
  if (windows.empty()) return {};
  const auto each = [steps = steps_in(windows)](int64_t total) { return static_cast<double>(total) / steps; };
  const Peaks peaks = peaks_of(rank);
  const auto model = last_note<ModelNote>(rank);
  std::vector<PlacedWork> rows;
  for (const KernelWindow* window : windows) {
    for (const GpuWork& row : window->work) {
      const std::string_view layer = window->label(row.layer);
      const size_t cut = std::min(layer.find('\n'), layer.size());
      PlacedWork& work = rows.emplace_back(
          PlacedWork{window->line(row.line), layer.substr(0, cut), layer.substr(std::min(cut + 1, layer.size())),
                     window->label(row.op), window->name(row.kernel), row.phase, row.traits, row.arithmetic,
                     each(row.time_ns), each(row.launches), each(row.flops), each(row.bytes)});
      if (const auto peak = peaks.flops_for(work.arithmetic, uses_tf32(model, work)))
        work.time_at_peak = work.flops / *peak * kSecond;
    }
  }
  take_lines_from_layers(rows);
  return rows;
}

GpuAccount gpu_account(const Rank& rank, const Summary& summary) {
  std::vector<PlacedWork> rows = placed_work(rank);
  double traced_ns = 0;
  for (const PlacedWork& work : rows) traced_ns += work.time;
  if (traced_ns <= 0 || !(summary.gpu_busy > 0) || !(summary.mean_ms > 0) || summary.gpu_source == "sensors") return {};
  if (std::all_of(rows.begin(), rows.end(), [](const PlacedWork& it) { return it.op.empty() && it.kernel.empty(); }))
    return {};
  const double mean_ns = *summary.mean_ms * kMillisecond;
  const double step_ns = std::max(mean_ns * (1 - summary.phases[Phase::evaluation]), 1.0);
  GpuAccount account{.is_estimate = device_kind(rank.device.type) == DeviceKind::mps && !last_note<OpsStartNote>(rank),
                     .time = *summary.gpu_busy * step_ns};
  const double unseen_ns = time_between_looks(rank, account.time, traced_ns);
  account.unseen_share = unseen_ns / account.time;
  if (unseen_ns > 0) rows.push_back({.op = "work between the close looks", .traits = kUncounted, .time = unseen_ns});
  add_lists(rows, account.time / (traced_ns + unseen_ns), account);
  account.idle = idle_lines(rank, mean_ns, step_ns - account.time);
  add_rates(rank, rows, step_ns, account);
  return account;
}

void add_gpu_json(const GpuAccount& account, Json& gpu) {
  Json phases = Json::object();
  for (size_t phase = 0; phase < kPhaseCount; ++phase) phases[std::string(kPhaseNames[phase])] = account.phases[phase];
  gpu["phases"] = account.empty() ? Json() : phases;
  gpu["estimated"] = account.empty() ? Json() : Json(account.is_estimate);
  gpu["flops_per_s"] = account.flops_per_s;
  gpu["peak_share"] = account.peak_share;
  gpu["bandwidth_share"] = account.bandwidth_share;
  gpu["lines"] = costs_json(account.lines, true);
  gpu["layers"] = costs_json(account.layers, false);
  gpu["operators"] = costs_json(account.operators, false);
  gpu["kernels"] = costs_json(account.kernels, false);
  gpu["idle"] = costs_json(account.idle, true);
}

}  // namespace torchpulse
