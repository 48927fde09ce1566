// The plain values that options are made of.
#pragma once

#include <mtlconv/types.h>

#include <optional>
#include <string>

namespace mtlconv {

enum class Op { depthwise, conv2d, conv_transpose2d };

constexpr const char* name_of(Op op) {
  return op == Op::depthwise ? "depthwise" : op == Op::conv2d ? "conv2d" : "conv_transpose2d";
}

/// One value for both axes, or {rows, columns}.
struct Pair {
  Pair(std::int64_t both) : rows(both), columns(both) {}
  Pair(std::int64_t rows_value, std::int64_t columns_value)
      : rows(rows_value), columns(columns_value) {}
  std::int64_t rows, columns;
};

/// Pixels added around the input, or, for the transposed op, cropped from the output.
struct Padding {
  Padding(std::int64_t all = 0) : Padding(all, all) {}
  Padding(std::int64_t rows, std::int64_t columns) : Padding(rows, rows, columns, columns) {}
  Padding(std::int64_t above, std::int64_t below, std::int64_t before, std::int64_t after)
      : top(above), bottom(below), left(before), right(after) {}
  /// As in TensorFlow, at every stride: the odd pixel goes at the end.
  static Padding same() {
    Padding padding;
    padding.is_same = true;
    return padding;
  }
  std::int64_t top, bottom, left, right;
  bool is_same = false;
};

/// What the padding holds, as in numpy.pad.
enum class PaddingMode { zeros, edge, reflect, symmetric, wrap };

/// Where the channel axis is in the input, the residual and the result.
enum class Layout { nhwc, nchw };

/// The order of the weights' axes, with O outputs, I inputs, g groups and multiplier M:
///
///             conv2d          depthwise          conv_transpose2d
///     litert  O, KH, KW, I/g  [1,] KH, KW, C*M   O, KH, KW, I/g
///     torch   O, I/g, KH, KW  C*M, 1, KH, KW     I, O/g, KH, KW
///     keras   KH, KW, I/g, O  KH, KW, C, M       KH, KW, O/g, I
///     mlx     O, KH, KW, I/g  C*M, KH, KW, 1     O, KH, KW, I/g
///
/// Depthwise also takes one (KH, KW) filter for all channels.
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
