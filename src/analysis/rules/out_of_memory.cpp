#include <fmt/format.h>

#include <cstdlib>

#include "analysis/rules/growth.h"
#include "analysis/rules/memory_causes.h"
#include "analysis/rules/rules.h"
#include "analysis/rules/wording.h"
#include "base/text.h"
#include "base/units.h"
#include "knowledge/shortage.h"

namespace torchpulse::rules {
namespace {

Shortage shortage_of(const std::optional<ExceptionNote>& error) {
  return error ? shortage_in(error->type.value_or("") + ": " + error->message.value_or("")) : Shortage::none;
}

// The size that follows `lead` in PyTorch's message, as it is written there.
std::string size_after(const std::string& message, std::string_view lead) {
  const size_t start = message.find(lead);
  if (start == std::string::npos) return "";
  const std::vector<std::string> words = split(message.substr(start + lead.size(), 40), ' ');
  if (words.size() < 2) return "";
  const std::string unit = words[1].substr(0, words[1].find_first_of(".,\n"));
  if (unit == "bytes") return format_bytes(std::strtod(words[0].c_str(), nullptr));
  return printable(words[0] + " " + unit);
}

std::string failure_sentence(const RuleInput& input, Shortage shortage, const std::optional<ExceptionNote>& error) {
  const int64_t steps = input.rank.step_count();
  const std::string when =
      steps == 0 ? "before the first step was done" : "after " + counted(static_cast<double>(steps), "step");
  // A Mac does not say why it killed a process.
  if (!error && input.info.system == "macos")
    return fmt::format("The process was killed {} while the Mac was short of memory, most likely by macOS.", when);
  if (!error) return fmt::format("The system ran out of memory and killed the process {}.", when);
  if (shortage == Shortage::worker)
    return fmt::format("A DataLoader worker was killed {}, most likely for lack of memory or of shared memory.", when);
  std::string asked;
  for (const auto lead : {"ried to allocate ", "Invalid buffer size: ", "Unable to allocate "}) {
    if (asked.empty()) asked = size_after(error->message.value_or(""), lead);
  }
  return fmt::format("{} ran out of memory {}{}.", shortage == Shortage::device ? "The GPU" : "The machine", when,
                     asked.empty() ? "" : ", when asked for " + asked);
}

// The account is of the device on which the script trains.
bool has_account(const RuleInput& input, bool device) {
  return input.memory.note && input.memory.note->failed_in && device == input.on_gpu();
}

std::string peak_sentence(const RuleInput& input, bool device) {
  const MemoryAccount& memory = input.memory;
  const auto peak = device ? input.summary.peak_allocated_bytes : input.summary.peak_process_bytes;
  const bool is_its_limit = device == input.on_gpu() && memory.limit_bytes;
  const auto limit = is_its_limit ? memory.limit_bytes : device ? std::nullopt : input.info.host_memory_bytes;
  if (!peak || !limit) return "";
  std::string sentence = fmt::format(" {} last seen to peak at {}, of the {} {}.",
                                     device ? "Tensors were" : "The process was", format_bytes(*peak),
                                     format_bytes(*limit), is_its_limit ? memory.limit_words : "that the machine has");
  if (const std::string parts = parts_sentence(memory); has_account(input, device) && !parts.empty())
    sentence += fmt::format(" It held {}.", parts);
  return sentence;
}

// Empty unless a smaller batch in training is no remedy.
std::string advice_beyond_batch(const RuleInput& input, const MemoryAccountNote& note, double limit) {
  constexpr double kNoRoomLeft = 0.85;
  if (static_cast<double>(note.weights_bytes.value_or(0)) > kNoRoomLeft * limit)
    return "The weights alone fill the memory, so a smaller batch will not help. Load the model in 16 bits, or "
           "quantized.";
  if (const auto batch = input.memory.evaluation_batch) {
    if (const auto plain = last_note<PlainCallsNote>(input.rank); plain && plain->is_last_usual()) {
      return "The call that failed ran without gradients, and others with its batch size had just passed. If the "
             "script keeps their outputs, reduce each to what it needs, or move it off the GPU. Otherwise this input "
             "is larger: shorten it, or use smaller batches.";
    }
    return fmt::format("The call that failed ran without gradients, and was given a batch of {}. Give it {} inputs.",
                       format_count(*batch), batch > 1 ? "smaller batches, or smaller" : "smaller or shorter");
  }
  if (input.memory.is_mostly_other()) return use_less_memory(input);
  const auto optimizer = last_note<OptimizerNote>(input.rank);
  const bool has_shown_no_state = !note.state_per_weight && input.rank.step_count() > 0 && !(note.optimizer_bytes > 0);
  const double needed = bytes_whatever_the_batch(note);
  if (note.failed_in != "update" && (needed < kNoRoomLeft * limit || has_shown_no_state)) return "";
  if (note.state_per_weight == 0) {
    return fmt::format(
        "The weights and their gradients need about {} whatever the batch. Train fewer weights (LoRA, frozen layers).",
        format_bytes(needed));
  }
  // Only on CUDA does an optimizer update all tensors at once unless it is told not to.
  const bool copies_state = note.failed_in == "update" && input.on_cuda() && optimizer && optimizer->fused.is_false();
  return fmt::format(
      "The weights, their gradients and the optimizer's state {} about {} whatever the batch. {}Train fewer weights "
      "(LoRA, frozen layers), or use an optimizer with less state, such as Adafactor.",
      note.state_per_weight ? "need" : "need, if it keeps as much as Adam,", format_bytes(needed),
      copies_state ? "Pass fused=True or foreach=False to the optimizer, which then makes no copies of them. If that "
                     "is not enough: "
                   : "");
}

std::string advice_by_account(const RuleInput& input) {
  const MemoryAccount& memory = input.memory;
  const auto limit = static_cast<double>(memory.limit_bytes.value_or(0));
  if (std::string advice = limit > 0 ? advice_beyond_batch(input, *memory.note, limit) : ""; !advice.empty())
    return advice;
  constexpr std::string_view kFit = " `torchpulse tune --fit` looks for settings that make it fit as it is.";
  if (memory.batch == 1 && input.rank.source != StepSource::forward) {
    const auto option = input.option(TrainingOption::gradient_checkpointing);
    return fmt::format("The batch is 1 already. Recompute activations with {}, or use shorter inputs.{}",
                       option ? option->argument() : "torch.utils.checkpoint", kFit);
  }
  std::optional<int64_t> batch =
      memory.advised_batch > 0 && memory.advised_batch < memory.batch ? memory.advised_batch : std::nullopt;
  if (batch > 16) batch = *batch / 8 * 8;
  return use_less_memory(
             input,
             batch ? fmt::format(" from {} to {}", format_count(memory.batch.value_or(0)), format_count(*batch)) : "") +
         (batch ? " That size is a cautious guess; a run with it tells the largest." : "") + std::string(kFit);
}

std::string advice_on_size(const RuleInput& input, bool device) {
  if (input.rank.step_count() == 0 && !last_note<ModelNote>(input.rank) && last_note<ExceptionNote>(input.rank)) {
    return fmt::format(
        "No model had been called yet. If this line {}. If it makes or loads a model, load that in 16 bits, or "
        "quantized. Otherwise lower the batch size.",
        device ? "moves a dataset to the GPU, leave that on the host and move each batch"
               : "loads a dataset, read or map it in parts");
  }
  if (!device && input.on_cuda()) return "Keep less data on the host, and use fewer DataLoader workers.";
  if (!has_account(input, device)) return use_less_memory(input);
  const auto& note = input.memory.note;
  const bool may_only_infer = note->optimizers == 0 && note->batch_size && note->failed_in == "forward" &&
                              !input.trains() && !input.memory.evaluation_batch;
  return (may_only_infer
              ? "The model records gradients, but the script has no optimizer. Unless it needs them, call it "
                "under `with torch.inference_mode():`. Otherwise: "
              : "") +
         advice_by_account(input);
}

// Adds the likeliest cause, with its remedy.
void explain_shortage(const RuleInput& input, bool device, Finding& finding) {
  if (device == input.on_gpu() && kept_graphs_filled_memory(input)) {
    finding.evidence += " The model was recording gradients that no backward pass used (see graph-kept).";
    finding.advice = no_grad_advice(input);
    return;
  }
  if (device && fragments_filled_memory(input)) {
    finding.evidence += " There was room, but only in pieces (see fragmentation).";
    finding.advice = fragmentation_advice(input);
    return;
  }
  const MemoryCounter counter = device ? &MemorySample::allocated_bytes : &MemorySample::process_bytes;
  if (const auto growth = growth_behind_shortage(input, counter)) {
    finding.evidence += fmt::format(" Memory had been growing by {} a step.", format_bytes(growth->bytes_per_step));
    finding.advice = kStopTheGrowth;
    return;
  }
  finding.advice = advice_on_size(input, device);
  if (device && input.on_mps())
    finding.advice += " Do not lift the limit with PYTORCH_MPS_HIGH_WATERMARK_RATIO=0.0: the Mac would swap or freeze.";
  if (!device || !input.on_cuda()) return;
  int64_t others = 0;
  for (const SensorSample& sample : input.rank.sensors) others = sample.gpu_others_memory_bytes.value_or(others);
  if (others > 0 && 10 * others >= input.rank.device.memory_limit_bytes.value_or(0)) {
    finding.evidence += fmt::format(" Other processes held {} of the GPU.", format_bytes(others));
    finding.advice = "Free the GPU of other processes (`torchpulse top` lists them). " + finding.advice;
  }
}

}  // namespace

Findings out_of_memory(const RuleInput& input) {
  const auto error = last_note<ExceptionNote>(input.rank);
  Shortage shortage = shortage_of(error);
  if (shortage == Shortage::none) {
    // A rank that raised an error was not the one that was killed.
    if (error || !input.info.oom_killed) return {};
    shortage = Shortage::host;
  }
  Finding finding{.severity = Severity::critical, .location = location_of(error), .weight = 1};
  finding.evidence = failure_sentence(input, shortage, error);
  if (shortage == Shortage::worker) {
    finding.advice = "Use fewer workers or a lower prefetch_factor. In a container, raise its --shm-size.";
  } else {
    finding.evidence += peak_sentence(input, shortage == Shortage::device);
    explain_shortage(input, shortage == Shortage::device, finding);
  }
  return {finding};
}

}  // namespace torchpulse::rules
