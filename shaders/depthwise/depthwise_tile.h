// The parameters and variants of depthwise_tile.metal.
#pragma once

#include "convolution/params.h"

struct DepthwiseTileParams {
  uint first_group;
  Conv conv;
  EpilogueParams epilogue;
  Divisor blocks;  // Of a pixel's channels, a thread for each.
  Divisor row_dilation;
  Divisor column_dilation;
};

// Whether Apple's instruction cache has room for a second copy of an unrolled tile, for the
// interior.
#define DEPTHWISE_FITS_TWICE(components, taps, outputs) ((components) * (taps) * (outputs) <= 288)

// Whether a variant applies the activations of swish.h. Strips are for filters that have none.
#define DEPTHWISE_SWISHES(SAVES_CODE, in_strips, components, outputs) \
  (!(in_strips) && (!(SAVES_CODE) || (components) * (outputs) <= 16))

// Vector, kernel rows (0: any, in a rolled loop), kernel columns, whether any width is taken in
// strips of that many, stride, tile rows, tile columns. Along an axis where the tile is 1, any
// stride works.
#define DEPTHWISE_TILE_VARIANTS(X)                                     \
  X(depthwise_3x3_1x1, all, float4, 3, 3, false, 1, 1, 1)              \
  X(depthwise_3x3_2x1, all, float4, 3, 3, false, 1, 2, 1)              \
  X(depthwise_3x3_2x2, all, float4, 3, 3, false, 1, 2, 2)              \
  X(depthwise_3x3_4x2, all, float4, 3, 3, false, 1, 4, 2)              \
  X(depthwise_3x3_s2_2x1, all, float4, 3, 3, false, 2, 2, 1)           \
  X(depthwise_3x3_s2_2x2, nvidia, float4, 3, 3, false, 2, 2, 2)        \
  X(depthwise_kx5_1x4, apple, float4, 0, 5, false, 1, 1, 4)            \
  X(depthwise_kx5_1x7, nvidia, float4, 0, 5, false, 1, 1, 7)           \
  X(depthwise_kx7_1x4, apple, float4, 0, 7, false, 1, 1, 4)            \
  X(depthwise_kx7_2x7, nvidia, float4, 0, 7, false, 1, 2, 7)           \
  X(depthwise_strip4_2x4, all, float4, 0, 4, true, 1, 2, 4)            \
  X(depthwise_strip4_1x4, apple, float4, 0, 4, true, 1, 1, 4) \
  X(depthwise_strip4_1x8, nvidia, float4, 0, 4, true, 1, 1, 8)         \
  X(depthwise_strip8_2x7, nvidia, float4, 0, 8, true, 1, 2, 7)         \
  X(depthwise_strip8_1x1, all, float4, 0, 8, true, 1, 1, 1)            \
  X(depthwise_pair_3x3_2x2, nvidia, float2, 3, 3, false, 1, 2, 2)      \
  X(depthwise_pair_3x3_2x7, nvidia, float2, 3, 3, false, 1, 2, 7)      \
  X(depthwise_pair_3x3_4x4, nvidia, float2, 3, 3, false, 1, 4, 4)      \
  X(depthwise_pair_3x3_4x7, nvidia, float2, 3, 3, false, 1, 4, 7)      \
  X(depthwise_pair_3x3_6x6, nvidia, float2, 3, 3, false, 1, 6, 6)      \
  X(depthwise_pair_5x5_2x2, nvidia, float2, 5, 5, false, 1, 2, 2)      \
  X(depthwise_pair_5x5_s2_2x2, nvidia, float2, 5, 5, false, 2, 2, 2)   \
  X(depthwise_pair_7x7_2x2, nvidia, float2, 7, 7, false, 1, 2, 2)      \
  X(depthwise_single_3x3_2x2, all, float, 3, 3, false, 1, 2, 2)        \
  X(depthwise_single_3x3_4x4, all, float, 3, 3, false, 1, 4, 4)        \
  X(depthwise_single_3x3_s2_2x2, all, float, 3, 3, false, 2, 2, 2)     \
  X(depthwise_single_5x5_2x2, all, float, 5, 5, false, 1, 2, 2)        \
  X(depthwise_single_5x5_4x4, all, float, 5, 5, false, 1, 4, 4)        \
  X(depthwise_single_5x5_s2_2x2, all, float, 5, 5, false, 2, 2, 2)     \
  X(depthwise_single_7x7_2x2, all, float, 7, 7, false, 1, 2, 2)        \
  X(depthwise_single_7x7_4x4, nvidia, float, 7, 7, false, 1, 4, 4)     \
  X(depthwise_single_strip4_1x8, all, float, 0, 4, true, 1, 1, 8)      \
  X(depthwise_single_strip16_1x8, all, float, 0, 16, true, 1, 1, 8)    \
  X(depthwise_single_strip12_4x4, all, float, 0, 12, true, 1, 4, 4)    \
  X(depthwise_single_strip8_s2_2x4, all, float, 0, 8, true, 2, 2, 4)   \
  X(depthwise_single_strip12_s2_1x2, all, float, 0, 12, true, 2, 1, 2) \
  X(depthwise_single_strip8_1x1, all, float, 0, 8, true, 1, 1, 1)

// The same columns. The outputs of a vector have one input channel in common.
#define DEPTHWISE_TILE_MULTIPLIER_VARIANTS(X)                        \
  X(depthwise_m4_3x3_4x1, all, float4, 3, 3, false, 1, 4, 1)         \
  X(depthwise_m4_strip8_s2_1x4, nvidia, float4, 0, 8, true, 2, 1, 4) \
  X(depthwise_m4_strip4_1x4, apple, float4, 0, 4, true, 1, 1, 4)     \
  X(depthwise_m4_strip4_1x8, nvidia, float4, 0, 4, true, 1, 1, 8)

// The same columns, with sums in float16.
#define DEPTHWISE_TILE_FAST_VARIANTS(X)                               \
  X(depthwise_fast_kx5_1x4, apple, Half4, 0, 5, false, 1, 1, 4)       \
  X(depthwise_fast_kx7_1x4, apple, Half4, 0, 7, false, 1, 1, 4)       \
  X(depthwise_fast_5x5_s2_2x2, nvidia, Half4, 5, 5, false, 2, 2, 2)   \
  X(depthwise_fast_pair_5x5_4x7, nvidia, Half2, 5, 5, false, 1, 4, 7) \
  X(depthwise_fast_pair_7x7_4x4, nvidia, Half2, 7, 7, false, 1, 4, 4)

// The same columns, for volumes, with any number of planes of such taps.
#define DEPTHWISE_TILE_VOLUME_VARIANTS(X) \
  X(depthwise_volume_3x3_2x2, all, float4, 3, 3, false, 1, 2, 2) \
  X(depthwise_volume_3x3_s2_2x1, all, float4, 3, 3, false, 2, 2, 1) \
  X(depthwise_volume_pair_3x3_2x7, nvidia, float2, 3, 3, false, 1, 2, 7) \
  X(depthwise_volume_pair_3x3_4x4, nvidia, float2, 3, 3, false, 1, 4, 4) \
  X(depthwise_volume_pair_3x3_s2_2x2, all, float2, 3, 3, false, 2, 2, 2) \
  X(depthwise_volume_pair_3x3_2x2, all, float2, 3, 3, false, 1, 2, 2) \
  X(depthwise_volume_single_strip8_2x4, all, float, 0, 8, true, 1, 2, 4)
