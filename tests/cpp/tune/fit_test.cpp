#include "tune/fit.h"

#include <gmock/gmock.h>

#include "tune/simulated_script.h"

namespace torchpulse::tune {
namespace {

// A Trainer's script in 16 bits that takes 10 GB, of which 8 are activations. It may take 7.
struct LargeScript {
  LargeScript() {
    script.facts.framework = "trainer";
    script.facts.float32 = false;
    script.speedups = {{"activation_checkpointing=100", 0.7}, {"activation_checkpointing=50", 0.85}};
    script.twist = [this](const Settings& settings, const Plan&, Measurement& run) {
      const int64_t parts = setting<int64_t>(settings, "micro_batches").value_or(1);
      const int64_t kept_percent = 100 - setting<int64_t>(settings, "activation_checkpointing").value_or(0);
      run.peak_memory_bytes = 2'000'000'000 + 80'000'000 * kept_percent / parts;
      run.summary.peak_reserved_bytes = run.summary.peak_allocated_bytes = run.peak_memory_bytes;
      run.memory.batch = 32;
      for (auto& loss : run.losses) loss = loss.value_or(0) / static_cast<double>(needs_whole_batch ? parts : 1);
    };
  }

  std::string recipe() {
    Lab lab([this](const Recipe& recipe, const Plan& plan) { return script.run(recipe, plan); }, 600, [](auto&) {});
    return settings_text(search_for_fit(lab, {.memory_bytes = 7'000'000'000}).recipe.settings);
  }

  SimulatedScript script;
  bool needs_whole_batch = false;
};

TEST(Fit, DividesATrainersBatchBeforeItRecomputes) {
  LargeScript large;
  large.script.facts.has_convolutions = true;
  EXPECT_EQ(large.recipe(), "micro_batches=2");
}

TEST(Fit, LeavesTheBatchWholeForBatchNorm) {
  LargeScript large;
  large.script.facts.has_batch_norm = true;
  EXPECT_EQ(large.recipe(), "activation_checkpointing=50");
}

TEST(Fit, RecomputesIfTheLossNeedsTheWholeBatch) {
  LargeScript large;
  large.needs_whole_batch = true;
  EXPECT_EQ(large.recipe(), "activation_checkpointing=50");
}

}  // namespace
}  // namespace torchpulse::tune
