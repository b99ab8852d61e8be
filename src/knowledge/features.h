// What a device supports under a release of PyTorch. The releases that brought single MPS kernels are in src/check.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "knowledge/device_kind.h"
#include "knowledge/release.h"

namespace torchpulse {

enum class Feature : uint8_t {
  tensors,                    // the device can be used at all
  accelerator_api,            // torch.accelerator
  autocast,                   // to any type
  bf16_autocast,              // on a GPU, with hardware for it
  fp16_autocast,              // likewise
  tf32,                       // float32 products on tensor cores
  grad_scaler,                // torch.amp.GradScaler(device.type)
  grad_scaler_for_half,       // which also keeps half-precision gradients intact
  fused_adam,                 // fused=True in Adam and AdamW
  pinned_memory,              // pinning speeds copies up, and makes non-blocking ones safe
  non_blocking_keeps_source,  // a non-blocking copy keeps its CPU tensor alive
  autograd_threads,           // backward runs on a thread of the device's own, which can be turned off
  channels_last,              // correct, and not far slower
  cudnn_benchmark,
  compile,               // the default back end of torch.compile generates code
  compile_training,      // which is also fit for a backward pass
  compile_convolutions,  // and does not slow convolutions down
  cuda_graphs,           // torch.compile(mode="reduce-overhead")
  graph_replay,          // all that a recipe's own CUDA graphs need
  attention_order,       // the kernels of scaled_dot_product_attention can be put in an order
  empty_cache_frees_graphs,
};

// A device under a release of PyTorch.
struct Backend {
  DeviceKind device = DeviceKind::unknown;
  std::optional<Release> torch;
  std::optional<Release> capability;  // CUDA's

  // False unless it is known to: a release or a capability that the feature depends on may not be absent.
  bool supports(Feature feature) const;
};

// From the texts that a run stores, such as "cuda", "2.8.0+cu128" and "9.0".
Backend backend_of(std::string_view device_type, std::string_view torch_version, std::string_view capability = "");

// The first PyTorch with the feature on this device; nothing if none has it.
std::optional<Release> first_torch_with(Feature feature, DeviceKind device);

// The oldest macOS under which this PyTorch uses the GPU.
Release oldest_macos_for(Release torch);

// The first PyTorch that no longer uses the GPU under this macOS; nothing if all do, or if none ever did.
std::optional<Release> first_torch_beyond(Release macos);

}  // namespace torchpulse
