// What goes between convolutions. Each function queues its work and returns without waiting, or, on
// the tensors of Model::trace, adds it to the model. Names and meanings are those of Python's array
// API. Operands broadcast as in numpy, with up to 6 axes, and an axis may count from the end.
#pragma once

#include <mtlconv/attributes.h>
#include <mtlconv/tensor.h>

#include <variant>

namespace mtlconv::ops {

/// A tensor, an array in host memory, or a number. The last two take the tensors' type and device,
/// and tensors of both types give float32. Without any tensor the device is Device().
struct Value {
  Value(const Tensor& tensor) : held(tensor) {}
  Value(const ArrayView& array) : held(array) {}
  Value(double number) : held(static_cast<float>(number)) {}
  std::variant<Tensor, ArrayView, float> held;
};

MTLCONV_API Tensor add(const Value& a, const Value& b);
MTLCONV_API Tensor subtract(const Value& a, const Value& b);
MTLCONV_API Tensor multiply(const Value& a, const Value& b);
MTLCONV_API Tensor divide(const Value& a, const Value& b);
MTLCONV_API Tensor pow(const Value& a, const Value& b);
/// These three pass NaN on.
MTLCONV_API Tensor maximum(const Value& a, const Value& b);
MTLCONV_API Tensor minimum(const Value& a, const Value& b);
MTLCONV_API Tensor clip(const Value& x, const Value& low, const Value& high);
/// These three give 1 or 0, and `where` takes anything but 0 for true.
MTLCONV_API Tensor equal(const Value& a, const Value& b);
MTLCONV_API Tensor less(const Value& a, const Value& b);
MTLCONV_API Tensor greater(const Value& a, const Value& b);
MTLCONV_API Tensor where(const Value& condition, const Value& a, const Value& b);

MTLCONV_API Tensor negative(const Tensor& x);
MTLCONV_API Tensor abs(const Tensor& x);
MTLCONV_API Tensor trunc(const Tensor& x);
MTLCONV_API Tensor sqrt(const Tensor& x);
MTLCONV_API Tensor exp(const Tensor& x);
MTLCONV_API Tensor log(const Tensor& x);
MTLCONV_API Tensor tanh(const Tensor& x);
MTLCONV_API Tensor sigmoid(const Tensor& x);
MTLCONV_API Tensor erf(const Tensor& x);
MTLCONV_API Tensor softplus(const Tensor& x);
/// Where x is negative, x * slope and (exp(x) - 1) * alpha.
MTLCONV_API Tensor leaky_relu(const Value& x, const Value& slope);
MTLCONV_API Tensor elu(const Value& x, const Value& alpha);
/// As a layer's, with the last axis as the channels.
MTLCONV_API Tensor activation(const Tensor& x, const Activation& kind);

/// One axis, several, or by default all.
struct Axes {
  Axes() = default;
  Axes(std::int64_t axis) : list(Shape{axis}) {}
  Axes(std::initializer_list<std::int64_t> axes) : list(axes) {}
  Axes(std::vector<std::int64_t> axes) : list(std::move(axes)) {}
  std::optional<std::vector<std::int64_t>> list;
};

/// Sums are float32 whatever the type. `vector_norm` is the root of the sum of squares.
MTLCONV_API Tensor sum(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
MTLCONV_API Tensor mean(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
MTLCONV_API Tensor max(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
MTLCONV_API Tensor min(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
MTLCONV_API Tensor vector_norm(const Tensor& x, const Axes& axes = {}, bool keepdims = false);

MTLCONV_API Tensor softmax(const Tensor& x, std::int64_t axis = -1);
MTLCONV_API Tensor log_softmax(const Tensor& x, std::int64_t axis = -1);
/// The last axis is the channels, and a scale or a shift has one value for each.
MTLCONV_API Tensor layer_norm(const Tensor& x, const std::optional<Value>& scale = {},
                              const std::optional<Value>& shift = {}, float eps = 1e-5f);
/// The first axis is the batch. With a group for each channel, it is an instance norm.
MTLCONV_API Tensor group_norm(const Tensor& x, std::int64_t groups,
                              const std::optional<Value>& scale = {},
                              const std::optional<Value>& shift = {}, float eps = 1e-5f);

/// A matrix `b` in host memory becomes a convolution's weights, which a model packs once.
MTLCONV_API Tensor matmul(const Value& a, const Value& b);

/// These three share the tensor's memory. One size of a reshape may be -1.
MTLCONV_API Tensor reshape(const Tensor& x, Shape shape);
MTLCONV_API Tensor squeeze(const Tensor& x, const Axes& axes = {});
MTLCONV_API Tensor expand_dims(const Tensor& x, const Axes& axes = 0);

/// The rest copy.
MTLCONV_API Tensor astype(const Tensor& x, DType dtype);
MTLCONV_API Tensor permute_dims(const Tensor& x, const std::vector<std::int64_t>& axes);
MTLCONV_API Tensor broadcast_to(const Tensor& x, const Shape& shape);
MTLCONV_API Tensor tile(const Tensor& x, const Shape& repetitions);
MTLCONV_API Tensor concat(const std::vector<Value>& arrays, std::int64_t axis = 0);
MTLCONV_API Tensor take(const Tensor& x, const std::vector<std::int64_t>& indices,
                        std::int64_t axis);

/// `count` indices of an axis, which must all exist.
struct Range {
  std::int64_t start, count, step = 1;
};
/// One range for each of the first axes.
MTLCONV_API Tensor slice(const Tensor& x, const std::vector<Range>& ranges);

struct Widths {
  std::int64_t before, after;
};
/// One pair for each axis. With `zeros`, the padding holds `value`.
MTLCONV_API Tensor pad(const Tensor& x, const std::vector<Widths>& widths,
                       PaddingMode mode = PaddingMode::zeros, float value = 0);

// Images are (N, H, W, C), (H, W, C) or (H, W).

struct PoolOptions {
  std::optional<Pair> stride;  ///< By default the window's size.
  Padding padding;
  Pair dilation = 1;
  /// Keeps a last window that is only partly filled, unless it would start in the padding.
  bool ceil_mode = false;
  /// Averages only: the padding counts as zeros.
  bool count_padding = false;
};
MTLCONV_API Tensor max_pool(const Tensor& x, Pair size, const PoolOptions& options = {});
MTLCONV_API Tensor avg_pool(const Tensor& x, Pair size, const PoolOptions& options = {});

enum class Interpolation { nearest, linear };

/// With the names and meanings of ONNX's Resize.
struct ResizeOptions {
  enum class Coordinates {
    half_pixel,
    half_pixel_symmetric,
    pytorch_half_pixel,
    align_corners,
    asymmetric,
    tf_half_pixel_for_nn
  };
  enum class Rounding { round_prefer_floor, round_prefer_ceil, floor, ceil };

  Interpolation mode = Interpolation::linear;
  Coordinates coordinates = Coordinates::half_pixel;
  Rounding rounding = Rounding::round_prefer_floor;  ///< For `nearest`.
  /// Of the rows and the columns, where 0 stands for the ratio of the sizes.
  float row_scale = 0, column_scale = 0;
};
MTLCONV_API Tensor resize(const Tensor& x, Pair size, const ResizeOptions& options = {});
/// The images at these rows and columns, each clamped to the image. `nearest` rounds them down.
MTLCONV_API Tensor sample(const Tensor& x, std::vector<float> rows, std::vector<float> columns,
                          Interpolation mode = Interpolation::linear);

/// Whether the channels are (row, column, depth) or (depth, row, column).
enum class BlockOrder { dcr, crd };
MTLCONV_API Tensor depth_to_space(const Tensor& x, std::int64_t block,
                                  BlockOrder mode = BlockOrder::dcr);
MTLCONV_API Tensor space_to_depth(const Tensor& x, std::int64_t block,
                                  BlockOrder mode = BlockOrder::dcr);

}  // namespace mtlconv::ops
