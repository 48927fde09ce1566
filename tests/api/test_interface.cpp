// What only a C++ caller can do or get wrong: views, ownership, handles and null addresses.
#include <algorithm>

#include "checks.h"

namespace mtlconv::test {
namespace {

const Floats kPixels = {1, 2, 3, 4, 5, 6}, kTaps = {1, 10}, kBias = {0.5f};
const ArrayView kImage = {kPixels.data(), {2, 3}};

Options on(const Device& device) {
  Options options;
  options.device = device;
  return options;
}

void test_the_three_layers(const Device& device) {
  const ArrayView bias = {kBias.data(), {1}};
  const Floats forward = {21.5, 32.5, 54.5, 65.5};
  const Depthwise depthwise({kTaps.data(), {1, 2}}, bias, on(device));
  const Conv2d dense({kTaps.data(), {1, 1, 2, 1}}, bias, on(device));
  const ConvTranspose2d transposed({kTaps.data(), {1, 1, 2, 1}}, {}, on(device));
  require(floats_of(depthwise(kImage)) == forward, "depthwise");
  require(floats_of(dense(to_device(kImage, DType::float16, device))) == forward, "dense");
  require(floats_of(transposed(kImage)) == Floats{1, 12, 23, 30, 4, 45, 56, 60}, "transposed");
  require(floats_of(dense(depthwise(kImage).view())) == Floats{347, 710}, "a chain on the host");
  require(dense.op() == Op::conv2d && dense.weights() == kTaps && dense.bias() == kBias &&
              transposed.bias().empty() && dense.weights_shape() == Shape{1, 1, 2, 1},
          "a layer gives back what it was given");
}

void test_signals_and_volumes(const Device& device) {
  Options options = on(device);
  options.padding = {1, 0};
  const Conv1d shift({kTaps.data(), {1, 2, 1}}, {}, options);
  const Floats whole = {10, 21, 32, 43, 54, 65};
  require(floats_of(shift(ArrayView{kPixels.data(), {6}})) == whole, "padding on the left");
  options.padding = Padding::causal();
  Stream stream = Depthwise1d({kTaps.data(), {2}}, {}, options).stream();
  require(floats_of(stream(ArrayView{kPixels.data(), {4}})) == Floats{10, 21, 32, 43}, "a chunk");
  const Tensor rest = to_device({kPixels.data() + 4, {2}}, {}, device);
  require(floats_of(stream(rest)) == Floats{54, 65} && stream.flush().shape() == Shape{0},
          "the rest");

  options.padding = 0, options.stride = {2, 1, 1};
  const ConvTranspose3d deep({kTaps.data(), {1, 2, 1, 1, 1}}, {}, options);
  require(
      floats_of(deep(ArrayView{kPixels.data(), {2, 1, 2}})) == Floats{1, 2, 10, 20, 3, 4, 30, 40},
      "a volume");
}

void test_options_for_another_rank_are_refused() {
  const auto refuses = [](Op op, const Shape& weights, auto change) {
    Options options;
    change(options);
    try {
      Layer::check(op, weights, {}, options);
    } catch (const std::invalid_argument&) {
      return true;
    }
    return false;
  };
  require(refuses(Op::depthwise, {3, 3}, [](Options& o) { o.stride = {2, 1, 1}; }),
          "three strides");
  require(refuses(Op::depthwise, {3, 3}, [](Options& o) { o.padding = Padding::causal(); }),
          "causal");
  require(refuses(Op::depthwise1d, {3}, [](Options& o) { o.dilation = {1, 2}; }), "two dilations");
  require(refuses(Op::depthwise3d, {3, 3, 3}, [](Options& o) { o.padding = {1, 1}; }),
          "two paddings");
  require(refuses(Op::depthwise1d, {3}, [](Options& o) { o.padding = {0, 0, 2, 2}; }),
          "four sides");
  // A program from before there were volumes may treat an option as the Pair that it was.
  Options options;
  Pair& pair = options.stride = Pair(2, 3);
  const auto [rows, columns] = options.stride;
  require(rows == 2 && columns == 3 && pair.columns == 3, "a stride is a Pair");
  auto& [top, bottom, left, right, is_same] = options.padding = {1, 2, 3, 4};
  left += top + bottom + right + is_same;
  require(options.padding.left == 10, "a padding unpacks as five fields");
}

void test_results_in_place(const Device& device) {
  Options options = on(device);
  options.padding = Padding::same();
  const Depthwise layer({kTaps.data(), {1, 2}}, {}, options);
  const Floats expected = {22, 34, 6, 58, 70, 12};

  Floats pixels = kPixels;
  const ArrayView view = {pixels.data(), {2, 3}};
  layer.run(view, {pixels.data(), {2, 3}}, &view);
  require(pixels == expected, "an array as input, residual and result");

  Tensor tensor = to_device(kImage, {}, device);
  const Tensor alias = tensor;
  layer.run(tensor, tensor, &tensor);
  require(floats_of(alias) == expected, "a tensor as input, residual and result");
}

void test_a_survey_keeps_nothing(const Device& device) {
  const float tap = 2;
  Options options;
  options.device = device;
  const Depthwise layer({&tap, {1, 1}}, {}, options);
  const std::vector<Plan> plans = layer.survey(kImage.shape, 0.01);
  const Plan planned = layer.plan(kImage.shape);
  require(plans.size() > 1 && plans[0].kernel == planned.kernel && !planned.tuned, "a survey");
  require_error("seconds=", [&] { layer.survey(kImage.shape, NAN); });
}

void test_copies_of_a_layer_share_tuning(const Device& device) {
  std::optional<Layer> original = Depthwise({Floats(kTaps).data(), {1, 2}}, {}, on(device));
  const Layer copy = *original;
  const Plan plan = original->tune(kImage.shape);
  original.reset();
  require(copy.plan(kImage.shape).tuned && copy.plan(kImage.shape).kernel == plan.kernel, "tuning");
  require(floats_of(copy(kImage)) == Floats{21, 32, 54, 65}, "the copy outlives the original");
}

void test_strict_precision() {
  const Floats taps(16 * 3 * 3 * 16, 1);
  Options options = on(Device("cpu"));
  const auto offers_winograd = [&] {
    const auto names = Conv2d({taps.data(), {16, 3, 3, 16}}, {}, options).kernels({8, 8, 16});
    return std::any_of(names.begin(), names.end(),
                       [](const std::string& name) { return name.find("winograd") == 0; });
  };
  require(offers_winograd(), "the standard precision allows any algorithm");
  options.precision = Precision::strict;
  require(!offers_winograd(), "strict precision keeps to plain sums");
}

void test_slices(const Device& device) {
  const Tensor x = to_device({kPixels.data(), {1, 1, 1, 6}}, {}, device);
  const Tensor slices = to_slices(x, DType::float16);
  require(slices.shape() == Shape{2, 1, 1, 1, 4} && slices.byte_size() == 16, "the slices' shape");
  require(floats_of(slices) == Floats{1, 2, 3, 4, 5, 6, 0, 0}, "spare lanes are zero");
  Tensor back(x.shape(), DType::float32, device), narrow({1, 1, 1, 4}, DType::float32, device);
  from_slices(slices, back);
  require(floats_of(back) == kPixels, "a round trip");
  require_error("from_slices: the slices have shape", [&] { from_slices(slices, narrow); });
}

void test_adopted_memory_lives_as_long_as_its_tensors() {
  auto memory = std::make_shared<Floats>(kPixels);
  const std::weak_ptr<Floats> alive = memory;
  float* const data = memory->data();
  std::optional<Tensor> tensor =
      Tensor::adopt(data, 2 * sizeof(float), {4}, DType::float32, Device("cpu"), std::move(memory));
  data[2] = 7;
  require(floats_of(*tensor) == Floats{7, 4, 5, 6}, "adopting shares");
  const Tensor::Location location = tensor->share();
  require(static_cast<char*>(location.handle) + location.byte_offset ==
              reinterpret_cast<char*>(data + 2),
          "sharing gives the same address");
  require(!alive.expired(), "the owner was dropped early");
  tensor.reset();
  require(alive.expired(), "the owner was kept");
}

void test_errors(const Device& device) {
  const ArrayView weights = {kTaps.data(), {1, 2}};
  const Depthwise layer(weights, {}, on(device));
  Floats out(8);
  require_error("w has a null address", [] { Depthwise({nullptr, {1, 2}}); });
  require_error("x has a null address", [&] { layer(ArrayView{nullptr, {2, 3}}); });
  require_error("out has a null address", [&] { layer.run(kImage, {nullptr, {2, 2}}); });
  require_error("out has shape (2, 3)", [&] { layer.run(kImage, {out.data(), {2, 3}}); });
  require_error("float16", [&] { layer.run(kImage, {out.data(), {2, 2}, DType::float16}); });
  require_error("residual has shape", [&] { layer(kImage, &kImage); });
  require_error("negative", [&] { layer.output_shape({-1, 2, 3, 1}); });
  require_error("negative", [&] { Tensor({2, -2}, DType::float32, device); });
  require_error("null", [&] { to_device(kImage, {}, device).copy_to(nullptr); });
  require_error("null", [&] { Tensor::adopt(nullptr, 0, {1}, DType::float32, device, {}); });
  require_error("aligned",
                [&] { Tensor::adopt(out.data(), 2, {1}, DType::float32, Device("cpu"), {}); });
  require_error("aligned",
                [&] { layer(ArrayView{reinterpret_cast<char*>(out.data()) + 1, {2, 3}}); });
  require_error("'tpu'", [] { Device("tpu"); });
  require_error<DeviceError>("metal:99", [] { Device("metal:99"); });
  require_error<std::bad_alloc>("out of memory",
                                [&] { Tensor({Index{1} << 50}, DType::float32, device); });

  Options grouped, cropped;
  grouped.groups = 2;
  cropped.padding_mode = PaddingMode::edge;
  require_error("groups=2", [&] { Depthwise(weights, {}, grouped); });
  require_error("padding_mode",
                [&] { ConvTranspose2d({kTaps.data(), {1, 1, 2, 1}}, {}, cropped); });
  require(floats_of(layer(kImage)) == Floats{21, 32, 54, 65}, "the layer is still usable");
}

}  // namespace
}  // namespace mtlconv::test

int main() {
  using namespace mtlconv::test;
  test_strict_precision();
  test_options_for_another_rank_are_refused();
  for (const mtlconv::Device& device : test_devices()) {
    test_the_three_layers(device);
    test_signals_and_volumes(device);
    test_results_in_place(device);
    test_a_survey_keeps_nothing(device);
    test_copies_of_a_layer_share_tuning(device);
    test_slices(device);
    test_errors(device);
  }
  test_adopted_memory_lives_as_long_as_its_tensors();
}
