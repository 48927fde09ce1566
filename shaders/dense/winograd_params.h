// The points and parameters of Winograd's two transforms: see winograd_tiles.h.
#pragma once

#include "convolution/params.h"

// An axis of a tile with SIZE outputs has the points +-NEAR, +-FAR and infinity, and then 0 if SIZE
// is 4. float32 holds their powers exactly, and they were chosen to magnify rounding errors least.
#define WINOGRAD_NEAR(SIZE) ((SIZE) == 4 ? 0.6875f : 0.375f)
#define WINOGRAD_FAR(SIZE) ((SIZE) == 4 ? 1.5f : 1.25f)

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
};
