// The parameters and variants of depthwise_ring.metal.
#pragma once

#include "convolution/params.h"

struct DepthwiseRingParams {
  uint first_group;
  Conv conv;
  EpilogueParams epilogue;
  Divisor blocks;  // Of a pixel's channels, a threadgroup for each.
  uint channels;
  int strip_rows;
};

// Vector, stored type, kernel size, stride, ROWS, COLUMNS, DOWN, ACROSS, AHEAD, LANES, and a
// picture's channels (0: any layer). A name ends in the outputs of a turn.
#define DEPTHWISE_RING_VARIANTS(X) \
  X(depthwise_ring_single_7x7_4x14, nvidia, float, float, 7, 1, 2, 7, 2, 2, 1, 32, 0) \
  X(depthwise_ring_single_5x5_8x7, nvidia, float, float, 5, 1, 2, 7, 4, 1, 1, 32, 0) \
  X(depthwise_ring_single_5x5_2x14, nvidia, float, float, 5, 1, 2, 7, 1, 2, 2, 32, 0) \
  X(depthwise_ring_single_5x5_2x16, apple, float, float, 5, 1, 2, 4, 1, 4, 1, 16, 0) \
  X(depthwise_ring_pair_7x7_2x14, nvidia, float2, half, 7, 1, 2, 7, 1, 2, 2, 16, 0) \
  X(depthwise_ring_pair_7x7_2x20, nvidia, float2, half, 7, 1, 2, 5, 1, 4, 1, 16, 0) \
  X(depthwise_ring_pair_7x7_2x28, nvidia, float2, half, 7, 1, 2, 7, 1, 4, 1, 16, 0) \
  X(depthwise_ring_pair_5x5_4x7, nvidia, float2, half, 5, 1, 2, 7, 2, 1, 1, 16, 0) \
  X(depthwise_ring_pair_5x5_2x14, nvidia, float2, half, 5, 1, 2, 7, 1, 2, 2, 16, 0) \
  X(depthwise_ring_pair_5x5_2x16, apple, float2, half, 5, 1, 1, 4, 2, 4, 1, 16, 0) \
  X(depthwise_ring_pair_5x5_s2_2x28, nvidia, float2, half, 5, 2, 2, 7, 1, 4, 1, 16, 0) \
  X(depthwise_ring_rgb_5x5, nvidia, float4, half, 5, 1, 4, 2, 1, 32, 2, 1, 3) \
  X(depthwise_ring_fast_7x7_4x14, nvidia, Half2, half, 7, 1, 2, 7, 2, 2, 1, 16, 0) \
  X(depthwise_ring_fast_7x7_4x14_tall, nvidia, Half2, half, 7, 1, 4, 7, 1, 2, 1, 16, 0) \
  X(depthwise_ring_fast_7x7_4x20, nvidia, Half2, half, 7, 1, 4, 5, 1, 4, 1, 16, 0) \
  X(depthwise_ring_fast_7x7_4x32, nvidia, Half2, half, 7, 1, 4, 4, 1, 8, 1, 16, 0) \
  X(depthwise_ring_fast_5x5_2x14, nvidia, Half2, half, 5, 1, 2, 7, 1, 2, 2, 16, 0) \
  X(depthwise_ring_fast_5x5_8x14, nvidia, Half2, half, 5, 1, 2, 7, 4, 2, 1, 16, 0) \
  X(depthwise_ring_fast_5x5_8x7, nvidia, Half2, half, 5, 1, 2, 7, 4, 1, 1, 32, 0) \
  X(depthwise_ring_fast_5x5_s2_2x14, nvidia, Half2, half, 5, 2, 2, 7, 1, 2, 2, 24, 0) \
  X(depthwise_ring_fast_5x5_s2_2x28, nvidia, Half2, half, 5, 2, 2, 7, 1, 4, 1, 16, 0) \
  X(depthwise_ring_fast_rgb_5x5, nvidia, Half4, half, 5, 1, 4, 2, 1, 32, 2, 1, 3) \
  X(depthwise_ring_fast_rgb_5x5_wide, nvidia, Half4, half, 5, 1, 8, 2, 1, 96, 1, 1, 3)

#define RING_SPAN(TAPS, STRIDE, outputs) (((outputs) - 1) * (STRIDE) + (TAPS))
// A picture's columns are vectors of 4 values, and its windows reach this many to each side.
#define RING_SIDE(TAPS, CHANNELS) (((TAPS) / 2 * (CHANNELS) + 3) / 4)
#define RING_WIDTH(TAPS, STRIDE, outputs, CHANNELS) \
  ((CHANNELS) > 0 ? (outputs) + 2 * RING_SIDE(TAPS, CHANNELS) : RING_SPAN(TAPS, STRIDE, outputs))
#define RING_SLOTS(bytes, TAPS, STRIDE, ROWS, COLUMNS, DOWN, ACROSS, AHEAD, LANES, CHANNELS) \
  (RING_SPAN(TAPS, STRIDE, ROWS * DOWN * (AHEAD + 1)) *                                       \
   RING_WIDTH(TAPS, STRIDE, COLUMNS * ACROSS, CHANNELS) * LANES * (bytes) / 16)
