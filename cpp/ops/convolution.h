// A validated convolution, in the one form that every back end sees: NHWC, with all three ops
// told apart only by `transposed` and `groups`.
#pragma once

#include <mtlconv/options.h>

namespace mtlconv::detail {

// One image or weight tensor holds fewer elements than this.
constexpr std::int64_t kElementLimit = std::int64_t{1} << 31;

// One spatial axis of a filter.
struct Window {
  int size = 1, stride = 1, dilation = 1;
  int span() const { return (size - 1) * dilation + 1; }
};

enum class Smooth { none, sigmoid, tanh, silu, hardswish, gelu };

// Everything about a convolution that does not depend on the input's size.
struct Filter {
  bool transposed = false;
  int in_channels = 1, out_channels = 1, groups = 1;
  Window rows, columns;
  PaddingMode padding_mode = PaddingMode::zeros;
  // After bias and residual, in this order: slopes on negative values, clamp, smooth activation.
  bool has_slopes = false;
  float low = -__builtin_inff(), high = __builtin_inff();
  Smooth smooth = Smooth::none;
  Precision precision = Precision::standard;

  int group_inputs() const { return in_channels / groups; }
  int group_outputs() const { return out_channels / groups; }
  int taps() const { return rows.size * columns.size; }
  // One input channel a group; the multiplier is group_outputs().
  bool depthwise() const { return groups == in_channels; }
};

// A filter's values. For float16 the taps have already been rounded to it.
struct Weights {
  std::vector<float> taps;    // out_channels, rows.size, columns.size, group_inputs()
  std::vector<float> bias;    // out_channels, zero if there is none
  std::vector<float> slopes;  // out_channels, or empty
};

// Forward, output o reads input o * stride + t * dilation - pad for each tap t.
// Transposed, input i adds to output i * stride + t * dilation - pad.
//
// Every count is at least 1. On each axis the padded input (forward) or the uncropped output
// (transposed) is below kElementLimit, as are the elements of one input and one output image.
struct Convolution {
  Filter filter;
  DType dtype = DType::float32;
  std::int64_t batch = 1;
  int in_height = 1, in_width = 1, out_height = 1, out_width = 1;
  int pad_top = 0, pad_left = 0;

  std::int64_t image_inputs() const {
    return std::int64_t{in_height} * in_width * filter.in_channels;
  }
  std::int64_t image_outputs() const {
    return std::int64_t{out_height} * out_width * filter.out_channels;
  }
  double multiplies() const {
    const double pixels =
        filter.transposed ? double(in_height) * in_width : double(out_height) * out_width;
    return double(batch) * pixels * filter.out_channels * filter.taps() * filter.group_inputs();
  }
};

// A change of layout, of type, or of both. A change of type alone, or a copy, is one pixel of
// many channels, which may exceed kElementLimit.
struct Conversion {
  enum class Order { nhwc, nchw, slices };  // slices: ceil(channels / 4), pixels, batch, 4
  std::int64_t batch = 1, pixels = 1, channels = 1;
  Order from = Order::nhwc, to = Order::nhwc;  // At least one is nhwc.
  DType from_dtype = DType::float32, to_dtype = DType::float32;
};

template <typename Integer>
constexpr Integer ceil_div(Integer value, Integer divisor) {
  return value / divisor + (value % divisor > 0);
}

template <typename Integer>
constexpr Integer round_up(Integer value, Integer multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace mtlconv::detail
