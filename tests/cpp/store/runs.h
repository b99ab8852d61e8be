// Made-up runs, and a text of all that is in one, which does not depend on how the store encodes it.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <bit>
#include <random>

#include "store/run.h"

namespace torchpulse::store_tests {

class RunText {
 public:
  explicit RunText(const Run& run) {
    const RunInfo& i = run.info;
    line("run", i.name, i.command, i.working_folder, i.torchpulse_version, i.start_unix_ns, i.duration_ns, i.status,
         i.exit_code, i.signal, i.oom_killed, i.recorder_pid, i.host, i.system, i.system_version, i.cpu_name,
         i.cpu_cores, i.host_memory_bytes, i.gpu_names, i.gpu_timing, i.environment, i.settings, i.ignored_findings,
         i.missing);
    for (const Rank& rank : run.ranks) {
      add_documents(rank);
      add_streams(rank);
    }
  }

  std::vector<std::string> lines;

 private:
  void add_documents(const Rank& r) {
    const Device& d = r.device;
    line("rank", r.rank, r.world_size, r.pid, r.host, r.python_version, r.torch_version, r.source, r.dropped_events,
         r.last_event_ns, r.peak_process_bytes, r.first_step);
    line("device", d.type, d.name, d.available, d.cores, d.memory_limit_bytes, d.max_clock_mhz, d.capability);
    for (const Site& s : r.sites)
      line("site", s.location, s.phase, s.call, s.calls, s.steps, s.time_ns, s.idle_ns, s.bytes);
    for (const Stack& s : r.stacks) {
      line("stack", s.location, s.caller, s.phase, s.callee, s.role, s.part, s.in_pytorch, s.without_pytorch,
           s.in_library, s.after_backward, s.samples, s.steps, s.python_ns, s.native_ns, s.blocked_ns, s.queued_ns,
           s.segment);
    }
    for (const Note& n : r.notes) {
      line("note", n.kind, n.time_ns, n.step, n.location);
      for (const auto& field : n.fields)
        std::visit([&](auto& value) { line("field", field.first, value); }, field.second);
    }
    for (const KernelWindow& w : r.windows) {
      line("window", w.start_ns, w.end_ns, w.first_step, w.steps, w.kernel_count, w.busy_ns, w.names);
      for (const Kernel& k : w.kernels) line("kernel", k.start_ns, k.duration_ns, k.name);
    }
  }

  void add_streams(const Rank& r) {
    for (const Step& s : r.steps) {
      line("step", s.start_ns, std::vector(s.phase_ns.begin(), s.phase_ns.end()), s.sync_idle_ns, s.transfer_idle_ns,
           s.restart_ns, s.samples, s.shape, s.waits, s.has_loss, s.loss);
    }
    for (const MemorySample& m : r.memory) {
      line("memory", m.time_ns, m.step, m.allocated_bytes, m.reserved_bytes, m.peak_allocated_bytes,
           m.peak_reserved_bytes, m.process_bytes);
    }
    for (const SensorSample& s : r.sensors) {
      line("sensors", s.time_ns, s.gpu_busy, s.gpu_process_busy, s.gpu_others_busy, s.gpu_clock_mhz, s.gpu_power_w,
           s.gpu_temperature_c, s.sm_active, s.tensor_active, s.gpu_memory_used_bytes, s.gpu_others_memory_bytes,
           s.throttle, s.cpu_busy, s.process_cpu_cores, s.cpu_power_w, s.process_bytes, s.workers_bytes,
           s.host_memory_used_bytes, s.swap_used_bytes, s.memory_pressure, s.thermal_pressure, s.low_power_mode,
           s.on_battery);
    }
    for (const NamedSeries* series : {&r.scalars, &r.named_phases}) {
      for (const auto& entry : *series) {
        for (const Point& p : entry.second)
          line(series == &r.scalars ? "scalar" : "phase", entry.first, p.step, p.value);
      }
    }
  }

  template <typename T>
  static std::string text(const T& value) {
    if constexpr (std::is_enum_v<T>) {
      return std::to_string(static_cast<int>(value));
    } else if constexpr (std::is_same_v<T, Location>) {
      return fmt::format("{}:{}:{}:{}:{}", value.file, value.line, value.function, value.context_line, value.context);
    } else if constexpr (requires { value.has_value(); }) {
      return value ? text(*value) : "absent";
    } else {
      return fmt::format("{}", value);
    }
  }

  template <typename... Values>
  void line(const char* kind, const Values&... values) {
    lines.push_back((std::string(kind) + ... + (' ' + text(values))));
  }
};

inline void expect_same(const Run& actual, const Run& expected) {
  const auto got = RunText(actual).lines, wanted = RunText(expected).lines;
  for (size_t i = 0; i < std::min(got.size(), wanted.size()); ++i) ASSERT_EQ(got[i], wanted[i]);
  EXPECT_EQ(got.size(), wanted.size());
}

// Every field is filled, with awkward values often. The format's fixture came from it, so what a seed gives must stay.
class RunMaker {
 public:
  explicit RunMaker(uint64_t seed) : dice_(seed) {}

  Run run(int ranks, int steps) {
    Run run;
    RunInfo& i = run.info;
    fill(i.name, i.working_folder, i.torchpulse_version, i.duration_ns, i.exit_code, i.signal, i.recorder_pid, i.host,
         i.system, i.system_version, i.cpu_name, i.cpu_cores, i.host_memory_bytes, i.gpu_timing,
         i.command.emplace_back(), i.gpu_names.emplace_back(), i.missing.emplace_back(), i.environment["A"],
         i.settings["b"]);
    i.start_unix_ns = 1'800'000'000'123'456'789;
    i.status = static_cast<Status>(1 + below(3));
    i.oom_killed = below(2);
    for (int number = 0; number < ranks; ++number) {
      Rank& rank = run.ranks.emplace_back(Rank{.rank = number, .world_size = ranks});
      fill_documents(rank);
      for (int step = 0; step < steps; ++step) add_step(rank);
    }
    return run;
  }

  // Apart from run(), whose dice must keep giving what the fixture of format 1 holds.
  void add_later_fields(Run& run) {
    fill(run.info.ignored_findings.emplace_back());
    for (Rank& rank : run.ranks) {
      Stack& s = rank.stacks.emplace_back(Stack{.phase = Phase::forward, .in_pytorch = true, .after_backward = true});
      fill(s.location, s.caller, s.callee, s.role, s.part, s.samples, s.steps, s.python_ns, s.native_ns, s.blocked_ns,
           s.queued_ns);
    }
  }

 private:
  uint64_t below(uint64_t limit) { return dice_() % limit; }

  void set(int64_t& value) {
    const uint64_t bits = below(44);
    value = static_cast<int64_t>(below(uint64_t{1} << bits));
  }
  void set(int& value) { value = static_cast<int>(below(1000)); }
  void set(uint32_t& value) { value = below(2) ? static_cast<uint32_t>(dice_()) : 0; }
  void set(double& value) {
    using Limits = std::numeric_limits<double>;
    const std::array awkward = {
        0.0, -0.0, 0.1, 1.5, Limits::max(), Limits::denorm_min(), Limits::quiet_NaN(), -Limits::infinity()};
    value = below(2) ? awkward[below(awkward.size())] : std::bit_cast<double>(dice_() & ~uint64_t{1});
  }
  void set(std::string& value) {
    const std::array<std::string, 5> awkward = {
        "", "train.py", "'); DROP TABLE chunks; --", "损失 \"\\\n\033[2J", {"a\0b", 3}};
    value = awkward[below(awkward.size())];
  }
  void set(Location& l) { fill(l.file, l.line, l.function, l.context_line, l.context.emplace_back()); }
  template <typename T>
  void set(std::optional<T>& value) {
    if (below(4) > 0) set(value.emplace());
  }
  template <typename... Fields>
  void fill(Fields&... fields) {
    (set(fields), ...);
  }

  void fill_documents(Rank& r) {
    Device& d = r.device;
    fill(r.pid, r.host, r.python_version, r.torch_version, r.dropped_events, r.last_event_ns, r.peak_process_bytes,
         d.type, d.name, d.available, d.cores, d.memory_limit_bytes, d.capability);
    d.max_clock_mhz = 1398.5;
    r.source = static_cast<StepSource>(below(kStepSourceNames.size()));
    for (int i = 0; i < 2; ++i) {
      Site& s = r.sites.emplace_back(Site{.phase = static_cast<Phase>(below(kPhaseCount))});
      fill(s.location, s.call, s.calls, s.steps, s.time_ns, s.idle_ns, s.bytes);
      Note& n = r.notes.emplace_back();
      std::string words;
      fill(n.kind, n.time_ns, n.step, n.location, words);
      n.fields = {{"number", -0.1}, {"text", words}};
      KernelWindow& w = r.windows.emplace_back(KernelWindow{.names = {"gemm", "add"}, .kernels = {{}, {.name = 1}}});
      fill(w.start_ns, w.end_ns, w.first_step, w.steps, w.kernel_count, w.busy_ns);
      for (Kernel& kernel : w.kernels) fill(kernel.start_ns, kernel.duration_ns);
    }
  }

  void add_step(Rank& r) {
    const int64_t number = r.step_count(), time_ns = r.steps.empty() ? 1 : r.steps.back().end_ns();
    Step& step = r.steps.emplace_back(Step{.start_ns = time_ns, .has_loss = below(4) > 0});
    for (int64_t& part : step.phase_ns) set(part);
    fill(step.sync_idle_ns, step.transfer_idle_ns, step.restart_ns, step.samples, step.shape, step.waits);
    if (step.has_loss) set(step.loss);
    if (below(3) > 0) return;
    std::string name;
    set(name);
    NamedSeries& series = below(2) ? r.scalars : r.named_phases;
    set(series[name].emplace_back(Point{number}).value);
    MemorySample& m = r.memory.emplace_back(MemorySample{time_ns, number});
    fill(m.allocated_bytes, m.reserved_bytes, m.peak_allocated_bytes, m.peak_reserved_bytes, m.process_bytes);
    SensorSample& s = r.sensors.emplace_back(SensorSample{time_ns});
    fill(s.gpu_busy, s.gpu_process_busy, s.gpu_others_busy, s.gpu_clock_mhz, s.gpu_power_w, s.gpu_temperature_c,
         s.sm_active, s.tensor_active, s.gpu_memory_used_bytes, s.gpu_others_memory_bytes, s.throttle, s.cpu_busy,
         s.process_cpu_cores, s.cpu_power_w, s.process_bytes, s.workers_bytes, s.host_memory_used_bytes,
         s.swap_used_bytes, s.memory_pressure, s.thermal_pressure, s.low_power_mode, s.on_battery);
  }

  std::mt19937_64 dice_;
};

}  // namespace torchpulse::store_tests
