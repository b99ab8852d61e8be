#include <gmock/gmock.h>

#include "base/json.h"
#include "present/terminal/tune_text.h"
#include "tune/simulated_script.h"

namespace torchpulse::tune {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Verdict verdict_on(const Result& result, const std::string& change) {
  for (const Trial& trial : result.trials) {
    if (settings_text(trial.candidate.change) == change) return trial.verdict;
  }
  throw Error(change + " was not tried");
}

bool has_bf16(const Settings& settings) { return setting<std::string>(settings, "precision") == "bf16"; }

TEST(Search, StacksGainsAndConfirmsThemByTurns) {
  SimulatedScript script{.speedups = {{"precision=bf16", 5}, {"compile=reduce-overhead", 1.25}}};
  const Result result = script.tune();
  const std::string winner = "compile=reduce-overhead, precision=bf16";
  EXPECT_EQ(settings_text(result.recipe.settings), winner);
  EXPECT_NEAR(result.gain.factor, 6.25, 1e-6);
  EXPECT_TRUE(result.confirmed);
  EXPECT_THAT(std::vector(script.processes.end() - 4, script.processes.end()),
              testing::AllOf(testing::Contains(winner).Times(testing::Ge(2)), testing::Contains("")));
  EXPECT_LE(script.processes.size(), 10U);
  // 25 s of compiling against 84 ms a step.
  EXPECT_EQ(result.pays_after_steps(), 298);
}

TEST(Search, AGainThatOnlyADuelShowsDoesNotTakeAnEarlierOneWithIt) {
  for (const size_t good_runs : {0, 1}) {
    SimulatedScript script{.speedups = {{"launch_blocking=false", 4}, {"precision=bf16", 1.2}}};
    script.facts.habits.blocks_launches = true;
    script.facts.findings = {{"debug-mode", 50}};
    // The duel finds a gain only once the launches are unblocked.
    script.twist_duel = [](const Settings& settings, DuelReport& report) {
      if (!settings.contains("launch_blocking")) report.candidate = report.best;
    };
    size_t runs = 0;
    script.twist = [&](const Settings& settings, const Plan&, Measurement& run) {
      if (!has_bf16(settings) || runs++ < good_runs) return;
      run.timed_s *= 8;
      for (double& time : run.step_times_s) time *= 8;
    };
    const Result result = script.tune(90);
    EXPECT_GT(runs, good_runs);
    EXPECT_EQ(settings_text(result.recipe.settings), "launch_blocking=false") << good_runs;
    EXPECT_NEAR(result.gain.factor, 4, 1e-6);
  }
}

// Workers make a step four times as fast, and take 3 s to start.
Result tune_spawned_workers(int64_t batches, bool made_anew) {
  SimulatedScript script{.step_s = 0.02, .speedups = {{"num_workers=4", 4}}};
  script.facts.cores = 4;
  script.facts.float32 = script.facts.has_model = false;
  script.twist = [=](const Settings& settings, const Plan&, Measurement& run) {
    const int64_t workers = setting<int64_t>(settings, "num_workers").value_or(0);
    run.facts.loader = LoaderFacts{.workers = workers,
                                   .persistent = settings.contains("persistent_workers"),
                                   .batches = batches,
                                   .worker_kind = worker_kind("spawn", "file_system"),
                                   .made_anew = made_anew};
    if (workers > 0 && made_anew) run.timed_s += 4.5 * std::floor(static_cast<double>(run.steps - 1) / batches);
    run.first_batch_s = workers > 0 ? 3 : 0.015;
    run.summary.phases[Phase::data] = workers > 0 ? 0 : 0.75;
  };
  return script.tune();
}

TEST(Search, WorkersThatStartInEachEpochPayForIt) {
  EXPECT_NEAR(tune_spawned_workers(200, false).gain.factor, 4, 1e-6);
  EXPECT_EQ(settings_text(tune_spawned_workers(200, true).recipe.settings), "");
  // An epoch takes 60 s without them, and 15 s and 4.5 s with them.
  const Result long_epochs = tune_spawned_workers(3000, true);
  EXPECT_NEAR(long_epochs.gain.factor, 60 / 19.5, 0.01);
  EXPECT_THAT(long_epochs.code(), testing::IsSupersetOf({HasSubstr("can take 20 s"), HasSubstr("DataLoader once")}));
}

TEST(Search, ASmallSureGainRidesWithALargeOne) {
  SimulatedScript script{.speedups = {{"precision=bf16", 5}, {"fused_optimizer", 1.02}}};
  script.facts.can_fuse = true;
  EXPECT_EQ(settings_text(script.tune().recipe.settings), "fused_optimizer, precision=bf16");
}

TEST(Search, ASettingThatSteppedAsideIsNotInTheRecipe) {
  SimulatedScript script{.speedups = {{"precision=bf16", 5}, {"compile=default", 2}}};
  script.facts.can_fuse = true;
  script.twist = [](const Settings& settings, const Plan&, Measurement& run) {
    for (const char* name : {"compile", "fused_optimizer"}) {
      if (settings.contains(name)) run.statuses.push_back({name, "", SettingState::left_out, "it has a hook"});
    }
  };
  const Result result = script.tune();
  EXPECT_EQ(settings_text(result.recipe.settings), "precision=bf16");
  EXPECT_THAT(result.trials, testing::Contains(AllOf(testing::Field(&Trial::detail, "left out: it has a hook"),
                                                     testing::Field(&Trial::step_s, std::nullopt))));
}

TEST(Search, NoiseSeldomWinsAndIntervalsHoldTheTruth) {
  int false_wins = 0, covered = 0, found = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    SimulatedScript healthy{.noise = 0.08, .random = std::mt19937(seed), .window_noise = 0.08};
    false_wins += !healthy.tune().recipe.settings.empty();
    SimulatedScript slow{
        .noise = 0.08, .speedups = {{"precision=bf16", 2}}, .random = std::mt19937(seed), .window_noise = 0.08};
    const Result result = slow.tune();
    found += has_bf16(result.recipe.settings);
    covered += result.gain.low() <= 2 && 2 <= result.gain.high();
  }
  EXPECT_LE(false_wins, 8);
  EXPECT_GE(found, 198);
  EXPECT_GE(covered, 170);
}

TEST(Search, AMachineThatCoolsDownPicksNoWinner) {
  SimulatedScript script{.heat_per_s = -0.003};
  EXPECT_TRUE(script.tune().recipe.settings.empty());
}

TEST(Search, FallsBackFromADivergingPrecision) {
  SimulatedScript script{.speedups = {{"precision=bf16", 5}, {"precision=fp16", 5}, {"precision=tf32", 3}}};
  script.twist = [](const Settings& settings, const Plan&, Measurement& run) {
    if (has_bf16(settings)) run.losses.assign(run.losses.size(), 2.0);
    if (setting<std::string>(settings, "precision") == "fp16") run.losses[7] = INFINITY;
  };
  const Result result = script.tune();
  EXPECT_EQ(verdict_on(result, "precision=bf16"), Verdict::diverged);
  EXPECT_EQ(verdict_on(result, "precision=fp16"), Verdict::diverged);
  EXPECT_EQ(settings_text(result.recipe.settings), "precision=tf32");
}

TEST(Search, DropsAWinnerThatDivergesOnlyInTheLongerConfirmation) {
  SimulatedScript script{.step_s = 0.05, .speedups = {{"precision=bf16", 5}}};
  script.twist = [](const Settings& settings, const Plan&, Measurement& run) {
    for (size_t step = 60; has_bf16(settings) && step < run.losses.size(); ++step) run.losses[step] = 3;
  };
  const Result result = script.tune();
  EXPECT_EQ(verdict_on(result, "precision=bf16"), Verdict::diverged);
  EXPECT_FALSE(has_bf16(result.recipe.settings));
}

TEST(Search, AnotherRandomStreamIsNoDivergence) {
  SimulatedScript script{.speedups = {{"compile=default", 2}}};
  script.twist = [](const Settings& settings, const Plan& plan, Measurement& run) {
    const double luck = settings.contains("compile") ? 1.2 : plan.reseed.empty() ? 1 : 0.85;
    for (auto& loss : run.losses) *loss *= luck;
  };
  EXPECT_EQ(settings_text(script.tune().recipe.settings), "compile=default");
}

TEST(Search, ATrialThatTheBudgetCutsIsNotCalledSlower) {
  SimulatedScript compiling{.compile_s = 500, .speedups = {{"compile=default", 2}}};
  EXPECT_EQ(verdict_on(compiling.tune(200), "compile=default"), Verdict::not_confirmed);

  int unconfirmed = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    SimulatedScript script{.noise = 0.5, .speedups = {{"precision=bf16", 3}}, .random = std::mt19937(seed)};
    const Result result = script.tune(30);
    if (result.trials.size() < 2 || !result.trials[1].step_s) continue;
    const Trial& trial = result.trials[1];
    EXPECT_TRUE(result.recipe.settings.empty() || result.gain.low() > 1) << seed;
    unconfirmed += trial.verdict == Verdict::not_confirmed;
    if (result.baseline_step_s > 2 * *trial.step_s) {
      EXPECT_NE(trial.verdict, Verdict::slower) << seed;
    }
  }
  EXPECT_GT(unconfirmed, 0);
}

TEST(Search, KeepsToAnyBudget) {
  for (const double budget_s : {10, 20, 35, 60, 100}) {
    SimulatedScript script{.compile_s = 200, .speedups = {{"precision=bf16", 5}, {"compile=default", 2}}};
    const Result result = script.tune(budget_s);
    EXPECT_LE(script.clock_s, budget_s + 1e-6);
    EXPECT_EQ(result.stopped, Stop::budget);
    EXPECT_EQ(has_bf16(result.recipe.settings), budget_s >= 20) << budget_s;
    EXPECT_EQ(result.confirmed, budget_s >= 20) << budget_s;
    EXPECT_THAT(result.notes, testing::Contains(testing::ContainsRegex("--budget [0-9]+ should do"))) << budget_s;
  }
}

SimulatedScript small_model() {
  SimulatedScript script{.step_s = 0.016, .start_s = 7, .noise = 0.15, .steps = 500, .window_noise = 0.02};
  script.speedups = {{"cuda_graphs", 5}, {"autograd_multithreading=false", 1.2}, {"precision=tf32", 1.15}};
  script.facts.attention = "efficient";
  script.facts.can_fuse = true;
  script.twist = [](auto&, auto&, Measurement& run) { run.summary.gpu_busy = 0.15; };
  return script;
}

TEST(Search, SwitchesFindSmallGainsThatTheNoiseBetweenProcessesWouldHide) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    SimulatedScript script = small_model();
    script.random.seed(seed);
    const Result result = script.tune(90);
    EXPECT_EQ(result.trials[1].candidate.change, (Settings{{"cuda_graphs", true}}));
    for (const char* name : {"cuda_graphs", "autograd_multithreading", "precision"})
      EXPECT_TRUE(result.recipe.settings.contains(name)) << name << seed;
    EXPECT_LE(std::count(script.processes.begin(), script.processes.end(), "switching"), 3);
    EXPECT_TRUE(result.confirmed);
  }
}

TEST(Search, SmallDuelsInAShortScriptLeaveTimeForTheCompiler) {
  for (const double start_s : {6, 9, 12, 14}) {
    SimulatedScript script{.step_s = 0.15, .start_s = start_s, .compile_s = 32, .steps = 60, .window_noise = 0.03};
    script.speedups = {{"precision=bf16", 6}, {"cuda_graphs", 1.04}, {"compile=reduce-overhead", 1.35}};
    script.facts.attention = "efficient";
    script.facts.operators = 900;
    const Result result = script.tune(120);
    EXPECT_THAT(settings_text(result.recipe.settings), HasSubstr("compile=reduce-overhead")) << start_s;
    EXPECT_TRUE(has_bf16(result.recipe.settings)) << start_s;
  }
}

TEST(Search, TheCompilerMayUseTheRestOfTheBudgetOnlyIfTheBestSoFarIsConfirmed) {
  for (const std::string first : {"precision=bf16", "launch_blocking=false"}) {
    SimulatedScript script{.step_s = 0.15, .start_s = 8, .compile_s = 1000};
    script.speedups = {{first, 6}};
    script.facts.habits.blocks_launches = first == "launch_blocking=false";
    script.facts.float32 = first == "precision=bf16";
    double left_s = kUnlimited;
    script.twist = [&](const Settings& settings, const Plan& plan, Measurement&) {
      if (settings.contains("compile")) left_s = 120 - script.clock_s - plan.kill_after_s;
    };
    const Result result = script.tune(120);
    EXPECT_EQ(settings_text(result.recipe.settings), first);
    EXPECT_TRUE(result.confirmed) << first;
    EXPECT_NEAR(left_s, script.facts.float32 ? 0 : 9.25, 0.5) << first;
  }
}

TEST(Search, GraphsAreTriedBeforeAnotherAttentionKernel) {
  SimulatedScript script{.step_s = 0.15, .speedups = {{"precision=bf16", 6}}};
  script.facts.attention = "efficient";
  std::vector<std::string> tried;
  for (const Trial& trial : script.tune().trials) tried.push_back(settings_text(trial.candidate.change));
  EXPECT_THAT(tried, testing::Contains("attention=flash"));
  EXPECT_LT(std::ranges::find(tried, "cuda_graphs"), std::ranges::find(tried, "attention=flash"));
}

TEST(Search, ALateDuelDoesNotCostTheConfirmation) {
  SimulatedScript script{.step_s = 0.01, .speedups = {{"precision=bf16", 3}, {"fused_optimizer", 1.3}}};
  script.facts.device.type = "cpu";
  script.facts.can_fuse = true;
  script.twist = [](const Settings& settings, const Plan&, Measurement& run) {
    if (has_bf16(settings)) run.summary.phases[Phase::optimizer] = 0.4;
    if (settings.contains("fused_optimizer")) run.process_s = 1000;
  };
  const Result result = script.tune(40);
  EXPECT_EQ(verdict_on(result, "fused_optimizer"), Verdict::not_confirmed);
  EXPECT_EQ(settings_text(result.recipe.settings), "precision=bf16");
  EXPECT_TRUE(result.confirmed);
}

TEST(Search, OnlyTheCulpritOfAStackThatDivergesIsDropped) {
  SimulatedScript script = small_model();
  script.twist = [twist = script.twist](const Settings& settings, const Plan& plan, Measurement& run) {
    twist(settings, plan, run);
    if (settings.contains("precision")) run.agreement = {{.model = "Net", .outputs = 3}};
  };
  const Result result = script.tune();
  EXPECT_EQ(settings_text(result.recipe.settings), "autograd_multithreading=false, cuda_graphs");
  EXPECT_THAT(result.trials, testing::Contains(testing::Field(&Trial::detail, HasSubstr("outputs of Net"))));
}

TEST(Search, ADuelEndsAtOnceIfGradientsDisagreeOrTheSettingStepsAside) {
  SimulatedScript script = small_model();
  script.speedups["precision=bf16"] = 3;
  script.twist_duel = [](const Settings& settings, DuelReport& report) {
    if (has_bf16(settings)) report.agreement = {{.model = "Net", .gradients = 2, .gradient_chance = 0.1}};
    if (settings.contains("cuda_graphs")) report.left_out = {{"cuda_graphs", "Net calls print()"}};
  };
  const Result result = script.tune();
  EXPECT_EQ(verdict_on(result, "precision=bf16"), Verdict::diverged);
  EXPECT_EQ(result.trials[1].detail, "left out: Net calls print()");
  EXPECT_THAT(script.processes, testing::Not(testing::Contains(HasSubstr("bf16"))));
}

TEST(Search, RolloutsCountWhereverTheyFall) {
  for (const int64_t updates : {70, 90, 150, 400}) {
    SimulatedScript script{.step_s = 0.01, .speedups = {{"precision=bf16", 2}}, .pause_every = updates, .pause_s = 3};
    script.facts.infers_first = true;
    const Result result = script.tune(120);
    const double pause_s = 3 / static_cast<double>(updates);
    EXPECT_NEAR(result.baseline_step_s, 0.01 + pause_s, 1e-6) << updates;
    EXPECT_NEAR(result.gain.factor, (0.01 + pause_s) / (0.005 + pause_s), 1e-3) << updates;
  }
}

TEST(Search, AnEvaluationThatOnlyTheWinnerReachesCountsForBoth) {
  SimulatedScript script{.step_s = 0.1, .speedups = {{"precision=bf16", 40}}, .pause_every = 300, .pause_s = 3};
  EXPECT_NEAR(script.tune(120).gain.factor, 0.11 / 0.0125, 1e-3);
}

TEST(Search, AStallThatDoesNotComeAgainIsNoPartOfTheLoop) {
  SimulatedScript script{.step_s = 0.01, .speedups = {{"precision=bf16", 2}}};
  script.twist = [&](auto&, auto&, Measurement& run) {
    if (script.processes.size() > 1) return;
    run.step_times_s[50] += 1;
    run.timed_s += 1;
  };
  EXPECT_NEAR(script.tune(120).gain.factor, 2, 1e-6);
}

TEST(Search, AColdFirstProcessIsNoMeasureOfTheScript) {
  SimulatedScript script{.step_s = 0.01, .speedups = {{"precision=bf16", 2}}};
  script.twist = [&](auto&, auto&, Measurement& run) { run.timed_s *= script.processes.size() == 1 ? 4 : 1; };
  const Result result = script.tune(120);
  EXPECT_NEAR(result.gain.factor, 2, 1e-6);
  EXPECT_GT(result.gain.low(), 1.7);
}

TEST(Search, NorAreThoseThatStillFillTheCaches) {
  SimulatedScript script{.step_s = 0.01, .speedups = {{"precision=bf16", 8}}};
  std::vector<double> slowdowns = {1.4, 2, 4};
  script.twist = [&](const Settings& settings, auto&, Measurement& run) {
    if (!settings.empty() || slowdowns.empty()) return;
    run.timed_s *= slowdowns.back();
    slowdowns.pop_back();
  };
  EXPECT_NEAR(script.tune(200).gain.factor, 8, 1e-6);
}

TEST(Search, RareCollectionsAreTriedForTheTimeThatTheyTake) {
  SimulatedScript script{.speedups = {{"gc_collect=false", 2}}};
  script.facts.habits = {.collections = 0.02, .collecting = 0.5};
  EXPECT_EQ(settings_text(script.tune(120).recipe.settings), "gc_collect=false");
}

TEST(Search, SaysOverWhichStepsBothWereTimed) {
  // The faster one gets further, and in the second script to its end.
  for (const int64_t steps : {1'000'000, 300}) {
    SimulatedScript script{.step_s = 0.1, .steps = steps, .speedups = {{"precision=bf16", 40}}};
    const Result result = script.tune(120);
    EXPECT_GE(result.tuned.steps, 300);
    EXPECT_THAT(result.notes, testing::Contains(HasSubstr("The gain is that of the first 50 steps"))) << steps;
  }
  SimulatedScript whole{.steps = 45, .speedups = {{"precision=bf16", 2}}};
  EXPECT_THAT(whole.tune(120).notes, testing::Not(testing::Contains(HasSubstr("The gain is that of"))));
}

TEST(Search, SaysWhenTheBudgetLeftTheGainRough) {
  for (const double budget_s : {45, 600}) {
    SimulatedScript script{.noise = 0.15, .speedups = {{"precision=bf16", 5}}};
    const Result result = script.tune(budget_s);
    EXPECT_TRUE(result.confirmed);
    EXPECT_THAT(result.notes, testing::Contains(HasSubstr("be sure how large the gain is")).Times(budget_s < 100));
  }
}

TEST(Search, TwoLuckyPairsDoNotLowerThePrecision) {
  SimulatedScript script = small_model();
  script.speedups.erase("precision=tf32");
  script.twist_duel = [lucky = 1](const Settings& settings, DuelReport& report) mutable {
    if (!has_bf16(settings) || lucky-- <= 0) return;
    for (double& time : report.best) time *= 1.5;
  };
  const Result result = script.tune();
  EXPECT_TRUE(result.recipe.settings.contains("cuda_graphs"));
  EXPECT_FALSE(has_bf16(result.recipe.settings));
}

TEST(Search, SaysWhichBudgetWouldReachTheEndOfAnEpoch) {
  SimulatedScript script{.speedups = {{"precision=bf16", 2}}};
  script.facts.steps_to_epoch_end = 950;
  EXPECT_THAT(script.tune(120).notes, testing::Contains(HasSubstr("To see that, use --budget 16")));
}

TEST(Search, AnInterruptionGivesTheBestSoFar) {
  SimulatedScript script{.speedups = {{"precision=bf16", 5}}};
  script.twist = [](const Settings& settings, const Plan&, Measurement& run) {
    if (settings.contains("compile")) run = {.outcome = Outcome::interrupted};
  };
  const Result result = script.tune();
  EXPECT_EQ(settings_text(result.recipe.settings), "precision=bf16");
  EXPECT_FALSE(result.trials.back().settings.contains("compile"));
  EXPECT_EQ(script.processes.back(), "compile=reduce-overhead, precision=bf16");
  const std::string text = tune_text(result, "use", {});
  EXPECT_THAT(text, HasSubstr("best so far"));
}

TEST(Search, TimesAShortScriptUpToItsLastStep) {
  SimulatedScript script{.step_s = 0.01, .steps = 12, .speedups = {{"precision=bf16", 5}}};
  const Result result = script.tune();
  EXPECT_TRUE(has_bf16(result.recipe.settings));
  EXPECT_EQ(result.guard.steps, 12);
  EXPECT_THROW(SimulatedScript{.steps = 3}.tune(), BaselineError);
}

TEST(Search, TimesTheTrainingAndNotALoopBeforeIt) {
  for (const double wait_s : {5.0, 500.0}) {
    SimulatedScript script{.speedups = {{"precision=bf16", 2}}};
    script.twist = [&](auto&, const Plan& plan, Measurement& run) {
      run.facts.training_ahead = !plan.awaits_training;
      if (plan.awaits_training) run.process_s += wait_s;
      if (!plan.awaits_training) run.timed_s /= 4;
    };
    const Result result = script.tune();
    const bool reached = wait_s < 300;
    EXPECT_NEAR(result.baseline_step_s, reached ? 0.1 : 0.025, 1e-9);
    EXPECT_NEAR(result.gain.factor, 2, 1e-6);
    EXPECT_EQ(testing::Value(result.notes, testing::Contains(HasSubstr("no backward pass"))), !reached);
  }
}

TEST(Search, AScriptThatEndsWithoutTrainingInfersWhateverItsCodeMentions) {
  SimulatedScript script{.speedups = {{"precision=bf16", 2}}};
  script.facts.infers = script.facts.training_ahead = true;
  script.twist = [](auto&, const Plan& plan, Measurement& run) {
    run.losses.clear();
    run.agreement = {{.model = "Net"}};
    if (!plan.awaits_training) return;
    run.script_ended = true;
    run.steps = 0;
  };
  const Result result = script.tune();
  EXPECT_TRUE(has_bf16(result.recipe.settings));
  EXPECT_THAT(result.notes, Not(testing::Contains(HasSubstr("no backward pass"))));
}

// A batch takes 80 ms of a worker. While the first step starts up, the workers fill their queue.
TEST(Search, BatchesThatWereReadyBeforehandAreNoGain) {
  for (const int64_t steps : {12, 1'000'000}) {
    SimulatedScript script{.step_s = 0.08, .steps = steps};
    script.twist = [](const Settings& settings, const Plan&, Measurement& run) {
      run.facts.loader = {.workers = setting<int64_t>(settings, "num_workers").value_or(0),
                          .prefetch_factor = setting<int64_t>(settings, "prefetch_factor").value_or(2),
                          .batches = 4};
      run.summary.phases = {};
      run.summary.phases[Phase::data] = 1;
      const int64_t made = std::max<int64_t>(run.steps - std::max(run.warmup_steps, prefetched_steps(run)), 1);
      run.timed_s = 0.08 * static_cast<double>(made) / std::max(static_cast<double>(run.facts.loader->workers), 1.0);
    };
    const Result result = script.tune();
    EXPECT_FALSE(result.recipe.settings.contains("prefetch_factor"));
    EXPECT_NEAR(result.gain.factor, 4, 1e-6);
  }
}

// A step costs 1 ms and 10 µs a sample; memory is 1 GB and 4 MB a sample.
SimulatedScript script_with_batches(int64_t fails_from) {
  SimulatedScript script{.step_s = 0.001};
  script.facts.loader = LoaderFacts{.batch_size = 32};
  script.twist = [fails_from](const Settings& settings, const Plan&, Measurement& run) {
    const int64_t size = setting<int64_t>(settings, "batch_size").value_or(32);
    run.timed_s *= 1 + 0.01 * static_cast<double>(size);
    run.samples_per_step = size;
    run.summary.batch_size = size;
    run.resting_memory_bytes = 1'000'000'000;
    run.peak_memory_bytes = 1'000'000'000 + 4'000'000 * size;
    if (size >= fails_from) run = {.outcome = Outcome::out_of_memory};
  };
  return script;
}

TEST(BatchSweep, RecommendsTheKneeAndNeverRunsWhatCannotFit) {
  SimulatedScript script = script_with_batches(INT64_MAX);
  const Result result = script.tune(1000, BatchOptions{});
  EXPECT_EQ(result.batch->recommended, 512);
  EXPECT_EQ(result.recipe.batch_replaces, 32);
  EXPECT_NEAR(result.total_gain().factor, (512 / 6.12) / (32 / 1.32), 1e-6);
  EXPECT_EQ(result.batch->sizes.back().verdict, Verdict::out_of_memory);
  EXPECT_EQ(result.batch->sizes.back().predicted_memory_bytes, 9'192'000'000);
  EXPECT_THAT(script.processes, testing::Not(testing::Contains("batch_size=2048")));
  EXPECT_THAT(result.notes, testing::Contains(HasSubstr("learns less from each sample")));
}

TEST(BatchSweep, RunningOutOfMemoryIsAVerdict) {
  const Result result = script_with_batches(128).tune(1000, BatchOptions{.flag = "--bs"});
  const Json json = result_json(result, {"train.py"}, "recipe.json");
  EXPECT_EQ(json["settings"], Json({{"batch_size", 64}}));
  EXPECT_EQ(json["trials"].back()["verdict"], "out-of-memory");
  EXPECT_EQ(json["code"], Json({"# run it with --bs 64"}));
}

TEST(BatchSweep, KeepsAMacOutOfSwap) {
  SimulatedScript script = script_with_batches(128);
  script.facts.device = {.type = "mps", .memory_limit_bytes = 12'000'000'000};
  script.facts.free_host_memory_bytes = 6'000'000'000;
  std::vector<std::optional<double>> shares;
  script.twist = [&, twist = script.twist](const Settings& settings, const Plan& plan, Measurement& run) {
    if (settings.contains("batch_size")) shares.push_back(plan.mps_memory_share);
    twist(settings, plan, run);
  };
  script.tune(1000, BatchOptions{});
  EXPECT_THAT(shares, testing::AllOf(testing::Not(testing::IsEmpty()), testing::Each(0.5)));
}

}  // namespace
}  // namespace torchpulse::tune
