// The shaders' parameters on the host, and the parts of them that all kernels fill alike.
#pragma once

#include "gpu/shader.h"
#include "ops/convolution.h"

namespace mtlconv::gpu {

// Shapes, padding and the epilogue. Tiles are single outputs, and there is one block and one split.
ConvParams common_params(const Convolution& conv);

// The floats that a layer's bias, and then its slopes, take up in the `channels` buffer.
constexpr int64_t channel_pitch(int64_t channels) { return round_up<int64_t>(channels, 4); }

// Whether a tile can overhang the image without its coordinates overflowing.
bool has_headroom(const Convolution& conv);

// The positions q whose uncropped outputs, q * stride and on, are not all cropped away.
struct PositionRange {
  int first, count;
};
PositionRange transposed_positions(const Axis& axis);

}  // namespace mtlconv::gpu
