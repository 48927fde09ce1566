// The ops on NHWC images: pools, resizing, and blocks between space and depth.
#include "api/ops/site.h"
#include "ops/pooling.h"
#include "ops/resize.h"

namespace mtlconv::ops {

using namespace detail;

namespace {

Images images_of(const char* name, const Tensor& x) {
  return as_images(name, "x", x.shape(), Layout::nhwc);
}

Shape shape_like(const Tensor& x, const Images& images) {
  return detail::shape_of(images, x.shape().size(), Layout::nhwc);
}

void check_pair(const char* name, const char* argument, Pair pair, std::int64_t least,
                std::int64_t most) {
  if (std::min(pair.rows, pair.columns) >= least && std::max(pair.rows, pair.columns) <= most)
    return;
  refuse(name, argument, '=', Shape{pair.rows, pair.columns}, " must be from ", least, " to ",
         most);
}

Tensor pool(const char* name, Pooling::Kind kind, const Tensor& x, Pair size,
            const PoolOptions& options) {
  constexpr std::int64_t kMost = kElementLimit / 8;  // So that a side's sums fit an int.
  const Images images = images_of(name, x);
  const Pair stride = options.stride.value_or(size);
  const Padding& padding = options.padding;
  if (padding.is_causal || padding.values % 3 == 0)
    refuse(name, "padding must be for rows and columns");
  check_pair(name, "size", size, 1, kMost), check_pair(name, "stride", stride, 1, kMost);
  check_pair(name, "dilation", options.dilation, 1, kMost / std::max(size.rows, size.columns));
  check_pair(name, "padding", {padding.top, padding.bottom}, 0, kMost);
  check_pair(name, "padding", {padding.left, padding.right}, 0, kMost);

  const auto side = [&](std::int64_t Pair::* axis, std::int64_t inputs, std::int64_t before,
                        std::int64_t after) {
    const Window window = {int(size.*axis), int(stride.*axis),
                           int(size.*axis > 1 ? options.dilation.*axis : 1)};
    const std::int64_t step = window.stride;
    if (padding.is_same) std::tie(before, after) = window.same_padding(inputs);
    const std::int64_t slack = before + inputs + after - window.span();
    std::int64_t outputs = (slack + step) / step;
    outputs +=
        options.ceil_mode && slack > -step && slack % step != 0 && outputs * step < before + inputs;
    if (outputs < 1) {
      refuse(name, "there is no output pixel: x of shape ", x.shape(),
             " is smaller than a window of ", Shape{size.rows, size.columns});
    }
    return Pooling::Side{window, int(inputs), int(std::min(outputs, kElementLimit - 1)),
                         int(before), int(after)};
  };
  Pooling op;
  op.kind = kind, op.dtype = x.dtype(), op.batch = images.batch, op.channels = images.channels;
  op.rows = side(&Pair::rows, images.height, padding.top, padding.bottom);
  op.columns = side(&Pair::columns, images.width, padding.left, padding.right);
  const Shape shape =
      shape_like(x, {images.batch, op.rows.outputs, op.columns.outputs, images.channels});

  // One window over everything is a reduction, which many threads can share.
  const auto is_whole = [](const Pooling::Side& s) {
    return s.outputs == 1 && s.before == 0 && s.window.size == s.inputs && s.window.dilation == 1;
  };
  if (!is_whole(op.rows) || !is_whole(op.columns)) return Site(name, {x}).apply(op, {x}, shape);
  return reshape(
      (kind == Pooling::Kind::max ? max : mean)(reshape(x, op.inputs()[0].shape), {1, 2}, true),
      shape);
}

// In float32 and in onnxruntime's order, so that a tie between two pixels is broken as there.
std::vector<float> coordinates_of(std::int64_t inputs, std::int64_t outputs, float scale,
                                  const ResizeOptions& options) {
  using Rule = ResizeOptions::Coordinates;
  using Rounding = ResizeOptions::Rounding;
  constexpr float kTie = 1e-6f;  // This near to halfway counts as halfway.
  const float from = float(inputs), to = float(outputs);
  if (!(scale >= 0 && scale < INFINITY))
    refuse("resize", "a scale of ", scale, " must be positive and finite");
  if (scale == 0) scale = to / from;
  std::vector<float> places(outputs);
  for (std::int64_t i = 0; i < outputs; ++i) {
    const Rule rule = options.coordinates;
    float& at = places[i] = (float(i) + 0.5f) / scale;
    if (rule != Rule::tf_half_pixel_for_nn) at -= 0.5f;
    if (rule == Rule::half_pixel_symmetric)
      at = float(from / 2 * (1 - to / (scale * from)) + (double(i) + 0.5) / scale - 0.5);
    if (rule == Rule::asymmetric) at = float(i) / scale;
    if (rule == Rule::align_corners) at = outputs > 1 ? float(i) * (from - 1) / (to - 1) : 0;
    if (rule == Rule::pytorch_half_pixel && outputs == 1) at = 0;
    if (options.mode == Interpolation::linear) continue;
    const float below = std::floor(at), part = at - below;
    at = below + (options.rounding == Rounding::round_prefer_floor ? part - 0.5f > kTie
                  : options.rounding == Rounding::round_prefer_ceil
                      ? part - 0.5f >= -kTie
                      : options.rounding == Rounding::ceil && part > 0);
  }
  return places;
}

Tensor sampled(const char* name, const Tensor& x, Constants places, Interpolation mode) {
  const Images images = images_of(name, x);
  Resize op;
  op.dtype = x.dtype(), op.linear = mode == Interpolation::linear;
  op.batch = images.batch, op.channels = images.channels;
  op.in_height = images.height, op.out_height = places[0].size();
  op.in_width = images.width, op.out_width = places[1].size();
  for (const int side : {0, 1}) {
    for (float& at : places[side]) {
      if (std::isnan(at)) refuse(name, "a coordinate is NaN");
      at = std::clamp<float>(op.linear ? at : std::floor(at), 0,
                             (side ? op.in_width : op.in_height) - 1);
    }
  }
  return Site(name, {x}).apply(op, {x},
                               shape_like(x, {op.batch, op.out_height, op.out_width, op.channels}),
                               std::make_shared<Constants>(std::move(places)));
}

}  // namespace

Tensor max_pool(const Tensor& x, Pair size, const PoolOptions& options) {
  return pool("max_pool", Pooling::Kind::max, x, size, options);
}

Tensor avg_pool(const Tensor& x, Pair size, const PoolOptions& options) {
  using Kind = Pooling::Kind;
  return pool("avg_pool", options.count_padding ? Kind::padded_average : Kind::average, x, size,
              options);
}

Tensor resize(const Tensor& x, Pair size, const ResizeOptions& options) {
  const Images images = images_of("resize", x);
  check_pair("resize", "size", size, 1, Resize::kLongestSide);
  return sampled("resize", x,
                 {coordinates_of(images.height, size.rows, options.row_scale, options),
                  coordinates_of(images.width, size.columns, options.column_scale, options)},
                 options.mode);
}

Tensor sample(const Tensor& x, std::vector<float> rows, std::vector<float> columns,
              Interpolation mode) {
  return sampled("sample", x, {std::move(rows), std::move(columns)}, mode);
}

Tensor depth_to_space(const Tensor& x, std::int64_t block, BlockOrder mode) {
  const auto [batch, height, width, channels, planes] = images_of("depth_to_space", x);
  if (block < 1 || block > channels || channels % (block * block) != 0) {
    refuse("depth_to_space", "the square of block=", block,
           " must divide the channels of x of shape ", x.shape());
  }
  const std::int64_t depth = channels / block / block;
  const Tensor blocks = mode == BlockOrder::dcr
                            ? permute_dims(reshape(x, {batch, height, width, block, block, depth}),
                                           {0, 1, 3, 2, 4, 5})
                            : permute_dims(reshape(x, {batch, height, width, depth, block, block}),
                                           {0, 1, 4, 2, 5, 3});
  return reshape(blocks, shape_like(x, {batch, height * block, width * block, depth}));
}

Tensor space_to_depth(const Tensor& x, std::int64_t block, BlockOrder mode) {
  const auto [batch, height, width, channels, planes] = images_of("space_to_depth", x);
  if (block < 1 || height % block != 0 || width % block != 0) {
    refuse("space_to_depth", "block=", block,
           " must divide the height and the width of x of shape ", x.shape());
  }
  const Tensor blocks =
      permute_dims(reshape(x, {batch, height / block, block, width / block, block, channels}),
                   mode == BlockOrder::dcr ? Shape{0, 1, 3, 2, 4, 5} : Shape{0, 1, 3, 5, 2, 4});
  return reshape(blocks,
                 shape_like(x, {batch, height / block, width / block, channels * block * block}));
}

}  // namespace mtlconv::ops
