// The points and parameters of Winograd's two transforms: see winograd_tiles.h.
#pragma once

#include "convolution/params.h"

// An axis has COUNT points: +-NEAR, +-FAR and infinity, and then 0 if COUNT is 6, or +-MIDDLE if it
// is 7. float32 holds their powers exactly, and they were chosen to magnify rounding errors least.
#define WINOGRAD_NEAR(COUNT) ((COUNT) == 7 ? 0.3125f : (COUNT) == 6 ? 0.6875f : 0.375f)
#define WINOGRAD_FAR(COUNT) ((COUNT) == 7 ? 1.625f : (COUNT) == 6 ? 1.5f : 1.25f)
#define WINOGRAD_MIDDLE 0.875f

// A launch takes a chunk of the tiles. Their points, or products, are
// [point][group][tile][channel].
struct WinogradParams {
  uint first_group;
  Conv conv;  // Always a forward one.
  EpilogueParams epilogue;
  Divisor row_grids;  // The dilations: a dilated layer is a plain one on each of its sub-grids.
  Divisor column_grids;
  uint first_tile;
  Divisor tiles;
  Divisor channels;  // Of a group, with their padding.
  uint point_pitch;
  // How winograd_fused.metal, which takes all the tiles, shares them and the outputs out.
  Divisor tile_blocks;
  Divisor column_blocks;
  uint block_weights;
};
