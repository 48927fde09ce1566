// The parts of the shaders' parameters that all the convolution families fill alike.
#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {
namespace {

Axis axis_params(const Window& window, int inputs, int outputs, int pad, PaddingMode mode) {
  Axis axis = {inputs,
               outputs,
               window.size,
               window.stride,
               window.dilation,
               pad,
               divisor(outputs),
               -INT32_MAX,
               INT32_MAX,
               divisor(std::max(inputs - (mode == PaddingMode::reflect), 1)),
               mode == PaddingMode::wrap,
               mode != PaddingMode::reflect};
  if (mode == PaddingMode::edge) axis.lowest = 0, axis.highest = inputs - 1;
  return axis;
}

}  // namespace

Conv conv_params(const Convolution& conv, Packing packing) {
  const Filter& filter = conv.filter;
  const PackedShape weights = packed_shape(packing, filter);
  Conv p = {};
  p.batch = uint(conv.batch * conv.out_depth);
  p.x_pitch = uint(conv.x_pitch());
  p.y_pitch = uint(conv.y_pitch());
  p.group_inputs = filter.group_inputs();
  p.group_outputs = divisor(filter.group_outputs());
  p.weights_pitch = uint(weights.pitch);
  p.weights_size = uint(weights.rows * weights.pitch);
  p.folds = filter.padding_mode != PaddingMode::zeros;
  p.aligned_inputs = inputs_come_in(conv, 4);
  p.rows =
      axis_params(filter.rows, conv.in_height, conv.out_height, conv.pad_top, filter.padding_mode);
  p.columns = axis_params(filter.columns, conv.in_width, conv.out_width, conv.pad_left,
                          filter.padding_mode);
  p.planes = axis_params(filter.planes, conv.in_depth, conv.out_depth, conv.pad_front,
                         filter.padding_mode);
  return p;
}

EpilogueParams epilogue_params(const Convolution& conv) {
  const Filter& filter = conv.filter;
  return {conv.has_residual || filter.has_slopes || filter.high < __builtin_inff() ||
              filter.smooth != Smooth::none,
          conv.has_residual,
          filter.has_slopes ? uint(channel_pitch(filter.out_channels)) : 0,
          filter.group_outputs() % 4 == 0 && conv.y_alignment() % 4 == 0,
          filter.low,
          filter.high,
          uint(filter.smooth),
          conv.places ? uint(channel_pitch(filter.out_channels)) * (1 + filter.has_slopes) : 0};
}

bool has_headroom(const Convolution& conv) {
  const bool transposed = conv.filter.transposed;
  const auto fits = [&](const Window& window, double outputs, double pad) {
    const double reach = outputs * (transposed ? 1 : window.stride) + pad + window.span();
    return reach + 128.0 * window.stride * window.dilation < double(kElementLimit);
  };
  return fits(conv.filter.planes, conv.out_depth, conv.pad_front) &&
         fits(conv.filter.rows, conv.out_height, conv.pad_top) &&
         fits(conv.filter.columns, conv.out_width, conv.pad_left);
}

PositionRange transposed_positions(const Axis& axis) {
  const int first = axis.pad / axis.stride;
  return {first, (axis.pad + axis.outputs - 1) / axis.stride - first + 1};
}

}  // namespace mtlconv::gpu
