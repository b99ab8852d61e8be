#include <gtest/gtest.h>

#include "knowledge/features.h"
#include "knowledge/frameworks.h"

namespace torchpulse {
namespace {

TEST(Release, IsTheFirstTwoNumbers) {
  EXPECT_EQ(parse_release("2.10.0+cpu"), (Release{2, 10}));
  EXPECT_EQ(parse_release("2.9a0"), (Release{2, 9}));
  EXPECT_EQ(parse_release("26"), (Release{26, 0}));
  EXPECT_GT(parse_release("2.10"), parse_release("2.9"));
  for (const char* text : {"", "unknown", "-1.0", "99999999999.1"}) EXPECT_FALSE(parse_release(text)) << text;
}

TEST(DeviceKind, AnUnknownDeviceIsNeitherTheCpuNorAKnownGpu) {
  for (const char* type : {"xpu", "xla", "meta", ""}) {
    EXPECT_EQ(device_kind(type), DeviceKind::unknown);
    EXPECT_FALSE(is_known_gpu(device_kind(type)));
    EXPECT_FALSE(backend_of(type, "2.16.0").supports(Feature::bf16_autocast));
  }
}

TEST(Features, DependOnTheReleaseAndTheCard) {
  EXPECT_FALSE(backend_of("mps", "2.5.1").supports(Feature::bf16_autocast));
  EXPECT_TRUE(backend_of("mps", "2.6.0").supports(Feature::bf16_autocast));
  EXPECT_FALSE(backend_of("cuda", "2.16.0", "7.5").supports(Feature::bf16_autocast));
  EXPECT_TRUE(backend_of("cuda", "2.1.0", "12.0").supports(Feature::bf16_autocast));
  EXPECT_FALSE(backend_of("mps", "2.16.0").supports(Feature::pinned_memory));
  EXPECT_EQ(first_torch_with(Feature::autocast, DeviceKind::mps), (Release{2, 5}));
  EXPECT_FALSE(first_torch_with(Feature::tf32, DeviceKind::mps));
}

TEST(Features, AreNotAssumedWhereWhatTheyNeedIsUnknown) {
  EXPECT_FALSE(backend_of("mps", "").supports(Feature::autocast));
  EXPECT_FALSE(backend_of("cuda", "2.16.0", "").supports(Feature::tf32));
  EXPECT_TRUE(backend_of("cuda", "", "").supports(Feature::pinned_memory));
}

TEST(FrameworkOptions, AreTheFrameworksOwnOrElseTheDataLoaders) {
  const auto workers = [](const char* name) {
    return option_under(framework_named(name), TrainingOption::num_workers)->phrase("4");
  };
  EXPECT_EQ(workers("trainer"), "dataloader_num_workers=4 in TrainingArguments");
  EXPECT_EQ(workers("lightning"), "num_workers=4 in the DataLoader");
  EXPECT_FALSE(own_option(Framework::lightning, TrainingOption::num_workers));
  EXPECT_FALSE(option_under(Framework::none, TrainingOption::bf16));

  const KeywordOption bf16 = own_option(Framework::lightning, TrainingOption::bf16).value();
  EXPECT_EQ(bf16.phrase(), R"(Trainer(precision="bf16-mixed"))");
  EXPECT_EQ(constructor_line(bf16.owner, bf16.argument()), R"(trainer = Trainer(..., precision="bf16-mixed"))");
}

}  // namespace
}  // namespace torchpulse
