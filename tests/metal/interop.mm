// Tests of <mtlconv/metal.h>. `interop NAME` runs one, and checks that it leaves no object alive.
#include <mtlconv/metal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

#include "framework/control.h"

#define CHECK(condition) standin::require(condition, "failed: " #condition)

namespace {

using namespace mtlconv;

const Shape kShape = {1, 4, 5, 4};
constexpr std::size_t kCount = 80, kBytes = kCount * sizeof(float);

// An application's side of things.
struct App {
  explicit App(MTLDispatchType type = MTLDispatchTypeSerial)
      : encoder([commands computeCommandEncoderWithDispatchType:type]) {}

  id<MTLBuffer> counting_buffer(std::size_t bytes) const {
    id<MTLBuffer> buffer = [gpu newBufferWithLength:bytes options:MTLResourceStorageModeShared];
    std::iota(values(buffer), values(buffer) + bytes / sizeof(float), 0.0f);
    return buffer;
  }
  static float* values(id<MTLBuffer> buffer) { return static_cast<float*>(buffer.contents); }
  Tensor wrap(id<MTLBuffer> buffer, std::size_t offset = 0, Shape shape = kShape) const {
    return metal::wrap(buffer, offset, shape, DType::float32, device);
  }
  void finish() const {
    [encoder endEncoding];
    [commands commit];
    [commands waitUntilCompleted];
  }

  id<MTLDevice> gpu = MTLCreateSystemDefaultDevice();
  Device device = metal::adopt_device(gpu);
  id<MTLCommandBuffer> commands = [[gpu newCommandQueue] commandBuffer];
  id<MTLComputeCommandEncoder> encoder;
};

Layer scale_by(float factor, Options options = {}) {
  return Depthwise({&factor, {1, 1}}, {}, options);
}

template <typename Call>
bool refuses(const char* words, Call call) {
  try {
    call();
  } catch (const std::invalid_argument& error) {
    return std::strstr(error.what(), words);
  }
  return false;
}

// The layers, their temporaries and the tensors are all gone before the work runs.
void encode_chain(MTLDispatchType type) {
  const App app(type);
  id<MTLBuffer> buffer = app.counting_buffer(3 * kBytes);
  Options several_dispatches;
  several_dispatches.layout = Layout::nchw;
  several_dispatches.activation = Activation::Kind::hardswish;  // The identity from 3 up.
  for (std::size_t step = 0; step < 2; ++step) {
    Tensor y = app.wrap(buffer, (step + 1) * kBytes);
    metal::encode(app.encoder, scale_by(step + 3, several_dispatches),
                  app.wrap(buffer, step * kBytes), y);
  }
  CHECK(standin_count("commits") == 0 && standin_count("waits") == 0);

  // None of what they used may be handed out again.
  const std::vector<float> nans(kCount, NAN);
  std::vector<Tensor> others;
  for (std::int64_t count = 1; count <= std::int64_t{kCount}; ++count) {
    others.push_back(to_device({nans.data(), {count}}, {}, app.device));
  }
  app.finish();
  for (std::size_t i = 0; i < kCount; ++i) {
    CHECK(std::abs(App::values(buffer)[2 * kCount + i] - 12 * i) < 1e-3f);
  }
}

void encode_slices_and_residual() {
  const App app;
  id<MTLBuffer> input = app.counting_buffer(kBytes), output = app.counting_buffer(2 * kBytes);
  const Shape shape = {1, 2, 5, 8};
  const Tensor x = app.wrap(input, 0, shape);
  Tensor y = app.wrap(output, kBytes, shape), slices = app.wrap(output, 0, to_slices_shape(shape));
  metal::encode(app.encoder, scale_by(2), x, y, &x);
  metal::encode_to_slices(app.encoder, y, slices);
  app.finish();
  for (std::size_t i = 0; i < kCount; ++i) {
    const std::size_t pixel = i / 8, slice = i / 4 % 2;
    CHECK(App::values(output)[slice * 40 + pixel * 4 + i % 4] == 3 * i);
  }
}

// Each row's largest value, doubled, is added to the row. It needs an arena, and weights.
Model small_model(const Device& device) {
  ModelOptions options;
  options.device = device;
  const auto function = [twice = scale_by(2)](const std::vector<Tensor>& x) {
    return std::vector{ops::add(x[0], ops::max(twice(x[0]), -1, true))};
  };
  return Model::trace(function, options);
}

// The model is gone before the work runs.
void encode_model(MTLDispatchType type, bool with_scratch) {
  const App app(type);
  id<MTLBuffer> buffer = app.counting_buffer(3 * kBytes), own = app.counting_buffer(4096);
  {
    const Model model = small_model(app.device);
    const Tensor scratch = app.wrap(own, 0, {std::int64_t(model.plan({kShape}).arena_bytes / 4)});
    const auto counts = [] {
      return std::vector{standin_count("buffers"), standin_count("commits"),
                         standin_count("waits")};
    };
    const auto before = counts();
    for (std::size_t frame = 0; frame < 2; ++frame) {
      metal::encode(app.encoder, model, {app.wrap(buffer, frame * kBytes)},
                    {app.wrap(buffer, (frame + 1) * kBytes)}, with_scratch ? &scratch : nullptr);
    }
    CHECK(counts() == before);
  }
  app.finish();
  for (std::size_t i = 0; i < kCount; ++i)
    CHECK(App::values(buffer)[2 * kCount + i] == i + 8 * (i | 3));
  CHECK((App::values(own)[1] != 1) == with_scratch);
}

void model_refusals() {
  const App app;
  id<MTLBuffer> buffer = app.counting_buffer(4096);
  const Model model = small_model(app.device);
  const Tensor x = app.wrap(buffer), y = app.wrap(buffer, kBytes);
  const Tensor small = app.wrap(buffer, 2 * kBytes, {4}), all = app.wrap(buffer, 0, {1024});
  const Tensor halves = metal::wrap(buffer, 0, kShape, DType::float16, app.device);
  CHECK(refuses("overlap", [&] { metal::encode(app.encoder, model, {x}, {x}); }));
  CHECK(refuses("shape", [&] { metal::encode(app.encoder, model, {x}, {small}); }));
  CHECK(refuses("float16", [&] { metal::encode(app.encoder, model, {halves}, {y}); }));
  CHECK(refuses("scratch", [&] { metal::encode(app.encoder, model, {x}, {y}, &small); }));
  CHECK(refuses("scratch", [&] { metal::encode(app.encoder, model, {x}, {y}, &all); }));
  CHECK(standin_count("dispatches") == 0 && standin_count("waits") == 0);
  app.finish();
}

void refusals() {
  const App app;
  id<MTLBuffer> buffer = app.counting_buffer(2 * kBytes);
  const Layer layer = scale_by(2);
  Tensor x = app.wrap(buffer), y = app.wrap(buffer, kBytes), overlapping = app.wrap(buffer, 16);
  Tensor slices = app.wrap(buffer, 16, to_slices_shape(kShape));
  Tensor on_cpu(kShape, DType::float32, Device("cpu"));
  CHECK(refuses("nil", [] { metal::adopt_device(nil); }));
  CHECK(refuses("null", [&] { app.wrap(nil); }));
  CHECK(refuses("16", [&] { app.wrap(buffer, 4); }));
  CHECK(refuses("has 640 bytes", [&] { app.wrap(buffer, kBytes + 16); }));
  CHECK(refuses("past the end", [&] { app.wrap(buffer, SIZE_MAX - 15); }));
  CHECK(refuses("Metal device", [&] { metal::wrap(buffer, 0, kShape, {}, Device("cpu")); }));
  CHECK(refuses("nil", [&] { metal::encode(nil, layer, x, y); }));
  CHECK(refuses("overlap", [&] { metal::encode(app.encoder, layer, x, overlapping); }));
  CHECK(refuses("overlap", [&] { metal::encode(app.encoder, layer, x, y, &y); }));
  CHECK(refuses("overlap", [&] { metal::encode_to_slices(app.encoder, x, slices); }));
  CHECK(refuses("Metal device", [&] { metal::encode(app.encoder, layer, on_cpu, y); }));
  CHECK(refuses("mixed", [&] { metal::encode(app.encoder, layer, x, on_cpu); }));

  setenv("STANDIN_GPU", "two", 1);
  const Device other = metal::adopt_device([MTLCopyAllDevices() objectAtIndex:0]);
  Tensor far_x(kShape, DType::float32, other), far_y(kShape, DType::float32, other);
  CHECK(refuses("belongs to", [&] { metal::wrap(buffer, 0, kShape, {}, other); }));
  CHECK(refuses("not on", [&] { metal::encode(app.encoder, layer, far_x, far_y); }));
  CHECK(standin_count("dispatches") == 0);
  app.finish();
}

// The library's own queue works on an application's buffer, and reads it back with a blit.
void private_buffer() {
  const App app;
  app.finish();
  id<MTLBuffer> buffer = [app.gpu newBufferWithLength:26 options:MTLResourceStorageModePrivate];
  const std::uint16_t one = 0x3c00, two = 0x4000, ones[] = {one, one, one};
  Tensor y = metal::wrap(buffer, 16, {1, 3}, DType::float16, app.device);
  scale_by(2).run(to_device({ones, {1, 3}, DType::float16}, {}, app.device), y);
  std::uint16_t result[4] = {};
  y.copy_to(result);
  CHECK(result[0] == two && result[1] == two && result[2] == two && result[3] == 0);
  CHECK(refuses("need 28", [&] { metal::wrap(buffer, 16, {1, 5}, DType::float16, app.device); }));
}

void drop_with_work_queued() {
  id<MTLBuffer> buffer = nil;
  {
    const App app;
    app.finish();
    buffer = app.counting_buffer(2 * kBytes);
    Tensor y = app.wrap(buffer, kBytes);
    scale_by(2).run(app.wrap(buffer), y);
  }
  CHECK(App::values(buffer)[kCount + 7] == 14);
}

void inherited_device() {
  id<MTLDevice> gpu = MTLCreateSystemDefaultDevice();
  if (fork() == 0) {
    try {
      metal::adopt_device(gpu);
    } catch (const DeviceError& error) {
      _exit(std::strstr(error.what(), "after fork") ? 0 : 1);
    }
    _exit(1);
  }
  int status = 1;
  CHECK(wait(&status) > 0 && status == 0);
}

// More than 2^31 elements, in images of an odd size. Only the end of each launch really runs.
void huge_batch() {
  setenv("STANDIN_MAX_BUFFER", "5000000000", 1);
  const App app;
  app.finish();
  const std::int64_t image = 5 * 7 * 3, batch = (std::int64_t{1} << 31) / image + 50;
  const std::uint16_t one = 0x3c00, nine = 0x4880;
  const std::vector<float> ones(3 * 3, 1.0f);
  Options options;
  options.padding = 1;
  options.padding_mode = PaddingMode::edge;
  const Depthwise depthwise({ones.data(), {3, 3}}, {}, options);
  const Shape shape = {batch, 5, 7, 3};
  depthwise.plan(shape, DType::float16, app.device);

  setenv("STANDIN_LAST_GROUPS", "8", 1);
  id<MTLBuffer> input = [app.gpu newBufferWithLength:batch * image * 2 options:0];
  id<MTLBuffer> output = [app.gpu newBufferWithLength:batch * image * 2 options:0];
  const auto last_image = [&](id<MTLBuffer> buffer) {
    return static_cast<std::uint16_t*>(buffer.contents) + (batch - 1) * image;
  };
  std::fill_n(last_image(input), image, one);
  Tensor y = metal::wrap(output, 0, shape, DType::float16, app.device);
  depthwise.run(metal::wrap(input, 0, shape, DType::float16, app.device), y);
  app.device.synchronize();
  CHECK(std::count(last_image(output), last_image(output) + image, nine) == image);
}

const std::map<std::string, void (*)()> kTests = {
    {"serial encoder", [] { encode_chain(MTLDispatchTypeSerial); }},
    {"concurrent encoder", [] { encode_chain(MTLDispatchTypeConcurrent); }},
    {"slices and residual", encode_slices_and_residual},
    {"refusals", refusals},
    {"model", [] { encode_model(MTLDispatchTypeSerial, false); }},
    {"model with scratch", [] { encode_model(MTLDispatchTypeConcurrent, true); }},
    {"model refusals", model_refusals},
    {"private buffer", private_buffer},
    {"drop with work queued", drop_with_work_queued},
    {"inherited device", inherited_device},
    {"huge batch", huge_batch},
};

}  // namespace

int main(int, char** arguments) {
  @autoreleasepool {
    kTests.at(arguments[1])();
  }
  CHECK(standin_count("live_objects") == 0 && standin_count("open_pools") == 0);
}
