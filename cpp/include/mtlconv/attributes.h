// The plain values that options are made of.
#pragma once

#include <mtlconv/types.h>

#include <optional>
#include <string>
#include <tuple>

namespace mtlconv {

enum class Op {
  depthwise,
  conv2d,
  conv_transpose2d,
  depthwise1d,
  conv1d,
  conv_transpose1d,
  depthwise3d,
  conv3d,
  conv_transpose3d,
};

namespace detail {
inline constexpr const char* kOpNames[] = {"depthwise",   "conv2d", "conv_transpose2d",
                                           "depthwise1d", "conv1d", "conv_transpose1d",
                                           "depthwise3d", "conv3d", "conv_transpose3d"};
}

constexpr const char* name_of(Op op) { return detail::kOpNames[int(op)]; }
/// Its spatial axes: 1, 2 or 3.
constexpr int rank_of(Op op) { return op >= Op::depthwise3d ? 3 : op >= Op::depthwise1d ? 1 : 2; }
constexpr bool is_depthwise(Op op) { return int(op) % 3 == int(Op::depthwise); }
constexpr bool is_transposed(Op op) { return int(op) % 3 == int(Op::conv_transpose2d); }

/// One value for both axes, or {rows, columns}.
struct Pair {
  Pair(std::int64_t both) : rows(both), columns(both) {}
  Pair(std::int64_t rows_value, std::int64_t columns_value)
      : rows(rows_value), columns(columns_value) {}
  std::int64_t rows, columns;
};

/// One value for all of a layer's axes, {rows, columns} in 2-D, or {planes, rows, columns} in 3-D.
struct Sizes : Pair {
  Sizes(std::int64_t all) : Pair(all), planes(all), axes(0) {}
  Sizes(const Pair& pair) : Pair(pair) {}
  Sizes(std::int64_t rows_value, std::int64_t columns_value) : Pair(rows_value, columns_value) {}
  Sizes(std::int64_t planes_value, std::int64_t rows_value, std::int64_t columns_value)
      : Pair(rows_value, columns_value), planes(planes_value), axes(3) {}

  // It unpacks as a Pair does.
  template <std::size_t kIndex>
  std::int64_t& get() {
    return kIndex == 0 ? rows : columns;
  }
  template <std::size_t kIndex>
  const std::int64_t& get() const {
    return kIndex == 0 ? rows : columns;
  }

  std::int64_t planes = 0;
  int axes = 2;  ///< That were given, or 0 for any.
};

/// Pixels added around the input, or, for a transposed op, cropped from the output.
struct Padding {
  Padding(std::int64_t all = 0) : Padding(all, all, all) { values = 1; }
  /// In 1-D these are (left, right).
  Padding(std::int64_t rows, std::int64_t columns) : Padding(rows, rows, columns, columns) {
    values = 2;
  }
  Padding(std::int64_t above, std::int64_t below, std::int64_t before, std::int64_t after)
      : top(above), bottom(below), left(before), right(after) {}
  Padding(std::int64_t planes, std::int64_t rows, std::int64_t columns)
      : Padding(planes, planes, rows, rows, columns, columns) {
    values = 3;
  }
  Padding(std::int64_t ahead, std::int64_t behind, std::int64_t above, std::int64_t below,
          std::int64_t before, std::int64_t after)
      : top(above),
        bottom(below),
        left(before),
        right(after),
        front(ahead),
        back(behind),
        values(6) {}
  /// As in TensorFlow, at every stride: the odd pixel goes at the end.
  static Padding same() {
    Padding padding;
    padding.is_same = true;
    return padding;
  }
  /// 1-D only: dilation * (K - 1) at the start.
  static Padding causal() {
    Padding padding;
    padding.is_causal = true;
    return padding;
  }
  // It unpacks as the 2-D sides and is_same.
  template <std::size_t kIndex>
  auto& get() {
    return std::get<kIndex>(std::tie(top, bottom, left, right, is_same));
  }
  template <std::size_t kIndex>
  auto& get() const {
    return std::get<kIndex>(std::tie(top, bottom, left, right, is_same));
  }

  std::int64_t top, bottom, left, right;
  bool is_same = false, is_causal = false;
  std::int64_t front = 0, back = 0;
  int values = 4;  ///< That were given.
};

/// What the padding holds, as in numpy.pad.
enum class PaddingMode { zeros, edge, reflect, symmetric, wrap };

/// Where the channel axis is in the input, the residual and the result.
enum class Layout { nhwc, nchw, nlc = nhwc, ncl = nchw, ndhwc = nhwc, ncdhw = nchw };

/// The order of the weights' axes, with O outputs, I inputs, g groups and multiplier M:
///
///             conv2d          depthwise          conv_transpose2d
///     litert  O, KH, KW, I/g  [1,] KH, KW, C*M   O, KH, KW, I/g
///     torch   O, I/g, KH, KW  C*M, 1, KH, KW     I, O/g, KH, KW
///     keras   KH, KW, I/g, O  KH, KW, C, M       KH, KW, O/g, I
///     mlx     O, KH, KW, I/g  C*M, KH, KW, 1     O, KH, KW, I/g
///
/// Depthwise also takes one (KH, KW) filter for all channels. In place of KH, KW, 1-D has K and 3-D
/// has KD, KH, KW.
enum class WeightsLayout { litert, torch, keras, mlx };

/// Applied to convolution + bias + residual. NaN passes through all of them.
struct Activation {
  enum class Kind { none, clamp, leaky_relu, prelu, sigmoid, tanh, silu, hardswish, gelu };

  Activation(Kind which = Kind::none) : kind(which) {}
  static Activation clamp(float low, float high) {
    Activation activation(Kind::clamp);
    activation.low = low;
    activation.high = high;
    return activation;
  }
  static Activation relu() { return clamp(0, __builtin_inff()); }
  static Activation relu6() { return clamp(0, 6); }
  static Activation leaky_relu(float slope) {
    Activation activation(Kind::leaky_relu);
    activation.slopes = {slope};
    return activation;
  }
  /// One slope for each output channel.
  static Activation prelu(std::vector<float> slopes) {
    Activation activation(Kind::prelu);
    activation.slopes = std::move(slopes);
    return activation;
  }

  Kind kind;
  float low = -__builtin_inff(), high = __builtin_inff();
  std::vector<float> slopes;
};

/// Which arithmetic a kernel may use.
enum class Precision {
  /// float32 products and sums, by any algorithm, Winograd's included. Python's "default".
  standard,
  /// Plain sums of products. Integers that float32 holds stay exact, non-negative data and weights
  /// give no negative result, and a value affects only the outputs whose window holds it.
  strict,
  /// Also allows float16 products and sums for float16 data. The error is then at most 2.6% of the
  /// sum of the magnitudes of the products and the bias, and a partial sum may overflow.
  fast,
};

/// An input or an output of a model.
struct Port {
  std::string name;
  /// With -1 for a size that is free, and nothing if even the rank is not known.
  std::optional<Shape> shape = {};
  /// Of a quantized input, whose integers stand for (integer - zero_point) * scale; else 0.
  float scale = 0, zero_point = 0;
};

}  // namespace mtlconv

template <>
struct std::tuple_size<mtlconv::Sizes> : std::integral_constant<std::size_t, 2> {};
template <std::size_t kIndex>
struct std::tuple_element<kIndex, mtlconv::Sizes> {
  using type = std::int64_t;
};
template <>
struct std::tuple_size<mtlconv::Padding> : std::integral_constant<std::size_t, 5> {};
template <std::size_t kIndex>
struct std::tuple_element<kIndex, mtlconv::Padding> {
  using type = std::conditional_t<kIndex == 4, bool, std::int64_t>;
};
