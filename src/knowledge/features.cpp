#include "knowledge/features.h"

#include <algorithm>
#include <iterator>

namespace torchpulse {
namespace {

struct Support {
  Feature feature;
  DeviceKind device;
  std::optional<Release> torch;       // absent: every release that torchpulse supports
  std::optional<Release> capability;  // absent: every card
};

constexpr auto kCpu = DeviceKind::cpu, kCuda = DeviceKind::cuda, kMps = DeviceKind::mps;
constexpr std::optional<Release> kAnyTorch;
constexpr Release kVolta = {7, 0}, kAmpere = {8, 0};

// A device without a row lacks the feature.
constexpr Support kSupport[] = {
    {Feature::tensors, kCpu},
    {Feature::tensors, kCuda},
    {Feature::tensors, kMps, Release{1, 12}},
    {Feature::accelerator_api, kCuda, Release{2, 6}},
    {Feature::accelerator_api, kMps, Release{2, 7}},
    {Feature::autocast, kCpu},
    {Feature::autocast, kCuda},
    {Feature::autocast, kMps, Release{2, 5}},
    {Feature::bf16_autocast, kCpu},
    {Feature::bf16_autocast, kCuda, kAnyTorch, kAmpere},
    {Feature::bf16_autocast, kMps, Release{2, 6}},
    {Feature::fp16_autocast, kCuda, kAnyTorch, kVolta},
    {Feature::fp16_autocast, kMps, Release{2, 5}},
    {Feature::tf32, kCuda, kAnyTorch, kAmpere},
    {Feature::grad_scaler, kCpu, Release{2, 3}},
    {Feature::grad_scaler, kCuda, Release{2, 3}},
    {Feature::grad_scaler, kMps, Release{2, 8}},
    {Feature::grad_scaler_for_half, kCpu, Release{2, 3}},
    {Feature::grad_scaler_for_half, kCuda, Release{2, 3}},
    {Feature::grad_scaler_for_half, kMps, Release{2, 13}},
    {Feature::fused_adam, kCpu, Release{2, 4}},
    {Feature::fused_adam, kCuda},
    {Feature::fused_adam, kMps, Release{2, 5}},
    {Feature::pinned_memory, kCuda},
    {Feature::non_blocking_keeps_source, kCuda},
    {Feature::non_blocking_keeps_source, kMps, Release{2, 13}},
    {Feature::autograd_threads, kCuda},
    {Feature::channels_last, kCpu},
    {Feature::channels_last, kCuda},
    {Feature::channels_last, kMps, Release{2, 15}},
    {Feature::cudnn_benchmark, kCuda},
    {Feature::compile, kCpu},
    {Feature::compile, kCuda, kAnyTorch, kVolta},
    {Feature::compile, kMps, Release{2, 7}},
    {Feature::compile_training, kCpu},
    {Feature::compile_training, kCuda, kAnyTorch, kVolta},
    {Feature::compile_training, kMps, Release{2, 8}},
    {Feature::compile_convolutions, kCpu},
    {Feature::compile_convolutions, kCuda, kAnyTorch, kVolta},
    {Feature::compile_convolutions, kMps, Release{2, 15}},
    {Feature::cuda_graphs, kCuda, kAnyTorch, kVolta},
    {Feature::graph_replay, kCuda, Release{2, 5}},
    {Feature::attention_order, kCuda, Release{2, 6}, kAmpere},
    {Feature::empty_cache_frees_graphs, kMps, Release{2, 13}},
};

const Support* support_for(Feature feature, DeviceKind device) {
  const auto* row = std::find_if(std::begin(kSupport), std::end(kSupport),
                                 [&](const Support& one) { return one.feature == feature && one.device == device; });
  return row == std::end(kSupport) ? nullptr : row;
}

bool meets(std::optional<Release> present, std::optional<Release> needed) {
  return !needed || (present && *present >= *needed);
}

struct MacosNeed {
  Release torch;  // and later ones
  Release macos;
};

constexpr MacosNeed kMacosNeeds[] = {{{1, 12}, {12, 3}}, {{2, 5}, {13, 0}}, {{2, 9}, {14, 0}}, {{2, 15}, {15, 0}}};

}  // namespace

bool Backend::supports(Feature feature) const {
  const Support* row = support_for(feature, device);
  return row && meets(torch, row->torch) && meets(capability, row->capability);
}

Backend backend_of(std::string_view device_type, std::string_view torch_version, std::string_view capability) {
  return {device_kind(device_type), parse_release(torch_version), parse_release(capability)};
}

std::optional<Release> first_torch_with(Feature feature, DeviceKind device) {
  const Support* row = support_for(feature, device);
  if (!row) return std::nullopt;
  return row->torch.value_or(kOldestSupportedTorch);
}

Release oldest_macos_for(Release torch) {
  Release oldest = kMacosNeeds[0].macos;
  for (const MacosNeed& need : kMacosNeeds) {
    if (torch >= need.torch) oldest = need.macos;
  }
  return oldest;
}

std::optional<Release> first_torch_beyond(Release macos) {
  if (macos < kMacosNeeds[0].macos) return std::nullopt;
  for (const MacosNeed& need : kMacosNeeds) {
    if (macos < need.macos) return need.torch;
  }
  return std::nullopt;
}

}  // namespace torchpulse
