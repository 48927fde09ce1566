// The parameters and variants of dense_thin.metal.
#pragma once

#include "dense/gemm_params.h"

// A threadgroup's threads go by column lane, then along rows of positions, then by split. The
// tiles of `gemm.conv` are its tiles of positions.
struct ThinParams {
  uint first_group;
  EpilogueParams epilogue;
  Blocks blocks;
  Divisor column_lanes;
  Divisor position_lanes;
  Divisor lanes_across;
  uint splits;
  uint turns;  // The tiles that a threadgroup takes, one after another, and all the tiles.
  uint tiles;
  int tile_rows;
  int tile_columns;
  int down;  // From one of a thread's positions to its next.
  int across;
  Divisor chunk;  // The fours of input channels that are staged at a time,
  Divisor held;   // and those whose weights are: the same, or all of them.
  Divisor patch_columns;
  uint patch_pixels;
  uint plane;       // From one four's patch to the next one's, in slots.
  uint pixel_step;  // From one pixel that a thread stages to its next.
  ColumnList columns;
  Gemm gemm;
};

// Positions and columns of a thread, most input channels (4: any multiple of 4), threads, slots of
// threadgroup memory, loads in flight, whether threads split the channels or take several tiles.
// NVIDIA's own are for float32 alone, since its matrix units win in float16.
#define DENSE_THIN_VARIANTS(X)                             \
  X(thin_2x8, all, 2, 8, 4, 64, 640, 3, false)             \
  X(thin_4x8, nvidia, 4, 8, 4, 128, 1536, 3, false)        \
  X(thin_rgb_4x4, nvidia, 4, 4, 3, 128, 1024, 5, false)    \
  X(thin_grey_4x8, nvidia, 4, 8, 1, 128, 1024, 2, false)   \
  X(thin_split_2x4, all, 2, 4, 4, 64, 640, 4, true)        \
  X(thin_split_4x3, nvidia, 4, 3, 4, 128, 2048, 10, true)  \
  X(thin_split_4x4, nvidia, 4, 4, 4, 256, 2048, 4, true)   \
  X(thin_split_4x9, nvidia, 4, 9, 4, 256, 3072, 6, true)   \
  X(thin_split_4x12, nvidia, 4, 12, 4, 128, 2048, 6, true)

// The slots that hold a column lane's weights for one tap of one four. An odd number keeps
// neighbouring lanes in different banks.
#define THIN_LANE_SLOTS(COLUMNS, CHANNELS) ((COLUMNS + 3) / 4 * CHANNELS | 1)
