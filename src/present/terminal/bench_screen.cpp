#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "base/units.h"
#include "bench/references.h"
#include "present/terminal/screens.h"

namespace torchpulse::bench {
namespace {

std::string with_unit(std::optional<double> value, const char* unit) {
  return format_number(value) + (value ? unit : "");
}

std::string figures_section(const BenchResult& result, const Terminal& terminal) {
  std::string text;
  const auto row = [&](const std::string& name, const std::string& value, const std::string& remark) {
    const std::string label = fmt::format("  {:<18}{:<17}", name, value);
    text += remark.empty() ? label.substr(0, 20 + value.size()) + '\n' : hanging(remark, 37, terminal, label);
  };
  for (size_t i = 0; i < kPrecisions.size(); ++i) {
    const auto size = result.matmul_size[i];
    const char* absent = i == 0 && result.device_type == "mps" ? "a Mac's GPU has no FP64" : "";
    row(fmt::format("Matmul {}", kPrecisions[i]), with_unit(result.tflops[i], " TFLOPS"),
        size ? fmt::format("{0} x {0}", *size) : absent);
  }
  row("Memory bandwidth", with_unit(result.bandwidth_gb_s, " GB/s"), "");
  row("Launch latency", with_unit(result.launch_latency_us, " us"), "for each tiny operator");
  if (result.device_type == "cpu") return text;
  row("Read latency", with_unit(result.sync_latency_us, " us"), "for an operator and .item()");
  row("CPU matmul fp32", with_unit(result.cpu_tflops, " TFLOPS"),
      fmt::format("{} thread{}", result.cpu_threads, result.cpu_threads == 1 ? "" : "s"));
  row("GPU beats CPU", result.crossover_size ? fmt::format("from {0} x {0}", *result.crossover_size) : "n/a",
      result.crossover_size ? "in fp32 matmul" : "at no size that was tried");
  return text;
}

std::string models_section(const BenchResult& result, const Terminal& terminal) {
  const bool gpu = result.device_type != "cpu";
  const auto row = [&](const char* name, const std::string& batch, const std::string& train, const std::string& eval) {
    return fmt::format("  {:<10}{:>6}{:>22}{:>22}\n", name, batch, train, eval);
  };
  const auto speed = [&](std::optional<double> rate, std::optional<double> speedup) {
    return format_number(rate) + (gpu && rate ? fmt::format(" ({})", with_unit(speedup, "x")) : "");
  };
  std::string text = terminal.paint(Ink::bold, gpu ? "Samples a second (speed-up over the CPU)" : "Samples a second");
  text += '\n' + row("", "batch", "training", "evaluation");
  std::string notes;
  for (const ModelResult& model : result.models) {
    text += row(model.spec.label, model.device.batch ? std::to_string(*model.device.batch) : "n/a",
                speed(model.device.train_samples_per_s, model.train_speedup()),
                speed(model.device.eval_samples_per_s, model.eval_speedup()));
    if (!model.note().empty()) notes += hanging(fmt::format("{}: {}", model.spec.label, model.note()), 2, terminal);
  }
  return text + notes + (gpu ? "" : "  There is no GPU, so there is no speed-up to give.\n");
}

// Both groups have one scale.
std::string chart_section(const std::vector<Reference>& references, bool measured, const Terminal& terminal) {
  const int bar_columns = std::clamp(terminal.columns - 46, 8, 40);
  const double fastest = references.front().tflops[kFp32].value_or(1);
  std::string text = terminal.paint(
      Ink::bold, measured ? "Measured TFLOPS of matmul in PyTorch" : "Peak TFLOPS on paper, without tensor cores");
  text += fmt::format("\n{:{}}{:>9}{:>9}{:>9}\n", "", 16 + bar_columns, "fp32", "fp16", "fp64");
  for (const Reference& reference : references) {
    if (reference.measured != measured) continue;
    const auto& [fp64, fp32, fp16, bf16] = reference.tflops;
    const std::string line = fmt::format(
        "{:<16}{}{:>9}{:>9}{:>9}", reference.this_machine ? "> this machine" : "  " + reference.name,
        bar(fp32.value_or(0) / fastest, bar_columns), format_number(fp32), format_number(fp16), format_number(fp64));
    text += (reference.this_machine ? terminal.paint(Ink::green, line) : line) + '\n';
  }
  return text;
}

}  // namespace

std::string bench_screen(const BenchResult& result, const Terminal& terminal) {
  const std::string title = fmt::format("{} ({}), PyTorch {}{}", result.device_name, result.device_type,
                                        result.torch_version, result.quick ? ", quick run" : "");
  const auto references = references_for(result);
  std::string screen =
      fmt::format("{}\n{}\n{}\n{}\n{}", terminal.paint(Ink::bold, printable(title)), figures_section(result, terminal),
                  models_section(result, terminal), chart_section(references, true, terminal),
                  chart_section(references, false, terminal));
  if (!result.warnings.empty()) screen += '\n';
  for (const std::string& warning : result.warnings) {
    screen += hanging(warning, 9, terminal, terminal.paint(Ink::yellow, "Warning: "));
  }
  return screen;
}

}  // namespace torchpulse::bench
