// The parameters and variants of depthwise_column.metal.
#pragma once

#include "convolution/params.h"

struct DepthwiseColumnParams {
  uint first_group;
  Conv conv;
  EpilogueParams epilogue;
  Divisor blocks;  // Of a pixel's channels, a thread for each.
  uint rows;       // Of outputs, in the whole batch.
  uint strips;     // That they are cut into.
  uint strip_rows;
  uint image_inputs;
  uint row_inputs;
  uint row_outputs;
  uint x_extent;
  int idle_beats;  // That an image starts with, in its padding.
  int last_beat;   // After which the next image starts.
  int ahead;       // The beats by which prefetches run before loads.
};

// Vector, kernel size, stride, columns, whether it skips rows that are not open, and a picture's
// channels (0: any layer) and multiplier.
#define DEPTHWISE_COLUMN_VARIANTS(X)                                        \
  X(depthwise_column_single_7x7_1x4, apple, float, 7, 1, 4, true, 0, 1)     \
  X(depthwise_column_single_7x7_1x7, nvidia, float, 7, 1, 7, true, 0, 1)    \
  X(depthwise_column_single_5x5_1x4, apple, float, 5, 1, 4, true, 0, 1)     \
  X(depthwise_column_single_5x5_1x7, nvidia, float, 5, 1, 7, true, 0, 1)    \
  X(depthwise_column_single_5x5_s2_2x4, all, float, 5, 2, 4, false, 0, 1)   \
  X(depthwise_column_pair_7x7_1x4, nvidia, float2, 7, 1, 4, false, 0, 1)    \
  X(depthwise_column_pair_7x7_1x5, nvidia, float2, 7, 1, 5, false, 0, 1)    \
  X(depthwise_column_pair_5x5_1x5, nvidia, float2, 5, 1, 5, false, 0, 1)    \
  X(depthwise_column_pair_5x5_s2_1x4, nvidia, float2, 5, 2, 4, false, 0, 1) \
  X(depthwise_column_rgb_5x5, nvidia, float4, 5, 1, 2, false, 3, 1)         \
  X(depthwise_column_rgb_3x3_m2, nvidia, float4, 3, 1, 2, false, 3, 2)

// The same columns, with sums in float16.
#define DEPTHWISE_COLUMN_FAST_VARIANTS(X)                                    \
  X(depthwise_column_fast_pair_7x7_1x4, apple, Half2, 7, 1, 4, true, 0, 1)   \
  X(depthwise_column_fast_pair_5x5_1x4, apple, Half2, 5, 1, 4, true, 0, 1)   \
  X(depthwise_column_fast_rgb_5x5, nvidia, Half4, 5, 1, 2, false, 3, 1)
