// The parameters and variants of matrix.metal.
#pragma once

#include "dense/gemm_params.h"

struct MatrixParams {
  uint first_group;
  EpilogueParams epilogue;
  MatrixGrid grid;
  Divisor tap_rows;   // Of the weights: the same as group_inputs.
  uint masks_taps;    // Whether windows are padded with zeros and span at most MASKED_TAPS.
  uint in_pairs;      // Whether a group's channels can be read in twos.
  uint stores_tiles;  // Whether whole tiles of sums are float32 results as they stand.
  Gemm gemm;
};

#define MASKED_TAPS 15

// BM, BN, BK, WM, WN, stages (Apple's pipeline has one in any case), gathered input channels.
#define MATRIX_F16_VARIANTS(X)                                    \
  X(matrix_128x256x64, nvidia, 128, 256, 64, 8, 1, 4, false)      \
  X(matrix_192x128x64, nvidia, 192, 128, 64, 12, 1, 5, false)     \
  X(matrix_128x128x64, nvidia, 128, 128, 64, 8, 1, 3, false)      \
  X(matrix_128x128x64_deep, nvidia, 128, 128, 64, 8, 1, 6, false) \
  X(matrix_128x64x64, nvidia, 128, 64, 64, 4, 1, 3, false)        \
  X(matrix_64x128x64, nvidia, 64, 128, 64, 4, 1, 2, false)        \
  X(matrix_64x128x64_deep, nvidia, 64, 128, 64, 4, 1, 4, false)   \
  X(matrix_64x64x64, nvidia, 64, 64, 64, 4, 1, 2, false)          \
  X(matrix_64x64x64_deep, nvidia, 64, 64, 64, 4, 1, 4, false)     \
  X(matrix_64x64x32, nvidia, 64, 64, 32, 4, 1, 4, false)          \
  X(matrix_64x64x16, nvidia, 64, 64, 16, 4, 1, 2, false)          \
  X(matrix_64x32x64_deep, nvidia, 64, 32, 64, 4, 1, 8, false)     \
  X(matrix_64x64x32_lean, all, 64, 64, 32, 2, 2, 2, false)        \
  X(matrix_64x32x32, all, 64, 32, 32, 4, 1, 5, false)             \
  X(matrix_128x16x32, all, 128, 16, 32, 4, 1, 3, false)           \
  X(matrix_64x16x64, all, 64, 16, 64, 4, 1, 3, false)             \
  X(matrix_32x32x64, all, 32, 32, 64, 2, 2, 4, false)             \
  X(matrix_gather_64x128x32, nvidia, 64, 128, 32, 4, 1, 2, true)  \
  X(matrix_gather_64x64x32, all, 64, 64, 32, 4, 1, 2, true)       \
  X(matrix_gather_64x32x32, all, 64, 32, 32, 4, 1, 2, true)       \
  X(matrix_gather_64x16x32, all, 64, 16, 32, 4, 1, 2, true)       \
  X(matrix_gather_32x32x64, all, 32, 32, 64, 2, 2, 2, true)       \
  X(matrix_gather_32x64x64, nvidia, 32, 64, 64, 2, 2, 2, true)

#define MATRIX_F32_VARIANTS(X)                                   \
  X(matrix_128x128x16, nvidia, 128, 128, 16, 2, 2, 2, false)     \
  X(matrix_64x64x32, nvidia, 64, 64, 32, 2, 2, 2, false)         \
  X(matrix_64x64x16_lean, all, 64, 64, 16, 2, 2, 2, false)       \
  X(matrix_128x32x16, all, 128, 32, 16, 4, 1, 3, false)          \
  X(matrix_128x32x16_lean, nvidia, 128, 32, 16, 2, 1, 2, false)  \
  X(matrix_128x16x16, nvidia, 128, 16, 16, 2, 1, 2, false)       \
  X(matrix_64x32x16, all, 64, 32, 16, 2, 2, 5, false)            \
  X(matrix_64x16x32, all, 64, 16, 32, 4, 1, 3, false)            \
  X(matrix_32x32x32, all, 32, 32, 32, 2, 2, 4, false)            \
  X(matrix_gather_128x80x16, nvidia, 128, 80, 16, 4, 1, 2, true) \
  X(matrix_gather_128x64x16, nvidia, 128, 64, 16, 4, 1, 2, true) \
  X(matrix_gather_128x40x8, nvidia, 128, 40, 8, 4, 1, 3, true)   \
  X(matrix_gather_128x32x16, nvidia, 128, 32, 16, 4, 1, 2, true) \
  X(matrix_gather_128x24x16, nvidia, 128, 24, 16, 2, 1, 2, true) \
  X(matrix_gather_128x16x16, nvidia, 128, 16, 16, 4, 1, 2, true) \
  X(matrix_gather_64x64x16, all, 64, 64, 16, 1, 4, 3, true)      \
  X(matrix_gather_64x48x16, nvidia, 64, 48, 16, 2, 1, 2, true)   \
  X(matrix_gather_64x32x16, apple, 64, 32, 16, 2, 2, 1, true)    \
  X(matrix_gather_64x16x16, apple, 64, 16, 16, 4, 1, 1, true)    \
  X(matrix_gather_64x24x8, all, 64, 24, 8, 2, 1, 3, true)        \
  X(matrix_gather_32x48x32, nvidia, 32, 48, 32, 2, 2, 3, true)   \
  X(matrix_gather_32x32x32, all, 32, 32, 32, 2, 2, 3, true)

// The same columns, for volumes.
#define MATRIX_VOLUME_F16_VARIANTS(X) \
  X(matrix_volume_128x256x64, nvidia, 128, 256, 64, 8, 1, 4, false) \
  X(matrix_volume_128x128x64, nvidia, 128, 128, 64, 8, 1, 3, false) \
  X(matrix_volume_128x64x64, nvidia, 128, 64, 64, 4, 1, 3, false) \
  X(matrix_volume_64x128x64, nvidia, 64, 128, 64, 4, 1, 2, false) \
  X(matrix_volume_64x64x64, nvidia, 64, 64, 64, 4, 1, 4, false) \
  X(matrix_volume_64x64x32, all, 64, 64, 32, 2, 2, 2, false) \
  X(matrix_volume_64x32x32, all, 64, 32, 32, 4, 1, 5, false) \
  X(matrix_volume_gather_64x64x32, nvidia, 64, 64, 32, 4, 1, 2, true) \
  X(matrix_volume_gather_64x32x32, all, 64, 32, 32, 4, 1, 2, true)

#define MATRIX_VOLUME_F32_VARIANTS(X) \
  X(matrix_volume_128x128x16, nvidia, 128, 128, 16, 2, 2, 2, false) \
  X(matrix_volume_64x64x32, nvidia, 64, 64, 32, 2, 2, 2, false) \
  X(matrix_volume_64x64x16, all, 64, 64, 16, 2, 2, 2, false) \
  X(matrix_volume_128x32x16, all, 128, 32, 16, 4, 1, 3, false) \
  X(matrix_volume_gather_128x64x16, nvidia, 128, 64, 16, 4, 1, 2, true) \
  X(matrix_volume_gather_128x32x16, nvidia, 128, 32, 16, 4, 1, 2, true) \
  X(matrix_volume_gather_64x32x16, apple, 64, 32, 16, 2, 2, 1, true)

// The same columns, for the loader of gated_loader.h.
#define MATRIX_GATED_F16_VARIANTS(X) \
  X(matrix_gated_64x128x64, nvidia, 64, 128, 64, 4, 1, 4, false) \
  X(matrix_gated_64x64x64, nvidia, 64, 64, 64, 4, 1, 4, false) \
  X(matrix_gated_64x64x32, all, 64, 64, 32, 2, 2, 3, false) \
  X(matrix_gated_64x32x32, all, 64, 32, 32, 4, 1, 5, false) \
  X(matrix_gated_128x16x32, nvidia, 128, 16, 32, 4, 1, 2, false) \
  X(matrix_gated_32x32x64, all, 32, 32, 64, 2, 2, 4, false)

#define MATRIX_GATED_F32_VARIANTS(X) \
  X(matrix_gated_64x64x32, nvidia, 64, 64, 32, 2, 2, 2, false) \
  X(matrix_gated_64x64x16, all, 64, 64, 16, 2, 2, 2, false) \
  X(matrix_gated_128x32x16, nvidia, 128, 32, 16, 2, 1, 2, false) \
  X(matrix_gated_128x16x16, nvidia, 128, 16, 16, 2, 1, 2, false) \
  X(matrix_gated_64x32x16, all, 64, 32, 16, 2, 2, 5, false) \
  X(matrix_gated_32x32x32, all, 32, 32, 32, 2, 2, 4, false)

#define MATRIX_GATE_SLOTS 64

// Slots of threadgroup memory: the stages, each with a loader's EXTRA, then one for each row's
// window if inputs are gathered. Afterwards the results pass through it, in a band of 16 rows for
// each SIMD group.
#define MATRIX_STAGE_SLOTS(bytes, BM, BN, BK) ((BM + BN) * BK * bytes / 16)
#define MATRIX_LARGER(a, b) ((a) > (b) ? (a) : (b))
#define MATRIX_BANDS_SLOTS(LEAN, BN, WM, WN) \
  (WM * WN * 16 * MATRIX_BAND_PITCH(MATRIX_BAND_COLUMNS(LEAN, BN / WN, WM * WN)))
#define MATRIX_SLOTS(LEAN, bytes, BM, BN, BK, WM, WN, STAGES, GATHER, EXTRA) \
  (MATRIX_BIAS_SLOTS(LEAN, bytes, BN) + \
   MATRIX_LARGER((LEAN ? 1 : STAGES) * (MATRIX_STAGE_SLOTS(bytes, BM, BN, BK) + EXTRA) + \
                     (GATHER ? BM : 0), \
                 MATRIX_BANDS_SLOTS(LEAN, BN, WM, WN)))
