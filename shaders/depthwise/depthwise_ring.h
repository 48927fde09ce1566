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

// A vector of 4 bytes, its stored type, kernel size, stride, ROWS, COLUMNS, DOWN, ACROSS, AHEAD and
// LANES. A name ends in the outputs of a turn.
#define DEPTHWISE_RING_VARIANTS(X)                                                   \
  X(depthwise_ring_single_7x7_4x14, nvidia, float, float, 7, 1, 2, 7, 2, 2, 1, 32)   \
  X(depthwise_ring_single_5x5_8x7, nvidia, float, float, 5, 1, 2, 7, 4, 1, 1, 32)    \
  X(depthwise_ring_single_5x5_2x14, nvidia, float, float, 5, 1, 2, 7, 1, 2, 2, 32)   \
  X(depthwise_ring_single_5x5_2x16, apple, float, float, 5, 1, 2, 4, 1, 4, 1, 16)    \
  X(depthwise_ring_pair_7x7_2x14, nvidia, float2, half, 7, 1, 2, 7, 1, 2, 2, 16)     \
  X(depthwise_ring_pair_7x7_2x20, nvidia, float2, half, 7, 1, 2, 5, 1, 4, 1, 16)     \
  X(depthwise_ring_pair_7x7_2x28, nvidia, float2, half, 7, 1, 2, 7, 1, 4, 1, 16)     \
  X(depthwise_ring_pair_5x5_4x7, nvidia, float2, half, 5, 1, 2, 7, 2, 1, 1, 16)      \
  X(depthwise_ring_pair_5x5_2x14, nvidia, float2, half, 5, 1, 2, 7, 1, 2, 2, 16)     \
  X(depthwise_ring_pair_5x5_2x16, apple, float2, half, 5, 1, 1, 4, 2, 4, 1, 16)      \
  X(depthwise_ring_pair_5x5_s2_2x28, nvidia, float2, half, 5, 2, 2, 7, 1, 4, 1, 16)  \
  X(depthwise_ring_fast_7x7_4x14, nvidia, Half2, half, 7, 1, 2, 7, 2, 2, 1, 16)      \
  X(depthwise_ring_fast_7x7_4x14_tall, nvidia, Half2, half, 7, 1, 4, 7, 1, 2, 1, 16) \
  X(depthwise_ring_fast_7x7_4x20, nvidia, Half2, half, 7, 1, 4, 5, 1, 4, 1, 16)      \
  X(depthwise_ring_fast_7x7_4x32, nvidia, Half2, half, 7, 1, 4, 4, 1, 8, 1, 16)      \
  X(depthwise_ring_fast_5x5_2x14, nvidia, Half2, half, 5, 1, 2, 7, 1, 2, 2, 16)      \
  X(depthwise_ring_fast_5x5_8x14, nvidia, Half2, half, 5, 1, 2, 7, 4, 2, 1, 16)      \
  X(depthwise_ring_fast_5x5_s2_2x28, nvidia, Half2, half, 5, 2, 2, 7, 1, 4, 1, 16)

#define RING_SPAN(TAPS, STRIDE, outputs) (((outputs) - 1) * (STRIDE) + (TAPS))
#define RING_SLOTS(TAPS, STRIDE, ROWS, COLUMNS, DOWN, ACROSS, AHEAD, LANES) \
  (RING_SPAN(TAPS, STRIDE, (ROWS) * (DOWN) * ((AHEAD) + 1)) *               \
   RING_SPAN(TAPS, STRIDE, (COLUMNS) * (ACROSS)) * (LANES) / 4)
