#include "trace/operator_cost.h"

#include <gtest/gtest.h>

#include "trace/staged_look.h"

namespace torchpulse::trace {
namespace {

double flops_of(std::string_view name, const TensorList& inputs, const TensorList& outputs) {
  const OperatorKind kind = OperatorKind::of(name);
  return kind.flops ? kind.flops(inputs, outputs) : 0;
}

double traffic_of(std::string_view name, const TensorList& inputs, const TensorList& outputs) {
  return OperatorKind::of(name).traffic(inputs, outputs);
}

TEST(OperatorCost, AProductHasAMultiplyAndAnAddForEachTerm) {
  const TensorFacts left = tensor({3, 5}), right = tensor({5, 7}), product = tensor({3, 7});
  EXPECT_EQ(flops_of("aten::mm", {left, right}, {product}), 210);
  EXPECT_EQ(flops_of("aten::addmm", {tensor({7}), left, right}, {product}), 210);
  EXPECT_EQ(flops_of("aten::mv", {left, tensor({5})}, {tensor({3})}), 30);
  EXPECT_EQ(flops_of("aten::bmm", {tensor({2, 3, 5}), tensor({2, 5, 7})}, {tensor({2, 3, 7})}), 420);
  EXPECT_EQ(flops_of("aten::linear", {tensor({2, 3, 5}), tensor({7, 5})}, {tensor({2, 3, 7})}), 420);
  EXPECT_EQ(traffic_of("aten::mm", {left, right}, {product}), 4 * (15 + 35 + 21));
  EXPECT_EQ(flops_of("aten::mul", {left, left}, {tensor({3, 5})}), 0);
}

TEST(OperatorCost, ALinearLayersBackwardPassHasAProductForEachGradientButTheBias) {
  const TensorList inputs = {tensor({3, 5}), tensor({3, 7}), tensor({7, 5})};
  EXPECT_EQ(flops_of("aten::linear_backward", inputs, {tensor({3, 5}), tensor({7, 5}), tensor({7})}), 420);
  EXPECT_EQ(flops_of("aten::linear_backward", inputs, {{}, tensor({7, 5}), tensor({7})}), 210);
}

TEST(OperatorCost, AConvolutionAppliesAFilterForEachElementOfItsOutput) {
  const TensorFacts image = tensor({2, 3, 8, 8}), weight = tensor({16, 3, 3, 3}), output = tensor({2, 16, 6, 6});
  // 1152 elements of 27 terms.
  EXPECT_EQ(flops_of("aten::convolution", {image, weight}, {output}), 62208);
  EXPECT_EQ(traffic_of("aten::convolution", {image, weight}, {output}), 4 * (384 + 432 + 1152));
  EXPECT_EQ(flops_of("aten::convolution_backward", {output, image, weight}, {image, weight, tensor({16})}), 124416);
  EXPECT_EQ(flops_of("aten::convolution_backward", {output, image, weight}, {{}, weight, {}}), 62208);
  // Depthwise and with a stride: 64 elements of 9 terms.
  EXPECT_EQ(flops_of("aten::convolution", {tensor({1, 4, 8, 8}), tensor({4, 1, 3, 3})}, {tensor({1, 4, 4, 4})}), 1152);
}

TEST(OperatorCost, ATransposedConvolutionAppliesOneForEachElementOfItsInput) {
  // 100 elements, each spread over 6 or 4 channels of 2 x 2.
  const TensorFacts image = tensor({1, 4, 5, 5});
  EXPECT_EQ(flops_of("aten::convolution", {image, tensor({4, 6, 2, 2})}, {tensor({1, 6, 10, 10})}), 4800);
  EXPECT_EQ(flops_of("aten::convolution", {image, tensor({4, 4, 2, 2})}, {tensor({1, 4, 10, 10})}), 3200);
}

TEST(OperatorCost, AttentionHasTwoProductsAndItsBackwardPassFive) {
  // 2 x 4 heads of 10 queries and 20 keys make 1600 scores.
  const TensorFacts query = tensor({2, 4, 10, 8}), key = tensor({2, 4, 20, 8}), value = tensor({2, 4, 20, 16});
  const TensorFacts output = tensor({2, 4, 10, 16});
  const std::string name = "aten::_scaled_dot_product_flash_attention";
  EXPECT_EQ(flops_of(name, {query, key, value}, {output}), 2 * 1600 * (8 + 16));
  EXPECT_EQ(flops_of(name + "_backward", {output, query, key, value}, {query, key, value}),
            2 * 1600 * (8 + 16 + 16 + 8 + 8));
  EXPECT_EQ(flops_of(name, {query, tensor({2, 1, 20, 8}), tensor({2, 1, 20, 16})}, {output}), 2 * 1600 * (8 + 16));
  EXPECT_EQ(traffic_of(name, {query, key, value}, {output}), 4 * (640 + 1280 + 2560 + 1280));
}

TEST(OperatorCost, AnOperatorThatHasRaisedOrHasNoTensorsCostsNothing) {
  for (const char* name : {"aten::mm", "aten::addmm", "aten::convolution", "aten::convolution_backward",
                           "aten::_cudnn_rnn", "aten::_scaled_dot_product_flash_attention_backward"}) {
    EXPECT_EQ(flops_of(name, {}, {}), 0) << name;
    EXPECT_EQ(traffic_of(name, {tensor({4, 4})}, {}), 0) << name;
  }
}

TEST(OperatorCost, TrafficIsWhatIsReallyReadAndWritten) {
  const TensorFacts x = tensor({100}), y = tensor({100});
  EXPECT_EQ(traffic_of("aten::add", {x, y}, {tensor({100})}), 1200);
  EXPECT_EQ(traffic_of("aten::add_", {x, y}, {x}), 1200);
  EXPECT_EQ(traffic_of("aten::copy_", {x, y}, {x}), 800);
  EXPECT_EQ(traffic_of("aten::zero_", {x}, {x}), 400);
  EXPECT_EQ(traffic_of("aten::ones_like", {x}, {y}), 400);
  EXPECT_EQ(traffic_of("aten::embedding", {tensor({50000, 10}), tensor({10})}, {y}), 800);
  for (const char* name : {"aten::view", "aten::t_", "aten::resize_"}) EXPECT_EQ(traffic_of(name, {x}, {x}), 0) << name;
  EXPECT_EQ(traffic_of("aten::empty_like", {x}, {y}), 0);

  TensorFacts expanded = tensor({1});
  expanded.elements = 100;
  EXPECT_EQ(traffic_of("aten::mul", {x, expanded}, {y}), 804);
}

TEST(OperatorCost, AnOperatorThatIsMadeOfOthersCountsOnce) {
  StagedLook stage;
  const TensorFacts x = tensor({3, 5}), weight = tensor({7, 5}), y = tensor({3, 7});
  const int32_t linear = stage.enter("aten::linear", 1, {x, weight});
  stage.call("aten::t", 0, {weight}, {weight});
  stage.call("aten::mm", 0, {x, weight}, {y});
  stage.leave({y});
  ASSERT_EQ(stage.close().operators().size(), 1u);
  EXPECT_EQ(stage.op(linear).flops, 210);
  EXPECT_EQ(stage.op(linear).bytes, 4 * (15 + 35 + 21));
  EXPECT_EQ(stage.op(linear).arithmetic, Arithmetic::float32);
  ASSERT_EQ(stage.look.items().size(), 1u);
  EXPECT_EQ(stage.look.name(stage.look.items()[0].name), "mm");
}

TEST(OperatorCost, ACustomOperatorIsMarkedAsUncounted) {
  StagedLook stage;
  const int32_t op = stage.call("mine::fused", 1, {tensor({8})}, {tensor({8})});
  EXPECT_EQ(stage.op(op).traits, kUncounted);
}

}  // namespace
}  // namespace torchpulse::trace
