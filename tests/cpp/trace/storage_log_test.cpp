#include "trace/storage_log.h"

#include <gmock/gmock.h>

#include "trace/staged_look.h"

namespace torchpulse::trace {
namespace {

using testing::ElementsAre;
using testing::Pair;
using testing::UnorderedElementsAre;

TEST(StorageLog, ThePeakHasWhatWasAliveTogether) {
  StorageLog log(kFakeAccess);
  const TensorFacts early = tensor({500}), kept = tensor({200}), late = tensor({400});
  log.add(tensor({100}), MemoryPart::weights);
  log.add(early, MemoryPart::activations, true, 0);
  log.update();
  log.add(kept, MemoryPart::other, false, 1);
  log.update();
  release(early);
  log.add(late, MemoryPart::gradients, false, 2);
  log.update();
  log.close();
  const MemoryMoment peak = log.at_peak();
  EXPECT_THAT(peak.bytes, ElementsAre(400, 0, 0, 2000, 800));
  EXPECT_EQ(peak.total(), 3200);
  EXPECT_EQ(peak.growing_bytes, 2000);
  EXPECT_THAT(peak.by_operator, UnorderedElementsAre(Pair(0, 2000), Pair(1, 800)));
  EXPECT_EQ(log.alive_bytes(), 2800);
}

TEST(StorageLog, ALargerBatchMayHaveItsPeakAtAnotherMoment) {
  StorageLog log(kFakeAccess);
  const TensorFacts activations = tensor({100});
  log.add(activations, MemoryPart::activations, true);
  log.update();
  release(activations);
  log.add(tensor({300}), MemoryPart::optimizer);
  log.close();
  EXPECT_THAT(log.at_peak().bytes, ElementsAre(0, 0, 1200, 0, 0));
  EXPECT_THAT(log.at_peak_of_batch().bytes, ElementsAre(0, 0, 0, 400, 0));
}

TEST(StorageLog, EachPinIsHandedBackOnceAndAFreedAddressMayBeUsedAgain) {
  StorageLog log(kFakeAccess);
  const TensorFacts kept = tensor({100}), freed = tensor({100}), next = tensor({10});
  log.add(kept, MemoryPart::weights);
  log.add(freed, MemoryPart::activations);
  log.update();
  EXPECT_THAT(log.take_pins(), ElementsAre());
  release(freed);
  log.add(next, MemoryPart::other);
  log.update();
  EXPECT_THAT(log.take_pins(), ElementsAre(freed.storage));
  EXPECT_EQ(log.find(freed.storage), nullptr);
  log.close();
  EXPECT_THAT(log.take_pins(), UnorderedElementsAre(kept.storage, next.storage));
  EXPECT_THAT(log.take_pins(), ElementsAre());
  EXPECT_THAT(log.at_peak().bytes, ElementsAre(400, 0, 0, 400, 0));
}

TEST(StorageLog, AStorageIsOneBlockAndIsPinnedOnce) {
  StorageLog log(kFakeAccess);
  TensorFacts weight = tensor({10});
  log.add(weight, MemoryPart::weights);
  weight.storage_bytes = 100;
  log.add(weight, MemoryPart::activations);
  EXPECT_EQ(log.add({}, MemoryPart::other), nullptr);
  log.close();
  EXPECT_EQ(log.blocks().size(), 1u);
  EXPECT_EQ(storage_of(weight.storage).pins, 1);
  EXPECT_THAT(log.at_peak().bytes, ElementsAre(100, 0, 0, 0, 0));
}

TEST(StorageLog, SmallBlocksMoveThePeakByAHundredthAtMost) {
  StorageLog log(kFakeAccess);
  log.add(tensor({25'000}), MemoryPart::weights);
  TensorList small;
  for (int i = 0; i < 1000; ++i) {
    log.add(small.emplace_back(tensor({25})), MemoryPart::activations);
    log.update();
  }
  for (const TensorFacts& it : small) release(it);
  log.close();
  EXPECT_THAT(log.at_peak().total(), testing::AllOf(testing::Ge(198'000), testing::Le(200'000)));
}

TEST(StorageLog, AStepsTensorsFallIntoTheirParts) {
  StagedLook stage;
  const TensorFacts weight = tensor({10, 10}), cast = tensor({5, 10}), x = tensor({30, 10}), y = tensor({30, 10});
  const TensorFacts gradient = tensor({10, 10});
  stage.look.storages.add(weight, MemoryPart::weights);
  stage.call("aten::_to_copy", 1, {weight}, {cast});
  stage.call("aten::mm", 1, {x, cast}, {y});
  stage.call("aten::view", 1, {y}, {y});
  stage.enter_node("MmBackward0", 101);
  stage.call("aten::mm", 0, {x, y}, {gradient});
  stage.leave();
  stage.enter_node("torch::autograd::AccumulateGrad", -1);
  stage.call("aten::detach", 0, {gradient}, {gradient});
  stage.leave();
  stage.phase = Phase::optimizer;
  stage.call("aten::sqrt", 2, {gradient}, {tensor({7})});
  const MemoryMoment peak = stage.close().storages.at_peak();
  EXPECT_THAT(peak.bytes, ElementsAre(400, 400, 0, 200 + 1200, 28));
  EXPECT_EQ(peak.growing_bytes, 1200);
}

TEST(StorageLog, OnlyOnACpuDoTensorsFromBeforeTheLookCount) {
  for (const bool is_cpu : {false, true}) {
    StagedLook stage(is_cpu);
    stage.call("aten::relu", 1, {tensor({100})}, {tensor({100})});
    EXPECT_THAT(stage.close().storages.at_peak().bytes, ElementsAre(0, 0, 0, 400, is_cpu ? 400 : 0));
  }
}

TEST(StorageLog, AnOutputIsItsOperatorsThoughAnInnerOneIsGivenItFirst) {
  StagedLook stage(true);
  const TensorFacts x = tensor({10}), y = tensor({100});
  const int32_t product = stage.enter("aten::mm", 1, {x, x});
  stage.call("aten::resolve_conj", 0, {y}, {y});
  stage.leave({y});
  const MemoryMoment peak = stage.close().storages.at_peak();
  EXPECT_THAT(peak.bytes, ElementsAre(0, 0, 0, 400, 40));
  EXPECT_EQ(peak.growing_bytes, 400);
  EXPECT_THAT(peak.by_operator, ElementsAre(Pair(product, 400)));
}

TEST(StorageLog, AStorageThatItsOperatorFreesIsNotTouchedAfterwards) {
  StagedLook stage(true);
  const TensorFacts before = tensor({100}), after = tensor({10});
  stage.enter("aten::set_", 1, {before, after});
  release(before);
  stage.leave({after});
  EXPECT_FALSE(storage_of(before.storage).was_pinned_dead);
  EXPECT_EQ(stage.close().storages.alive_bytes(), 40);
}

}  // namespace
}  // namespace torchpulse::trace
