// The parameters and variants of matrix_patch.metal.
#pragma once

#include "dense/gemm_params.h"

struct PatchParams {
  uint first_group;
  EpilogueParams epilogue;
  MatrixGrid grid;
  Divisor strips;  // In an image.
  uint strip_width;
  // The patch of inputs that a threadgroup loads.
  uint pixels;
  uint chunks;
  Divisor pixel_slots;  // One more than its chunks if they must be realigned.
  uint pitch;           // From one chunk to the next, in slots.
  uint pair_slots;
  uint total_inputs;
  Gemm gemm;
};

// BM, BN, units in a step, WM, WN, stages, KB of threadgroup memory. The patch takes what the
// stages leave of that.
#define MATRIX_PATCH_VARIANTS(X)                                   \
  X(matrix_patch_384x24, nvidia, 384, 24, 18, 6, 1, 2, 74)         \
  X(matrix_patch_256x64, nvidia, 256, 64, 18, 8, 1, 2, 112)        \
  X(matrix_patch_256x32, nvidia, 256, 32, 8, 4, 1, 2, 32)          \
  X(matrix_patch_128x144, nvidia, 128, 144, 6, 8, 1, 3, 112)       \
  X(matrix_patch_128x128, nvidia, 128, 128, 8, 8, 1, 2, 112)       \
  X(matrix_patch_128x128_deep, nvidia, 128, 128, 18, 8, 1, 4, 226) \
  X(matrix_patch_128x96, nvidia, 128, 96, 10, 8, 1, 2, 112)        \
  X(matrix_patch_128x80, nvidia, 128, 80, 10, 4, 1, 2, 56)         \
  X(matrix_patch_128x72, nvidia, 128, 72, 10, 4, 1, 2, 56)         \
  X(matrix_patch_128x64, nvidia, 128, 64, 12, 4, 1, 2, 56)         \
  X(matrix_patch_128x48, nvidia, 128, 48, 12, 4, 1, 2, 56)         \
  X(matrix_patch_128x40, nvidia, 128, 40, 18, 4, 1, 2, 56)         \
  X(matrix_patch_128x32, nvidia, 128, 32, 18, 4, 1, 2, 56)         \
  X(matrix_patch_128x24, nvidia, 128, 24, 18, 4, 1, 2, 56)         \
  X(matrix_patch_128x16, nvidia, 128, 16, 18, 4, 1, 2, 37)         \
  X(matrix_patch_64x96, nvidia, 64, 96, 6, 4, 1, 2, 32)            \
  X(matrix_patch_64x64_deep, nvidia, 64, 64, 18, 4, 1, 4, 112)     \
  X(matrix_patch_64x32, nvidia, 64, 32, 8, 4, 1, 3, 32)            \
  X(matrix_patch_64x32_deep, nvidia, 64, 32, 24, 4, 1, 4, 112)     \
  X(matrix_patch_64x16_deep, nvidia, 64, 16, 24, 4, 1, 4, 56)      \
  X(matrix_patch_64x64_lean, apple, 64, 64, 4, 2, 2, 1, 10)        \
  X(matrix_patch_64x32_lean, apple, 64, 32, 4, 4, 1, 1, 10)

// The same columns, for volumes.
#define MATRIX_PATCH_VOLUME_VARIANTS(X) \
  X(matrix_patch_volume_256x64, nvidia, 256, 64, 18, 8, 1, 2, 112) \
  X(matrix_patch_volume_256x32, nvidia, 256, 32, 8, 4, 1, 2, 32) \
  X(matrix_patch_volume_128x128, nvidia, 128, 128, 8, 8, 1, 2, 112) \
  X(matrix_patch_volume_128x64, nvidia, 128, 64, 12, 4, 1, 2, 56) \
  X(matrix_patch_volume_128x32, nvidia, 128, 32, 18, 4, 1, 2, 56)
