#include "trace/attribution.h"

#include <gmock/gmock.h>

#include <map>

#include "trace/staged_look.h"

namespace torchpulse::trace {
namespace {

using testing::ElementsAre;
using testing::Pair;

// Times count from the start of the look.
Activity activity(int32_t op, int64_t start_ns, int64_t end_ns, Activity::Kind kind = Activity::Kind::kernel) {
  return {StagedLook::kStartNs, StagedLook::kStartNs + start_ns, StagedLook::kStartNs + end_ns, op, 0, kind};
}

std::map<int64_t, int64_t> time_by(int64_t wire::WorkRow::*key, const Attribution& result) {
  std::map<int64_t, int64_t> times;
  for (const wire::WorkRow& row : result.work) times[row.*key] += row.time_ns;
  return times;
}

int64_t number_of(Phase phase) { return static_cast<int64_t>(phase); }

TEST(Attribution, ABackwardKernelCountsForItsForwardLineAndLayer) {
  StagedLook stage;
  const uint32_t layer = stage.look.label_number("Net.head");
  stage.caller->enter_layer(layer);
  const int32_t product = stage.call("aten::linear", 11);
  stage.next_node += 2;  // it has made nodes 100 to 102
  stage.caller->leave_layer();
  const int32_t relu = stage.call("aten::relu", 12);

  Caller engine;
  stage.caller = &engine;
  std::vector<Activity> kernels = {activity(product, 0, 1), activity(relu, 10, 12)};
  stage.enter_node("ReluBackward0", 103);
  kernels.push_back(activity(stage.call("aten::threshold_backward", 0), 20, 24));
  stage.leave();
  stage.enter_node("AddmmBackward0", 102);
  kernels.push_back(activity(stage.call("aten::mm", 0), 30, 38));
  stage.leave();
  stage.enter_node("torch::autograd::AccumulateGrad", -1);
  kernels.push_back(activity(stage.call("aten::add_", 0), 40, 56));
  stage.leave();
  stage.enter_node("OfAGraphFromBeforeTheLook", 99);
  kernels.push_back(activity(stage.call("aten::mul", 0), 60, 92));
  stage.leave();

  const Attribution result = attribute(stage.close(), kernels);
  EXPECT_THAT(time_by(&wire::WorkRow::site, result), ElementsAre(Pair(0, 32), Pair(11, 1 + 8 + 16), Pair(12, 2 + 4)));
  EXPECT_EQ(time_by(&wire::WorkRow::layer, result)[layer], 1 + 8 + 16);
  EXPECT_EQ(time_by(&wire::WorkRow::op, result)[stage.op(product).name], 1 + 8);
  EXPECT_THAT(time_by(&wire::WorkRow::phase, result),
              ElementsAre(Pair(number_of(Phase::forward), 3), Pair(number_of(Phase::backward), 60)));
}

// The engine's thread numbers its nodes by itself, so the same number means something else there.
TEST(Attribution, ARecomputedLayerKeepsItsLines) {
  StagedLook stage;
  stage.call("CheckpointFunction", 11);
  Caller engine;
  stage.caller = &engine;
  stage.next_node = 100;
  stage.enter_node("CheckpointFunctionBackward", 100);
  engine.enter_layer(stage.look.label_number("Net.block"));
  const int32_t again = stage.call("aten::gelu", 25);
  engine.leave_layer();
  const int32_t node = stage.enter_node("GeluBackward0", 100);
  stage.leave();
  stage.leave();
  EXPECT_EQ(stage.op(again).phase, Phase::backward);
  EXPECT_EQ(stage.op(node).place.site, 25u);
  EXPECT_FALSE(engine.is_in_backward());
}

TEST(Attribution, KernelsOfSeveralStreamsShareTheTimeInWhichTheyOverlap) {
  StagedLook stage;
  const int32_t first = stage.call("aten::mm", 1), second = stage.call("aten::mm", 2);
  const Attribution result = attribute(stage.close(), {activity(second, 50, 150), activity(first, 0, 100)});
  EXPECT_EQ(result.busy_ns, 150);
  EXPECT_THAT(time_by(&wire::WorkRow::site, result), ElementsAre(Pair(1, 75), Pair(2, 75)));
  ASSERT_EQ(result.kernels.size(), 2u);
  EXPECT_EQ(result.kernels[1].start_ns, 50);
  EXPECT_EQ(result.kernels[1].duration_ns, 100);
}

TEST(Attribution, ACopyHasOnlyTheTimeWithoutAKernelAndACollectiveHasNone) {
  StagedLook stage;
  const int32_t product = stage.call("aten::mm", 1), copy = stage.call("aten::to", 2);
  const int32_t reduction = stage.call("c10d::allreduce_", 3);
  const Attribution result =
      attribute(stage.close(), {activity(product, 0, 100), activity(copy, 60, 130, Activity::Kind::transfer),
                                activity(reduction, 0, 900, Activity::Kind::collective)});
  EXPECT_EQ(result.busy_ns, 130);
  EXPECT_EQ(result.kernel_count, 1);
  EXPECT_THAT(time_by(&wire::WorkRow::phase, result),
              ElementsAre(Pair(number_of(Phase::transfer), 30), Pair(number_of(Phase::forward), 100),
                          Pair(number_of(Phase::communication), 0)));
}

TEST(Attribution, AGraphsKernelsCountForTheLineOfItsReplayEachUnderItsName) {
  StagedLook stage;
  const uint32_t gemm = stage.look.label_number("gemm"), relu = stage.look.label_number("relu");
  std::vector<Activity> kernels;
  for (const int64_t start_ns : {0, 100}) {
    const int32_t replay = stage.look.add_launch("CUDA graph", kUncounted | kGraphReplay, {stage.time_ns, {.site = 7}});
    kernels.emplace_back(activity(replay, start_ns, start_ns + 30)).name = gemm;
    kernels.emplace_back(activity(replay, start_ns + 30, start_ns + 40)).name = relu;
  }
  const Attribution result = attribute(stage.close(), kernels);
  EXPECT_THAT(time_by(&wire::WorkRow::site, result), ElementsAre(Pair(7, 80)));
  EXPECT_THAT(time_by(&wire::WorkRow::kernel, result), ElementsAre(Pair(gemm, 60), Pair(relu, 20)));
  ASSERT_EQ(result.work.size(), 2u);
  EXPECT_EQ(result.work[0].launches, 2);
  EXPECT_EQ(result.work[0].traits, kUncounted | kGraphReplay);
}

TEST(Attribution, AnOperatorsCostStandsOnceAndWithItsLongestKernel) {
  StagedLook stage;
  const int32_t op = stage.call("aten::mm", 1, {tensor({3, 5}), tensor({5, 7})}, {tensor({3, 7})});
  std::vector<Activity> kernels = {activity(op, 0, 5), activity(op, 5, 50), activity(-1, 50, 60)};
  kernels[1].name = stage.look.label_number("gemm");
  const Attribution result = attribute(stage.close(), kernels);
  const auto costs = [](int64_t calls, int64_t flops, int64_t traits) {
    using testing::Field;
    return AllOf(Field(&wire::WorkRow::calls, calls), Field(&wire::WorkRow::flops, flops),
                 Field(&wire::WorkRow::traits, traits));
  };
  EXPECT_THAT(result.work, ElementsAre(costs(0, 0, 0), costs(1, 210, 0), costs(0, 0, kUncounted)));
}

TEST(Attribution, AKernelRefersToItsRowAndToTheSpanOfItsOperator) {
  StagedLook stage;
  stage.call("aten::view", 1);
  const int32_t op = stage.call("aten::mm", 2);
  stage.end_step();
  const Attribution result = attribute(stage.close(), {activity(-1, 0, 5), activity(op, 40, 50)});
  ASSERT_EQ(result.kernels.size(), 2u);
  EXPECT_EQ(result.kernels[0].span, 0);
  EXPECT_EQ(result.work.at(static_cast<size_t>(result.kernels[1].work - 1)).site, 2);
  const wire::SpanRow& span = result.spans.at(static_cast<size_t>(result.kernels[1].span - 1));
  EXPECT_EQ(std::tuple(span.start_ns, span.duration_ns, span.depth, span.site), std::tuple(10, 10, 2, 2));
}

TEST(Attribution, AHugeLookHasShortTablesThatStillAddUp) {
  constexpr int64_t kKernels = 10'000;
  StagedLook stage;
  std::vector<Activity> kernels;
  for (int64_t i = 0; i < kKernels; ++i)
    kernels.push_back(activity(stage.call("aten::mm", static_cast<uint32_t>(i)), 10 * i, 10 * i + 3));
  const Attribution result = attribute(stage.close(), kernels);
  EXPECT_LT(std::ssize(result.work), kKernels / 2);
  EXPECT_LT(std::ssize(result.kernels), kKernels / 2);
  EXPECT_EQ(result.kernel_count, kKernels);
  EXPECT_THAT(time_by(&wire::WorkRow::phase, result), ElementsAre(Pair(number_of(Phase::forward), 3 * kKernels)));
}

TEST(Attribution, ALineThatRunsTheWholeLoopGivesWayToTheLibrarysLines) {
  for (const uint32_t updating_line : {5u, 6u}) {
    StagedLook stage;
    stage.library_line = 900;
    const int32_t forward = stage.call("aten::mm", 5);
    stage.phase = Phase::optimizer;
    stage.call("aten::add_", updating_line);
    stage.close();
    EXPECT_EQ(stage.op(forward).place.site, updating_line == 5 ? 900u : 5u);
  }
}

TEST(Attribution, AttentionByHandIsMarkedWithItsBackwardPassAndOtherSoftmaxesAreNot) {
  StagedLook stage;
  const TensorFacts head = tensor({2, 64, 8}), scores = tensor({2, 64, 64}), weights = tensor({2, 64, 64});
  stage.call("aten::relu", 1, {head}, {tensor({2, 64, 8})});
  stage.call("aten::bmm", 2, {head, head}, {scores});
  stage.call("aten::_softmax", 3, {scores}, {weights});
  stage.call("aten::contiguous", 4, {head}, {tensor({2, 64, 8})});
  stage.call("aten::bmm", 5, {weights, head}, {tensor({2, 64, 8})});
  stage.call("aten::_softmax", 6, {head}, {tensor({2, 64, 8})});
  stage.call("aten::bmm", 7, {head, head}, {tensor({2, 8, 8})});
  stage.enter_node("SoftmaxBackward0", 102);
  stage.leave();
  std::vector<uint32_t> marked;
  for (const Operator& op : stage.close().operators()) {
    if ((op.traits & kOfAttentionScores) != 0) marked.push_back(op.place.site);
  }
  EXPECT_THAT(marked, ElementsAre(2, 3, 5, 3));
}

TEST(Attribution, AnOperatorThatBeganBeforeTheLookOrNeverEndsDisturbsNoOther) {
  StagedLook stage;
  const char earlier = 0, endless = 0;
  const int32_t outer = stage.enter("aten::linear", 1);
  stage.look.leave(*stage.caller, &earlier, {}, stage.time_ns);
  EXPECT_EQ(stage.caller->open_operator(), outer);
  stage.look.enter(*stage.caller, &endless, stage.look.name_number("gloo:all_reduce"), {}, {stage.time_ns});
  stage.leave();
  EXPECT_TRUE(stage.caller->is_in_python());
  EXPECT_EQ(stage.op(outer).end_ns, stage.time_ns);
}

}  // namespace
}  // namespace torchpulse::trace
