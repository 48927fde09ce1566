// The parameters of transpose.metal. A matrix's rows are contiguous in the input, and its columns
// in the output.
#pragma once

#include "copy/walk.h"

// A tile is 2^shift squares of 4 x 4, as a rectangle of any shape. Metal's validation may double a
// kernel's threadgroup memory, so Apple's must stay within half of the limit.
#define TRANSPOSE_SHIFT(is_apple) ((is_apple) ? 7u : 8u)
// A spare slot after every 16 spreads a tile's columns over the banks.
#define TRANSPOSE_PLANE(shift) (17 << ((shift) - 4))

struct TransposeSide {
  uint axis;     // The one that counts its tiles.
  uint size;     // In elements.
  uint shift;    // A tile has 2^shift squares along it.
  uint aligned;  // Whether the operand that is contiguous along it takes fours.
  uint stride;   // In the other operand.
};

struct TransposeParams {
  uint first_group;
  uint first;  // In the input.
  uint rank;
  CopyAxis axes[COPY_AXES];  // Of tiles, the fastest first.
  TransposeSide rows;
  TransposeSide columns;
};
