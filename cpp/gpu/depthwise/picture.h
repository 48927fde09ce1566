// The layers whose rows shaders/depthwise/runs.h can take as runs of values.
#pragma once

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

// For a depthwise convolution of stride 1. Every row must be whole tiles of `vectors` outputs.
inline bool is_picture(const Convolution& conv, int channels, int multiplier, int vectors) {
  const Filter& filter = conv.filter;
  return filter.in_channels == channels && filter.group_outputs() == multiplier &&
         filter.padding_mode == PaddingMode::zeros && conv.pad_left == filter.columns.size / 2 &&
         conv.out_width == conv.in_width &&
         conv.in_width * filter.out_channels % (4 * vectors) == 0 && conv.is_dense();
}

// Makes a picture's columns vectors of 4 values, `side` of which a window reaches to each side.
inline void lay_out_runs(Conv& p, EpilogueParams& epilogue, const Convolution& conv, int side) {
  p.x_pitch = p.y_pitch = 4;
  p.columns.inputs = conv.in_width * conv.filter.in_channels / 4;
  p.columns.outputs = p.columns.inputs * conv.filter.group_outputs();
  p.columns.pad = side;
  if (conv.filter.has_slopes) epilogue.first_slope = picture_channels(conv.filter.out_channels);
}

}  // namespace mtlconv::gpu
