#pragma once

#include <cstdint>
#include <string_view>

namespace torchpulse {

// `unknown` is any other type of device, such as "xpu" or "xla". Nothing that holds for the CPU or for a known GPU may
// be assumed of it.
enum class DeviceKind : uint8_t { unknown, cpu, cuda, mps };

// `type` is that of a torch.device.
constexpr DeviceKind device_kind(std::string_view type) {
  if (type == "cpu") return DeviceKind::cpu;
  if (type == "cuda") return DeviceKind::cuda;
  return type == "mps" ? DeviceKind::mps : DeviceKind::unknown;
}

constexpr bool is_known_gpu(DeviceKind kind) { return kind == DeviceKind::cuda || kind == DeviceKind::mps; }

}  // namespace torchpulse
