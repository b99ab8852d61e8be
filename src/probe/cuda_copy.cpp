#include "probe/cuda_copy.h"

#include <array>

#include "probe/loaded_library.h"

namespace torchpulse::probe {
namespace {

// The driver compiles it for whichever GPU it has.
constexpr const char* kCopyKernel = R"(
.version 6.0
.target sm_50
.address_size 64
.visible .entry torchpulse_copy_loss(.param .u64 to, .param .u64 from) {
  .reg .b64 %to, %from;
  .reg .b32 %bits;
  ld.param.u64 %to, [to];
  ld.param.u64 %from, [from];
  ld.u32 %bits, [%from];
  st.u32 [%to], %bits;
  ret;
}
)";

}  // namespace

bool CudaCopy::open() {
  const LoadedLibrary library("libcuda.so.1");
  return library.find(driver_.copy, "cuMemcpyDtoHAsync_v2") && library.find(driver_.current_device, "cuCtxGetDevice") &&
         library.find(driver_.current_context, "cuCtxGetCurrent") &&
         library.find(driver_.capture_status, "cuStreamIsCapturing") &&
         library.find(driver_.address_on_device, "cuMemHostGetDevicePointer_v2") &&
         library.find(driver_.load_module, "cuModuleLoadData") &&
         library.find(driver_.find_kernel, "cuModuleGetFunction") && library.find(driver_.launch, "cuLaunchKernel");
}

bool CudaCopy::is_current(int device) const {
  int index = -1;
  return driver_.current_device(&index) == 0 && index == device;
}

// The default stream cannot be captured.
bool CudaCopy::is_capturing(void* stream) const {
  int status = 0;
  return stream && (driver_.capture_status(stream, &status) != 0 || status != 0);
}

bool CudaCopy::queue(volatile void* to, const float* from, void* stream) {
  if (void* context = nullptr; kernel_ && driver_.current_context(&context) == 0 && context == context_) {
    std::array<void*, 2> arguments = {static_cast<void*>(&to), static_cast<void*>(&from)};
    if (driver_.launch(kernel_, 1, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr) == 0) return true;
    kernel_ = nullptr;
  }
  return driver_.copy(to, from, sizeof(float), stream) == 0;
}

bool CudaCopy::use_kernel(volatile void* pinned) {
  // A kernel that wrote to an address which the GPU cannot reach would end the script's use of CUDA.
  void *address = nullptr, *module = nullptr, *kernel = nullptr;
  if (driver_.address_on_device(&address, pinned, 0) != 0 || address != pinned) return false;
  if (driver_.current_context(&context_) != 0 || driver_.load_module(&module, kCopyKernel) != 0) return false;
  if (driver_.find_kernel(&kernel, module, "torchpulse_copy_loss") == 0) kernel_ = kernel;
  return kernel_ != nullptr;
}

}  // namespace torchpulse::probe
