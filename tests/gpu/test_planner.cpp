// What the planner offers for batches that are too large to run in a test.
#include "checks.h"
#include "gpu/convolution/kernel.h"
#include "gpu/idle_driver.h"

namespace mtlconv::test {
namespace {

// Single pixels with a wide window: few outputs, but many positions in their padding.
detail::Convolution padded_pixels(int64_t batch) {
  detail::Convolution conv;
  conv.filter.in_channels = 67;
  conv.filter.out_channels = conv.filter.groups = 1;
  conv.filter.rows = conv.filter.columns = {7, 1, 3};
  conv.dtype = DType::float16;
  conv.batch = batch;
  conv.in_height = conv.in_width = conv.out_height = conv.out_width = 1;
  conv.pad_top = conv.pad_left = 9;
  return conv;
}

// A later step's inputs might not start on 16 bytes, which a patch's copies need.
void test_a_batch_in_patches_is_one_step() {
  const gpu::GpuBackend backend = idle_gpu();
  int split = 0;
  for (int64_t batch = 1001; batch < 40'000'000; batch = batch * 3 / 2) {
    const detail::Convolution conv = padded_pixels(batch);
    for (const Choice& choice : rank(backend, conv)) {
      const auto& kernel = static_cast<const gpu::ConvolutionShader&>(*choice.kernel);
      if (std::strcmp(kernel.family, "matrix_patch") != 0) continue;
      split += choice.splits > 1;
      require(kernel.images_per_step(conv, choice.threads, choice.splits) == batch, kernel.name,
              " in ", choice.splits, " splits cuts up a batch of ", batch);
    }
  }
  require(split > 0, "no patch kernel was split");
}

}  // namespace
}  // namespace mtlconv::test

int main() { mtlconv::test::test_a_batch_in_patches_is_one_step(); }
