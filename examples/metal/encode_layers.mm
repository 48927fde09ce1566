// An application with its own device, buffers and command buffer. It holds an image in slices of
// 4 channels, and encodes a conversion to NHWC and a depthwise separable convolution.
#include <mtlconv/metal.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>

namespace {

constexpr std::int64_t kSize = 32, kInputs = 8, kOutputs = 12;

std::vector<float> random_values(std::size_t count) {
  static std::mt19937 generator;
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(generator);
  return values;
}

// Returns the largest difference from the same layers on the CPU.
float run(id<MTLDevice> gpu) {
  namespace mc = mtlconv;
  const mc::Device device = mc::metal::adopt_device(gpu);

  mc::Options halve;
  halve.stride = 2;
  halve.padding = mc::Padding::same();
  halve.activation = mc::Activation::relu6();
  const mc::Depthwise depthwise({random_values(9 * kInputs).data(), {3, 3, kInputs}}, {}, halve);
  const mc::Conv2d pointwise({random_values(kOutputs * kInputs).data(), {kOutputs, 1, 1, kInputs}});

  const mc::Shape x_shape = {1, kSize, kSize, kInputs};
  const mc::Shape slices_shape = mc::to_slices_shape(x_shape);
  const mc::Shape hidden_shape = depthwise.output_shape(x_shape);
  const mc::Shape y_shape = pointwise.output_shape(hidden_shape);
  // Optional: builds the kernels now, and checks their results.
  depthwise.plan(x_shape, {}, device);
  pointwise.plan(hidden_shape, {}, device);

  // The CPU fills the input and reads the output. What lies between is in one private buffer.
  const std::vector<float> image = random_values(kSize * kSize * kInputs);
  const std::size_t bytes = image.size() * sizeof(float);
  id<MTLBuffer> input = [gpu newBufferWithLength:bytes options:MTLResourceStorageModeShared];
  id<MTLBuffer> arena = [gpu newBufferWithLength:2 * bytes options:MTLResourceStorageModePrivate];
  id<MTLBuffer> output = [gpu newBufferWithLength:bytes options:MTLResourceStorageModeShared];
  std::copy(image.begin(), image.end(), static_cast<float*>(input.contents));

  const mc::Tensor slices = mc::metal::wrap(input, 0, slices_shape, mc::DType::float32, device);
  mc::Tensor x = mc::metal::wrap(arena, 0, x_shape, mc::DType::float32, device);
  mc::Tensor hidden = mc::metal::wrap(arena, bytes, hidden_shape, mc::DType::float32, device);
  mc::Tensor y = mc::metal::wrap(output, 0, y_shape, mc::DType::float32, device);

  id<MTLCommandQueue> queue = [gpu newCommandQueue];
  id<MTLCommandBuffer> commands = [queue commandBuffer];
  id<MTLComputeCommandEncoder> encoder = [commands computeCommandEncoder];
  mc::metal::encode_from_slices(encoder, slices, x);
  mc::metal::encode(encoder, depthwise, x, hidden);
  mc::metal::encode(encoder, pointwise, hidden, y);
  [encoder endEncoding];
  [commands commit];
  [commands waitUntilCompleted];
  if (commands.status != MTLCommandBufferStatusCompleted) return INFINITY;

  const mc::Tensor on_cpu = mc::to_device({image.data(), slices_shape}, {}, mc::Device("cpu"));
  std::vector<float> expected(y.byte_size() / sizeof(float));
  pointwise(depthwise(mc::from_slices(on_cpu, kInputs))).copy_to(expected.data());
  float worst = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const float difference = std::abs(static_cast<float*>(output.contents)[i] - expected[i]);
    worst = std::isnan(difference) ? INFINITY : std::max(worst, difference);
  }
  return worst;
}

}  // namespace

int main() {
  @autoreleasepool {
    id<MTLDevice> gpu = MTLCreateSystemDefaultDevice();
    const float difference = run(gpu);
    std::printf("%s differs from the CPU by at most %g\n", gpu.name.UTF8String, difference);
    return difference < 1e-4f ? 0 : 1;
  }
}
