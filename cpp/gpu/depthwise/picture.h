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

}  // namespace mtlconv::gpu
