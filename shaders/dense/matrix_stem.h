// The parameters and variants of matrix_stem.metal.
#pragma once

#include "dense/gemm_params.h"

struct StemParams {
  uint first_group;
  EpilogueParams epilogue;
  MatrixGrid grid;
  uint tile_shift;  // The logarithm of BM.
  uint run;         // Elements in a row of a window.
  Divisor chunks;   // In a run.
  uint units;
  uint patch_rows;
  uint pitch;  // From one row of the patch to the next, in slots.
  Gemm gemm;
};

#define STEM_STRIP 8
#define STEM_PAIR_SLOTS 16

// BM, BN, units in a step, WM, tiles for a threadgroup, KB of threadgroup memory. The patch takes
// what the stages leave.
#define MATRIX_STEM_VARIANTS(X)                               \
  X(matrix_stem_256x32, nvidia, 256, 32, 6, 4, 1, 32)         \
  X(matrix_stem_128x64, nvidia, 128, 64, 22, 8, 1, 60)        \
  X(matrix_stem_128x64_long, nvidia, 128, 64, 22, 4, 3, 44)   \
  X(matrix_stem_128x64_shallow, nvidia, 128, 64, 8, 4, 1, 36) \
  X(matrix_stem_128x32, nvidia, 128, 32, 8, 4, 1, 24)         \
  X(matrix_stem_128x16, nvidia, 128, 16, 6, 4, 1, 14)         \
  X(matrix_stem_64x16_lean, apple, 64, 16, 4, 4, 2, 10)
