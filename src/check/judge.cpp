#include "check/judge.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "knowledge/features.h"
#include "knowledge/watermarks.h"
#include "launch/reply.h"

namespace torchpulse::check {
namespace {

bool is_on_gpu(const Json* op) { return op->value("on_gpu", false); }

bool uses_gpu(const Trace& trace) {
  const auto ops = trace.all("op");
  return std::any_of(ops.begin(), ops.end(), is_on_gpu);
}

std::vector<const Json*> cuda_facts(const Trace& trace, std::string_view effect) {
  auto facts = trace.all("cuda");
  std::erase_if(facts, [&](const Json* fact) { return text_at(*fact, "effect") != effect; });
  return facts;
}

// As with `assert torch.cuda.is_available()`.
bool insists_on_cuda(const Trace& trace, const Trace& with_cuda) {
  const auto failing_line = [](const Trace& pass) {
    return line_key(pass.first("error") ? location_of(*pass.first("error")) : std::nullopt);
  };
  return trace.failed() && (!with_cuda.failed() || failing_line(trace) != failing_line(with_cuda));
}

// Whether a line that named the CPU, or a script that used nothing else, turned to the GPU once CUDA was there.
bool chooses_cuda_or_cpu(const Trace& trace, const Trace& with_cuda) {
  if (insists_on_cuda(trace, with_cuda)) return true;
  if (!uses_gpu(trace)) return uses_gpu(with_cuda);
  const auto turned = cuda_facts(with_cuda, "places");
  const auto named = [&](const char* device, const Json* turn) {
    const auto requests = trace.all(device);
    const auto is_there = [&](const Json* fact) {
      return line_key(location_of(*fact)) == line_key(location_of(*turn));
    };
    return std::any_of(requests.begin(), requests.end(), is_there);
  };
  return std::any_of(turned.begin(), turned.end(),
                     [&](const Json* turn) { return named("cpu", turn) && !named("mps", turn); });
}

Problem device_choice_problem(const Trace& trace, bool insists) {
  // Of the lines that ask for CUDA, the one to name is the one that chooses the device.
  const auto likelihood = [](const Json* ask) {
    const std::string source = text_at(*ask, "source");
    const auto has = [&](const char* part) { return source.find(part) != source.npos; };
    return 2 * has("cpu") + (has("device") || has("use_")) - 4 * (has("print") || has("pin_memory"));
  };
  const auto asks = cuda_facts(trace, "asks");
  const Json& ask =
      **std::max_element(asks.begin(), asks.end(), [&](auto* a, auto* b) { return likelihood(a) < likelihood(b); });
  return {.id = "cuda-only-call",
          .fails = insists,
          .op = text_at(ask, "call"),
          .location = location_of(ask),
          .detail = insists ? "The script fails unless this finds CUDA, and a Mac has none."
                            : "This choice of device knows only CUDA and the CPU, so a Mac's GPU stays idle.",
          .advice = "Use device = torchpulse.device(), or choose \"mps\" if torch.backends.mps.is_available()."};
}

Problem float64_problem(const Json& fact) {
  return {.id = "float64",
          .fails = true,
          .location = location_of(fact),
          .detail = "A float64 tensor reaches the GPU here, and MPS has no float64.",
          .advice =
              "Convert it before it moves, with .float() or NumPy's astype(\"float32\"), or do this part on the "
              "CPU. PYTORCH_ENABLE_MPS_FALLBACK does not help."};
}

Problem mismatch_problem(const Json& fact) {
  const std::string call = text_at(fact, "call");
  const bool numpy = call == "numpy";
  return {.id = "device-mismatch",
          .fails = true,
          .op = call,
          .location = location_of(fact),
          .detail = numpy ? "NumPy is given a tensor that is on the GPU, and cannot read it there."
                          : fmt::format("This {} gets one tensor on the GPU and another on the CPU.",
                                        call == "getitem" ? "indexing" : "call of " + call),
          .advice = numpy ? "Bring it back first, with .detach().cpu()."
                          : "Move the other one too, with .to(device). A module's own tensors follow it if they are "
                            "parameters or registered buffers."};
}

Problem generator_problem(const Json& fact) {
  const std::string fault = text_at(fact, "fault");
  Problem problem{.id = "device-mismatch", .fails = true, .op = "torch.Generator", .location = location_of(fact)};
  if (fault == "default_device") {
    problem.detail = fmt::format(
        "With MPS as the default device, a library draws its random numbers there with a generator of the CPU, as a "
        "shuffling DataLoader and random_split do. That fails at {}:{}.",
        fs::path(text_at(fact, "used_in")).filename().string(), fact.value("used_at", 0));
    problem.advice =
        "Leave the default device alone, and move the model and each batch with .to(device). Or pass "
        "generator=torch.Generator(device) there.";
  } else if (fault == "cpu_generator") {
    problem.detail = "Random numbers are drawn on the GPU with a generator of the CPU.";
    problem.advice = "Use torch.Generator(device), or draw them on the CPU and then move them.";
  } else {
    problem.detail = "Random numbers are drawn on the CPU with a generator of the GPU.";
    problem.advice = "Use torch.Generator() for the CPU and for a DataLoader, or draw them with device=device.";
  }
  return problem;
}

Problem guard_problem(const Json& fact) {
  const std::string call = text_at(fact, "call");
  return {.id = "cuda-only-call",
          .op = call,
          .location = location_of(fact),
          .detail = call + " does not switch off the autocast of MPS, so this region still runs in half precision.",
          .advice = call == "custom_fwd" ? "Use torch.amp.custom_fwd with device_type=device.type."
                                         : "Use torch.autocast(device.type, enabled=False)."};
}

std::optional<Problem> watermark_problem(const Json& fact) {
  const auto ratio = [&](const char* name, double unset) {
    return fact.value(name, Json()).is_string() ? std::strtod(text_at(fact, name).c_str(), nullptr) : unset;
  };
  const Watermarks given{ratio("high", Watermarks().high), ratio("low", Watermarks().low)};
  if (given.high_is_valid() && given.low_is_valid()) return std::nullopt;
  return Problem{.id = "bad-watermark",
                 .fails = true,
                 .location = location_of(fact),
                 .detail = fmt::format("The first tensor on the GPU fails, as PYTORCH_MPS_HIGH_WATERMARK_RATIO is {:g} "
                                       "and PYTORCH_MPS_LOW_WATERMARK_RATIO is {:g}.",
                                       given.high, given.low),
                 .advice = "Set both or neither. The high ratio may be 2 at most, and the low one no more than it."};
}

Problem non_blocking_problem(const Json& fact, Release release) {
  const std::string hazard = text_at(fact, "hazard");
  // Still a warning: corruption has been reported with releases that are meant to keep a freed source alive.
  const bool is_mitigated =
      hazard == "freed" && Backend{DeviceKind::mps, release}.supports(Feature::non_blocking_keeps_source);
  return {.id = "unsafe-non-blocking",
          .fails = !is_mitigated,
          .location = location_of(fact),
          .detail = fmt::format("The CPU tensor of this non-blocking copy is {} before anything waits for the GPU, so "
                                "the data can be silently wrong.",
                                hazard),
          .advice = "Use non_blocking=(device.type == \"cuda\"): a Mac's CPU and GPU share their memory."};
}

std::optional<Problem> compile_problem(const Json& fact, Release release) {
  const Release needed = *first_torch_with(Feature::compile, DeviceKind::mps);
  if (text_at(fact, "backend") != "inductor" || release >= needed) return std::nullopt;
  return Problem{.id = "unsupported-arguments",
                 .fails = true,
                 .op = "torch.compile",
                 .location = location_of(fact),
                 .detail = "The default back end of torch.compile cannot generate code for MPS.",
                 .advice = fmt::format("Leave it out on a Mac, or upgrade to PyTorch {}.", needed.text()),
                 .arrives_in = needed.text()};
}

void add_operator_problems(const Trace& trace, const Installation& installation, CheckResult& result) {
  const bool on_gpu = uses_gpu(trace);
  std::set<std::string> examined;
  for (const Json* op : trace.all("op")) {
    if (is_on_gpu(op) != on_gpu) continue;
    examined.insert(text_at(*op, "op"));
    auto problem = judge_operator(*op, installation);
    if (!problem) continue;
    if (!on_gpu) {
      problem->fails = false;
      problem->detail += " That matters once this line runs on the GPU.";
    }
    result.add(*problem);
  }
  result.examined = static_cast<int>(examined.size());
  if (!on_gpu && !examined.empty())
    result.notes.emplace_back("No tensor reaches the GPU: on a Mac, this script uses only the CPU.");
}

void add_gpu_problems(const Trace& trace, const KernelTable& kernels, CheckResult& result) {
  const bool fallback = std::atoi(text_at(*trace.first("torch"), "fallback").c_str()) != 0;
  const Release release = parse_release(result.torch_version).value_or(kOldestSupportedTorch);
  const Installation installation{kernels, release, fallback};
  add_operator_problems(trace, installation, result);
  for (const Json* fact : trace.all("float64")) result.add(float64_problem(*fact));
  for (const Json* fact : trace.all("mismatch")) result.add(mismatch_problem(*fact));
  for (const Json* fact : trace.all("non_blocking")) result.add(non_blocking_problem(*fact, installation.release));
  for (const Json* fact : trace.all("generator")) result.add(generator_problem(*fact));
  for (const Json* fact : trace.all("guard")) result.add(guard_problem(*fact));
  for (const Json* fact : trace.all("workers")) result.add_any(judge_workers(*fact));
  for (const Json* fact : trace.all("habit")) result.add_any(judge_habit(*fact, release));
  if (const Json* fact = trace.first("watermarks")) result.add_any(watermark_problem(*fact));
  for (const Json* fact : trace.all("compile")) {
    if (uses_gpu(trace)) result.add_any(compile_problem(*fact, release));
  }
  result.add_any(judge_shapes(trace, result.steps, release));
}

// By the best evidence that there is.
int count_steps(const Trace& trace) {
  const auto steps = trace.all("step");
  for (const char* evidence : {"optimizer", "backward", "forward"}) {
    const auto is_such = [&](const Json* step) { return text_at(*step, "evidence") == evidence; };
    if (const auto count = std::count_if(steps.begin(), steps.end(), is_such)) return static_cast<int>(count);
  }
  return 0;
}

void add_coverage_notes(const Trace& trace, CheckResult& result) {
  const auto ops = trace.all("op");
  if (std::none_of(ops.begin(), ops.end(), [](const Json* op) { return op->value("backward", false); })) {
    result.notes.emplace_back("No backward pass ran, so none was checked.");
  }
  const Json* stopped = trace.first("stopped");
  if (const auto at = stopped ? location_of(*stopped) : std::nullopt) {
    result.notes.push_back(fmt::format("The script was stopped at {}:{}; code that had not run by then is unchecked.",
                                       at->file, at->line));
  }
  if (trace.first("shortcut")) {
    result.notes.emplace_back("To save time, very large layers were computed for one sample of each batch.");
  }
}

}  // namespace

bool may_choose_cuda_or_cpu(const Trace& trace) {
  if (cuda_facts(trace, "asks").empty() || trace.timed_out) return false;
  return trace.failed() || !uses_gpu(trace) || (trace.first("cpu") && !trace.first("asked_for_mps"));
}

CheckResult judge_for_mps(const Trace& trace, const Trace* with_cuda, const KernelTable& kernels) {
  CheckResult result{.torch_version = text_at(*trace.first("torch"), "version")};
  const bool skips_gpu = with_cuda && chooses_cuda_or_cpu(trace, *with_cuda);
  const Trace& on_gpu = skips_gpu ? *with_cuda : trace;
  if (skips_gpu) {
    result.add(device_choice_problem(trace, insists_on_cuda(trace, *with_cuda)));
    result.notes.emplace_back("The other lines were checked as they will run once the script chooses the GPU.");
  }
  // Not from the second pass: a call that only runs if CUDA is there does no harm.
  for (const Json* fact : trace.all("cuda")) result.add_any(judge_cuda_call(*fact));
  result.steps = count_steps(on_gpu);
  add_gpu_problems(on_gpu, kernels, result);
  judge_ending(on_gpu, result);
  if (result.complete) add_coverage_notes(on_gpu, result);
  std::stable_sort(result.problems.begin(), result.problems.end(),
                   [](const Problem& a, const Problem& b) { return line_key(a.location) < line_key(b.location); });
  return result;
}

}  // namespace torchpulse::check
