// The parameters and variants of matrix_stem.metal.
#pragma once

#include "dense/gemm_params.h"

struct StemParams {
  uint first_group;
  Gemm gemm;
  EpilogueParams epilogue;
  MatrixGrid grid;
  uint tile_shift;  // The logarithm of BM.
  uint run;        // Elements in a row of a window.
  Divisor chunks;  // In a run.
  uint units;
  uint patch_rows;
  uint pitch;  // From one row of the patch to the next, in slots.
};

#define STEM_STRIP 8
#define STEM_PAIR_SLOTS 16

// BM, BN, units in a step, WM, KB of threadgroup memory. The patch takes what the stages leave.
#define MATRIX_STEM_VARIANTS(X) \
  X(matrix_stem_128x64_u22w4k44, nvidia, 128, 64, 22, 4, 44) \
  X(matrix_stem_128x64_u22w8k44, nvidia, 128, 64, 22, 8, 44) \
  X(matrix_stem_64x64_u22w4k36, nvidia, 64, 64, 22, 4, 36) \
  X(matrix_stem_256x64_u22w8k64, nvidia, 256, 64, 22, 8, 64) \
  X(matrix_stem_128x64_u8w4k44, nvidia, 128, 64, 8, 4, 44) \
  X(matrix_stem_128x32_u6w4k24, nvidia, 128, 32, 6, 4, 24) \
  X(matrix_stem_256x32_u6w4k32, nvidia, 256, 32, 6, 4, 32) \
  X(matrix_stem_64x32_u22w4k24, nvidia, 64, 32, 22, 4, 24) \
  X(matrix_stem_256x16_u6w4k24, nvidia, 256, 16, 6, 4, 24) \
  X(matrix_stem_128x16_u6w4k14, nvidia, 128, 16, 6, 4, 14) \
  X(matrix_stem_64x16_u6w4k10, nvidia, 64, 16, 6, 4, 10) \
  X(matrix_stem_512x16_u6w8k44, nvidia, 512, 16, 6, 8, 44) \
  X(matrix_stem_64x16_lean, apple, 64, 16, 4, 4, 10)
