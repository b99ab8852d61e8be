// Queues the copy of one float from an NVIDIA GPU to pinned memory, through the driver that the process has loaded.
// That takes a fraction of the host's time that PyTorch's own copy would.
#pragma once

#include <cstddef>

namespace torchpulse::probe {

class CudaCopy {
 public:
  // False without NVIDIA's driver. Nothing else may then be called.
  bool open();

  bool is_current(int device) const;
  bool is_capturing(void* stream) const;
  bool queue(volatile void* to, const float* from, void* stream);

  // The driver's copy takes the host several times as long as a launch, so from now on a kernel does it. Compiling and
  // loading that takes a moment, and can wait for the GPU. `pinned` is in the block that all later copies go to.
  bool use_kernel(volatile void* pinned);

 private:
  struct Driver {
    int (*copy)(volatile void* to, const void* from, size_t bytes, void* stream);
    int (*current_device)(int* index);
    int (*current_context)(void** context);
    int (*capture_status)(void* stream, int* status);
    int (*address_on_device)(void** address, volatile void* pinned, unsigned flags);
    int (*load_module)(void** module, const void* image);
    int (*find_kernel)(void** kernel, void* module, const char* name);
    int (*launch)(void* kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned shared_bytes,
                  void* stream, void** arguments, void** extra);
  };

  Driver driver_{};
  void* kernel_ = nullptr;
  void* context_ = nullptr;  // the kernel's
};

}  // namespace torchpulse::probe
