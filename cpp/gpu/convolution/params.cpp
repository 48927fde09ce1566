#include "gpu/convolution/params.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace mtlconv::gpu {
namespace {

Axis common_axis(const Window& window, int inputs, int outputs, int pad, const Filter& filter) {
  Axis axis = {};
  axis.inputs = inputs;
  axis.outputs = outputs;
  axis.taps = window.size;
  axis.stride = window.stride;
  axis.dilation = window.dilation;
  axis.pad = pad;
  const bool edge = filter.padding_mode == PaddingMode::edge;
  axis.highest = edge ? inputs - 1 : std::numeric_limits<int>::max();
  axis.lowest = edge ? 0 : -axis.highest;
  axis.period = divisor(std::max(inputs - (filter.padding_mode == PaddingMode::reflect), 1));
  axis.tiles = divisor(outputs);
  axis.step = divisor(filter.transposed ? window.stride : window.dilation);
  axis.phase_count = divisor(1);
  const int shared = std::gcd(window.stride, window.dilation);
  axis.tap_step = window.stride / shared;
  axis.input_step = window.dilation / shared;
  return axis;
}

}  // namespace

// Granlund and Montgomery, "Division by invariant integers using multiplication", figure 4.1.
Divisor divisor(int64_t value) {
  const uint shift = value > 1 ? 64 - __builtin_clzll(value - 1) : 0;
  const std::uint64_t excess = (std::uint64_t{1} << shift) - value;
  return {uint(value), excess ? uint((excess << 32) / value + 1) : 1, shift};
}

ConvParams common_params(const Convolution& conv) {
  const Filter& filter = conv.filter;
  ConvParams p = {};
  p.batch = uint(conv.batch);
  p.in_channels = filter.in_channels;
  p.out_channels = filter.out_channels;
  p.group_inputs = filter.group_inputs();
  p.group_outputs = divisor(filter.group_outputs());
  p.blocks = p.group_blocks = p.splits = divisor(1);
  p.rows = common_axis(filter.rows, conv.in_height, conv.out_height, conv.pad_top, filter);
  p.columns = common_axis(filter.columns, conv.in_width, conv.out_width, conv.pad_left, filter);

  p.folds = filter.padding_mode != PaddingMode::zeros;

  p.folds_around = filter.padding_mode == PaddingMode::wrap;
  p.fold_gap = filter.padding_mode != PaddingMode::reflect;

  p.positions = uint(conv.batch * conv.out_height * conv.out_width);
  p.total_outputs = uint(conv.batch * conv.image_outputs());
  p.tap_rows = divisor(filter.group_inputs());
  p.aligned_inputs = filter.group_inputs() % 4 == 0;
  p.aligned_outputs = filter.group_outputs() % 4 == 0;

  p.slopes = filter.has_slopes ? uint(channel_pitch(filter.out_channels)) : 0;
  p.low = filter.low;
  p.high = filter.high;
  constexpr uint kSmooth[] = {0,           SMOOTH_SIGMOID,   SMOOTH_TANH,
                              SMOOTH_SILU, SMOOTH_HARDSWISH, SMOOTH_GELU};
  p.smooth = kSmooth[int(filter.smooth)];
  return p;
}

void set_residual(ConvParams& params, bool present) {
  params.has_residual = present;
  params.has_extras = present || params.slopes != 0 || params.high < __builtin_inff();
}

bool has_headroom(const Convolution& conv) {
  const bool transposed = conv.filter.transposed;
  const auto fits = [&](const Window& window, double outputs, double pad) {
    const double reach = outputs * (transposed ? 1 : window.stride) + pad + window.span();
    return reach + 128.0 * window.stride * window.dilation < double(detail::kElementLimit);
  };
  return fits(conv.filter.rows, conv.out_height, conv.pad_top) &&
         fits(conv.filter.columns, conv.out_width, conv.pad_left);
}

PositionRange transposed_positions(const Axis& axis) {
  const int first = axis.pad / axis.stride;
  return {first, (axis.pad + axis.outputs - 1) / axis.stride - first + 1};
}

}  // namespace mtlconv::gpu
