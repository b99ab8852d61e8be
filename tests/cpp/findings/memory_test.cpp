#include <algorithm>

#include "findings/scenario.h"

namespace torchpulse {
namespace {

using Bytes = std::function<int64_t(int64_t)>;

Scenario with_memory(const std::string& device, std::optional<int64_t> MemorySample::*counter, const Bytes& bytes) {
  Scenario s(device);
  return s.steps(300, {{kForward, 100}}).memory([&](MemorySample& sample, int64_t i) {
    sample.*counter = kGiB + bytes(i);
  });
}

Scenario process_memory(const Bytes& bytes) { return with_memory("cpu", &MemorySample::process_bytes, bytes); }

Fields holder(const std::string& name, const std::string& where, double mib_per_step, Fields fields = {}) {
  fields.insert({{"name", name},
                 {"items", 200.0},
                 {"steps", 50.0},
                 {where + "_bytes", 200 * mib_per_step * kMiB},
                 {"added_" + where + "_bytes", 50 * mib_per_step * kMiB}});
  return fields;
}

TEST(MemoryGrowth, GivesTheRateTheTimeLeftAndTheVariable) {
  Scenario s = with_memory("cuda", &MemorySample::allocated_bytes, [](int64_t i) { return i * 32 * kMiB; });
  s.note("holder", holder("texts", "host", 64), 7, 200).note("holder", holder("history", "device", 32), 19, 200);
  EXPECT_THAT(s.problems(), ElementsAre("memory-growth"));
  EXPECT_EQ(line_of(s.first()), 19);
  EXPECT_THAT(s.first().evidence, AllOf(HasSubstr("live tensors"), HasSubstr("32.0 MiB a step"), HasSubstr("`history`"),
                                        HasSubstr("437 steps, or 43.7 s")));
  s.run.info.status = Status::running;
  EXPECT_EQ(s.first().severity, Severity::critical);
}

TEST(MemoryGrowth, IsFoundThoughTheScriptFreesItAllAfterItsLoop) {
  Scenario s = with_memory("cuda", &MemorySample::allocated_bytes, [](int64_t i) { return i * 32 * kMiB; });
  s.rank().memory.back() = {.time_ns = s.now() + ms(500), .step = 299, .allocated_bytes = kMiB};
  EXPECT_THAT(s.problems(), ElementsAre("memory-growth"));
  EXPECT_THAT(s.first().evidence, HasSubstr("to 10.3 GiB"));
}

TEST(MemoryGrowth, TellsTheCacheAndTheProcessFromTensors) {
  const Bytes steady = [](int64_t i) { return i * 4 * kMiB; };
  const Finding cache = with_memory("mps", &MemorySample::reserved_bytes, steady).first();
  EXPECT_EQ(cache.severity, Severity::warning);
  EXPECT_THAT(cache.evidence, HasSubstr("allocator's cache"));
  EXPECT_THAT(with_memory("cuda", &MemorySample::reserved_bytes, steady).problems(), IsEmpty());
  EXPECT_THAT(with_memory("mps", &MemorySample::process_bytes, steady).first().evidence,
              HasSubstr("Outside PyTorch's"));
}

TEST(MemoryGrowth, OneLeakOnAMacIsOneFinding) {
  Scenario s("mps");
  s.steps(300, {{kForward, 100}}).memory([](MemorySample& sample, int64_t i) {
    sample.allocated_bytes = sample.reserved_bytes = sample.process_bytes = i * 8 * kMiB;
  });
  EXPECT_EQ(s.findings().size(), 1U);
}

TEST(MemoryGrowth, JumpsSawTeethFullCachesAndCreepAreNoLeaks) {
  EXPECT_THAT(process_memory([](int64_t i) { return i > 150 ? 4 * kGiB : 0; }).findings(), IsEmpty());
  EXPECT_THAT(process_memory([](int64_t i) { return i % 150 * 8 * kMiB; }).findings(), IsEmpty());
  EXPECT_THAT(process_memory([](int64_t i) { return i % 37 * 8 * kMiB; }).findings(), IsEmpty());
  EXPECT_THAT(process_memory([](int64_t i) { return std::min<int64_t>(i, 180) * 8 * kMiB; }).findings(), IsEmpty());
  EXPECT_THAT(process_memory([](int64_t i) { return i * 100 * kKiB; }).findings(), IsEmpty());
}

TEST(MemoryGrowth, FindsALeakThatBeginsLateOrComesOnceAnEpoch) {
  EXPECT_THAT(process_memory([](int64_t i) { return std::max<int64_t>(i - 140, 0) * 8 * kMiB; }).problems(),
              ElementsAre("memory-growth"));
  EXPECT_THAT(process_memory([](int64_t i) { return i / 30 * 100 * kMiB; }).problems(), ElementsAre("memory-growth"));
}

TEST(MemoryGrowth, ADatasetsCacheMayGrowForOneEpoch) {
  const auto cached = [](double epoch) {
    Scenario s = process_memory([](int64_t i) { return i * 2 * kMiB; });
    return s.note("loader", {{"length", epoch}})
        .note("holder", holder("data.cache", "host", 2, {{"in_dataset", 1.0}}), 5, 200);
  };
  EXPECT_THAT(cached(1000).problems(), IsEmpty());
  EXPECT_THAT(cached(50).problems(), ElementsAre("memory-growth"));
}

TEST(MemoryGrowth, ReadingAMappedFileIsNoLeak) {
  const auto mapping = [](double mib) {
    Scenario s = process_memory([](int64_t i) { return i * 2 * kMiB; });
    return s.note("census", {{"mapped_bytes", 0.0}}, 0, 100).note("census", {{"mapped_bytes", mib * kMiB}}, 0, 200);
  };
  EXPECT_THAT(mapping(195).findings(), IsEmpty());
  EXPECT_THAT(mapping(10).problems(), ElementsAre("memory-growth"));
}

TEST(MemoryGrowth, NamesAKeptGraphButNotASmallBystander) {
  Scenario s = process_memory([](int64_t i) { return i * 2 * kMiB; });
  EXPECT_THAT(s.note("holder", holder("losses", "host", 0.0001), 8, 200).first().evidence, Not(HasSubstr("losses")));
  s.note("holder", holder("total", "host", 0, {{"keeps_graph", 1.0}}), 9, 200);
  EXPECT_THAT(s.first().evidence, HasSubstr("`total` keeps the autograd graph"));
  EXPECT_THAT(s.first().advice, HasSubstr("detach()"));
  // Its backward pass may have been yet to come.
  s.rank().source = StepSource::forward;
  s.run.info.status = Status::failed;
  EXPECT_THAT(s.first().advice, AllOf(HasSubstr("call backward() on each"), Not(HasSubstr("detach()"))));
}

TEST(MemoryPressure, WarnsOnAMacBeforeItSwaps) {
  const auto holding = [](const std::string& device, int64_t gib) {
    return with_memory(device, &MemorySample::reserved_bytes, [=](int64_t) { return (gib - 1) * kGiB; });
  };
  EXPECT_THAT(holding("mps", 22).problems(), ElementsAre("memory-pressure"));
  EXPECT_THAT(holding("mps", 20).findings(), IsEmpty());
  EXPECT_THAT(holding("cuda", 24).findings(), IsEmpty());
  EXPECT_THAT(with_memory("cuda", &MemorySample::allocated_bytes, [](int64_t) { return 22 * kGiB; }).problems(),
              ElementsAre("memory-pressure"));
}

TEST(MemoryPressure, AdvisesNoSmallerBatchForALeak) {
  const auto advice = [](int64_t first, int64_t growth) {
    const Scenario s =
        with_memory("cuda", &MemorySample::allocated_bytes, [=](int64_t i) { return first + i * growth; });
    for (const Finding& finding : s.findings()) {
      if (finding.id == "memory-pressure") return finding.advice;
    }
    return std::string();
  };
  EXPECT_THAT(advice(4 * kGiB, 64 * kMiB), HasSubstr("Stop the growth first"));
  EXPECT_THAT(advice(22 * kGiB, 0), HasSubstr("Lower the batch size"));
}

TEST(MemoryPressure, BlamesSwappingOnlyOnALargeRun) {
  const auto swapping = [](int64_t own_gib, int64_t swap_per_sample) {
    Scenario s("cpu");
    return s.steps(100, {{kForward, 100}}).sensors([=](SensorSample& sample, int i) {
      sample.process_bytes = own_gib * kGiB;
      sample.swap_used_bytes = 6 * kGiB + i * swap_per_sample;
    });
  };
  EXPECT_THAT(swapping(20, 20 * kMiB).problems(), ElementsAre("memory-pressure"));
  EXPECT_THAT(swapping(1, 20 * kMiB).problems(), IsEmpty());
  EXPECT_THAT(swapping(20, 0).findings(), IsEmpty());
}

TEST(MemoryPressure, OnLinuxIsBelievedOnlyWhenMemoryIsCrowded) {
  const auto pressed = [](const std::string& device, int64_t used_gib) {
    return Scenario(device).steps(10, {{kForward, 100}}).sensors([=](SensorSample& sample, int) {
      sample.memory_pressure = 1;
      sample.process_bytes = sample.host_memory_used_bytes = used_gib * kGiB;
    });
  };
  EXPECT_THAT(pressed("cpu", 12).findings(), IsEmpty());
  EXPECT_THAT(pressed("cpu", 28).problems(), ElementsAre("memory-pressure"));
  EXPECT_THAT(pressed("mps", 12).problems(), ElementsAre("memory-pressure"));
}

Scenario failure(const std::string& device, const std::string& type, const std::string& message) {
  Scenario s(device);
  s.run.info.status = Status::failed;
  return s.note("exception", {{"type", type}, {"message", message}}, 30);
}

TEST(OutOfMemory, KnowsEachDevicesError) {
  const Finding cuda =
      failure("cuda", "OutOfMemoryError", "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has").first();
  EXPECT_EQ(cuda.id, "out-of-memory");
  EXPECT_EQ(line_of(cuda), 30);
  EXPECT_THAT(cuda.evidence, HasSubstr("before the first step was done, when asked for 2.00 GiB."));
  const Finding mps = failure("mps", "RuntimeError",
                              "MPS backend out of memory (MPS allocated: 17 GB, other allocations: 1 GB, "
                              "max allowed: 18.13 GB). Tried to allocate 256 bytes on private pool.")
                          .first();
  EXPECT_THAT(mps.evidence, HasSubstr("256 B."));
  EXPECT_THAT(mps.advice, HasSubstr("Do not lift"));
  EXPECT_THAT(failure("cpu", "MemoryError", "").problems(), ElementsAre("out-of-memory"));
  EXPECT_THAT(failure("cuda", "ValueError", "the agent is out of memory slots").findings(), IsEmpty());
}

TEST(OutOfMemory, ExplainsTheKernelsKillByTheGrowthBeforeIt) {
  Scenario s = process_memory([](int64_t i) { return i * 100 * kMiB; });
  s.run.info.status = Status::killed;
  EXPECT_THAT(s.problems(), Not(testing::Contains("out-of-memory")));
  s.run.info.oom_killed = true;
  EXPECT_THAT(s.first().evidence, AllOf(HasSubstr("killed the process after 300 steps"), HasSubstr("100 MiB a step")));
  s.run.ranks.clear();
  EXPECT_THAT(s.problems(), ElementsAre("out-of-memory"));
}

TEST(OutOfMemory, AMacsKillIsWordedAsAGuess) {
  Scenario s("mps");
  s.run.info.status = Status::killed;
  s.run.info.oom_killed = true;
  EXPECT_THAT(s.first().evidence, HasSubstr("most likely by macOS"));
}

TEST(FailedRun, EachFailureOfACommandBufferHasItsCause) {
  const auto failed = [](const std::string& reason) {
    return failure("mps", "AcceleratorError", "MPS command buffer execution failed: " + reason);
  };
  EXPECT_THAT(failed("Insufficient Memory").problems(), ElementsAre("out-of-memory"));
  for (const auto& [reason, cause] : {std::pair("Impacting Interactivity (0000000e)", "held up the display"),
                                      {"Caused GPU Hang Error", "did not end in time"},
                                      {"Discarded (victim of GPU error/recovery)", "other work"},
                                      {"Internal Error", "Metal reported"}}) {
    EXPECT_THAT(failed(reason).problems(), ElementsAre("gpu-error"));
    EXPECT_THAT(failed(reason).first().evidence, AllOf(HasSubstr(cause), HasSubstr(reason)));
  }
}

TEST(FailedRun, AMissingKernelOrCudaIsExplained) {
  const Finding kernel = failure("mps", "NotImplementedError",
                                 "The operator 'aten::_ctc_loss' is not currently implemented for the MPS device.")
                             .first();
  EXPECT_EQ(kernel.id, "cpu-fallback");
  EXPECT_THAT(kernel.evidence, HasSubstr("aten::_ctc_loss has no MPS kernel"));
  EXPECT_THAT(failure("cpu", "AssertionError", "Torch not compiled with CUDA enabled").problems(),
              ElementsAre("cuda-only-call"));
}

}  // namespace
}  // namespace torchpulse
