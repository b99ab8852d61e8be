#include "device/generator.h"

#include <ATen/CPUGeneratorImpl.h>

#include "device/queue.h"

namespace simulated_mac {
namespace {

struct MpsGenerator : c10::GeneratorImpl {
  explicit MpsGenerator(at::Generator inner)
      : GeneratorImpl({c10::kMPS, 0}, c10::DispatchKeySet(c10::DispatchKey::MPS)), cpu(std::move(inner)) {}

  void set_current_seed(uint64_t seed) override { settled().set_current_seed(seed); }
  uint64_t current_seed() const override { return cpu.current_seed(); }
  uint64_t seed() override { return settled().seed(); }
  void set_offset(uint64_t offset) override { settled().set_offset(offset); }
  uint64_t get_offset() const override { return settled().get_offset(); }
  void set_state(const c10::TensorImpl& state) override { settled().set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return settled().get_state(); }
  GeneratorImpl* clone_impl() const override { return new MpsGenerator(at::Generator(settled().clone())); }

  // After the draws that are still in the queue. Seeding alone does not start the GPU.
  c10::GeneratorImpl& settled() const {
    if (has_started() && !is_in_bad_fork()) compute_now();
    return *cpu.unsafeGetGeneratorImpl();
  }

  at::Generator cpu;
};

}  // namespace

at::Generator new_generator() { return at::make_generator<MpsGenerator>(at::detail::createCPUGenerator()); }

const at::Generator& default_generator() {
  static const at::Generator& generator = *new at::Generator(
      at::make_generator<MpsGenerator>(at::detail::createCPUGenerator(c10::detail::getNonDeterministicRandom())));
  return generator;
}

at::Generator cpu_generator_of(const at::Generator& generator) {
  TORCH_CHECK(generator.device().is_mps(), "Expected a 'mps' device type for generator but found '",
              generator.device().type(), "'");
  return static_cast<MpsGenerator*>(generator.unsafeGetGeneratorImpl())->cpu;
}

}  // namespace simulated_mac
