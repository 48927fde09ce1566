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
  const Phases phases(window);
  axis.tap_step = phases.tap_step;
  axis.input_step = phases.input_step;
  return axis;
}

}  // namespace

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
  p.smooth = uint(filter.smooth);
  p.has_residual = conv.has_residual;
  p.has_extras = conv.has_residual || filter.has_slopes || filter.high < __builtin_inff();
  return p;
}

bool has_headroom(const Convolution& conv) {
  const bool transposed = conv.filter.transposed;
  const auto fits = [&](const Window& window, double outputs, double pad) {
    const double reach = outputs * (transposed ? 1 : window.stride) + pad + window.span();
    return reach + 128.0 * window.stride * window.dilation < double(kElementLimit);
  };
  return fits(conv.filter.rows, conv.out_height, conv.pad_top) &&
         fits(conv.filter.columns, conv.out_width, conv.pad_left);
}

PositionRange transposed_positions(const Axis& axis) {
  const int first = axis.pad / axis.stride;
  return {first, (axis.pad + axis.outputs - 1) / axis.stride - first + 1};
}

}  // namespace mtlconv::gpu
