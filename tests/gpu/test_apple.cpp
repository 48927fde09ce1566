// What the planner offers an Apple GPU, and what it knows of each kernel there.
#include "checks.h"
#include "gpu/absent_driver.h"
#include "gpu/convolution/kernel.h"
#include "gpu/idle_driver.h"
#include "ops/block.h"
#include "ops/convolutions.h"

namespace mtlconv::test {
namespace {

// A GPU with Apple's build of the shaders.
gpu::GpuBackend metal_gpu(gpu::Architecture architecture) {
  gpu::Limits limits = IdleDriver().limits();
  limits.architecture = architecture;
  limits.platform = gpu::Platforms::apple;
  limits.model = "Apple M1";
  return {"metal", std::make_unique<gpu::AbsentDriver>(limits)};
}

void test_every_kernel_is_measured_and_fits_six_to_a_core(const gpu::GpuBackend& backend) {
  int on_matrix_units = 0;
  for (const auto& kernel : backend.kernels) {
    const auto* shader = dynamic_cast<const gpu::ConvolutionShader*>(kernel.get());
    if (!shader) continue;
    on_matrix_units += shader->needs.matrix_units;
    require(shader->needs.slots * 16 <= 10 * 1024, shader->name, " takes over 10 KB");
    require(gpu::m1_code(shader->name + "_f32") || gpu::m1_code(shader->name + "_f16"),
            shader->name, " has no M1 figures");
  }
  require(on_matrix_units > 0, "no matrix kernel is offered");
}

// As many SIMD groups as six of the others have.
void test_blocks_leave_a_core_its_threads(const gpu::GpuBackend& backend) {
  for (const auto& kernel : backend.kernels) {
    if (kernel->kind != typeid(Block)) continue;
    const gpu::Needs& needs = dynamic_cast<const gpu::Shader&>(*kernel).needs;
    require(needs.slots * 16 * 128 <= 10 * 1024 * needs.threads, kernel->name, " takes too much");
  }
}

void test_every_kernel_has_room_for_validation(const gpu::GpuBackend& backend) {
  for (const auto& kernel : backend.kernels) {
    const int bytes = dynamic_cast<const gpu::Shader&>(*kernel).needs.slots * 16;
    require(2 * bytes <= 32768, kernel->name, " takes over half of the threadgroup memory");
  }
}

void test_the_classic_methods_are_offered(const gpu::GpuBackend& backend) {
  for (const char* name :
       {"depthwise_general", "depthwise_3x3_2x2", "depthwise_3x3_s2_2x1", "transposed_general",
        "transposed_staged_input", "transposed_3x3_s2", "transposed_3x3_s2_staged", "direct_2x1",
        "direct_staged_2x4", "dense_3x3_4x1"}) {
    require(std::any_of(backend.kernels.begin(), backend.kernels.end(),
                        [&](const auto& kernel) { return kernel->name == name; }),
            name, " is not offered");
  }
}

// With memory out of the way and few threads to a core, a kernel's registers decide its time.
void test_estimates_follow_the_measured_code(const gpu::GpuBackend& backend) {
  const gpu::Grid grid = {/*groups=*/4000, /*threads=*/64, 0, 0, DType::float32};
  const auto seconds = [&](double registers, double code_bytes) {
    gpu::Work work;
    work.instructions = 500, work.round_trips = 20;
    work.registers = registers, work.code_bytes = code_bytes;
    return estimate_seconds(backend.machine, grid, work);
  };
  require(seconds(120, 4000) > 1.5 * seconds(40, 4000), "registers cost nothing");
  require(seconds(40, 12000) == seconds(40, 4000), "code that fits the cache costs more");
  require(seconds(40, 24000) > seconds(40, 12000), "code that does not fit costs nothing");

  // The same shaders on another maker's GPU keep the families' own guesses.
  gpu::GpuBackend other = metal_gpu(gpu::Architecture::other);
  other.machine = backend.machine;
  Random random(1);
  int changed = 0;
  for (int i = 0; i < 50; ++i) {
    const Convolution conv = draw_convolution(random, 8);
    changed += rank(backend, conv).at(0).seconds != rank(other, conv).at(0).seconds;
  }
  require(changed > 0, "the measured figures change no estimate");
}

}  // namespace
}  // namespace mtlconv::test

int main() {
  using namespace mtlconv::test;
  const mtlconv::gpu::GpuBackend backend = metal_gpu(mtlconv::gpu::Architecture::apple);
  test_every_kernel_is_measured_and_fits_six_to_a_core(backend);
  test_blocks_leave_a_core_its_threads(backend);
  test_every_kernel_has_room_for_validation(backend);
  test_the_classic_methods_are_offered(backend);
  test_estimates_follow_the_measured_code(backend);
}
