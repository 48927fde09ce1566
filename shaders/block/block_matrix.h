// The parameters, variants and threadgroup memory of block_matrix.metal.
#pragma once

#include "block/activation.h"
#include "dense/matrix.h"

#define BLOCK_WIDTH 8  // Of a tile, in outputs.

struct BlockParams {
  uint first_group;
  EpilogueParams epilogue;
  MatrixGrid grid;
  InnerActivation expanded;
  InnerActivation filtered;
  Divisor tile_rows;
  uint hidden;  // Channels of the depthwise layer.
  // The expansion's weights follow the projection's, and each chunk's record follows the bias.
  uint first_expansion;
  uint expansion_pitch;
  uint first_record;
  uint residual_pitch;
  uint residual_first;  // The outputs that have one.
  uint residual_channels;
  Gemm gemm;  // With the depthwise layer's axes, the block's pitches and the last layer's columns.
};

// Whether it projects; taps and stride of the depthwise layer; BM, BN, BK; the expansion's depth at
// each step (0: none); WM, WN and the expansion's stages; the width of its crop (0: none), for
// which see patch.h.
#define BLOCK_F16_VARIANTS(X) \
  X(block_matrix_project_3x3_64x16x32, nvidia, true, 3, 1, 64, 16, 32, 0, 4, 1, 1, 0) \
  X(block_matrix_project_3x3_128x16x32, nvidia, true, 3, 1, 128, 16, 32, 0, 4, 1, 1, 0) \
  X(block_matrix_project_3x3_64x32x32, nvidia, true, 3, 1, 64, 32, 32, 0, 4, 1, 1, 0) \
  X(block_matrix_project_3x3_128x32x32, nvidia, true, 3, 1, 128, 32, 32, 0, 4, 1, 1, 0) \
  X(block_matrix_project_3x3_32x128x64, nvidia, true, 3, 1, 32, 128, 64, 0, 2, 4, 1, 0) \
  X(block_matrix_project_5x5_64x64x64, nvidia, true, 5, 1, 64, 64, 64, 0, 4, 2, 1, 0) \
  X(block_matrix_3x3_64x32x32, nvidia, true, 3, 1, 64, 32, 32, 32, 4, 1, 2, 0) \
  X(block_matrix_3x3_128x32x32, nvidia, true, 3, 1, 128, 32, 32, 32, 4, 1, 2, 0) \
  X(block_matrix_3x3_32x64x64, nvidia, true, 3, 1, 32, 64, 64, 32, 2, 4, 3, 0) \
  X(block_matrix_3x3_s2_64x32x32, nvidia, true, 3, 2, 64, 32, 32, 16, 4, 1, 3, 0) \
  X(block_matrix_3x3_s2_32x32x32, nvidia, true, 3, 2, 32, 32, 32, 16, 2, 2, 3, 0) \
  X(block_matrix_3x3_s2_32x64x64, nvidia, true, 3, 2, 32, 64, 64, 16, 2, 4, 3, 0) \
  X(block_matrix_expand_3x3_64x32, nvidia, false, 3, 1, 64, 0, 32, 32, 4, 1, 3, 0) \
  X(block_matrix_expand_3x3_s2_32x32, nvidia, false, 3, 2, 32, 0, 32, 16, 4, 1, 3, 0) \
  X(block_matrix_expand_3x3_32x32, nvidia, false, 3, 1, 32, 0, 32, 32, 4, 1, 4, 0) \
  X(block_matrix_expand_5x5_64x32, nvidia, false, 5, 1, 64, 0, 32, 32, 4, 1, 3, 0) \
  X(block_matrix_expand_5x5_s2_32x32, nvidia, false, 5, 2, 32, 0, 32, 16, 4, 1, 3, 0) \
  X(block_matrix_expand_5x5_32x32, nvidia, false, 5, 1, 32, 0, 32, 32, 4, 1, 4, 0) \
  X(block_matrix_expand_3x3_s2_64x32, nvidia, false, 3, 2, 64, 0, 32, 16, 4, 1, 3, 0) \
  X(block_matrix_expand_3x3_128x32, nvidia, false, 3, 1, 128, 0, 32, 32, 4, 1, 2, 0) \
  X(block_matrix_expand_3x3_64x64_crop, nvidia, false, 3, 1, 64, 0, 64, 32, 4, 1, 3, 8) \
  X(block_matrix_expand_3x3_128x32_crop, nvidia, false, 3, 1, 128, 0, 32, 32, 4, 1, 3, 9) \
  X(block_matrix_expand_3x3_s2_32x32_crop, nvidia, false, 3, 2, 32, 0, 32, 32, 4, 1, 3, 14) \
  X(block_matrix_expand_5x5_64x32_crop, nvidia, false, 5, 1, 64, 0, 32, 32, 4, 1, 4, 8) \
  X(block_matrix_expand_3x3_64x32_crop_lean, apple, false, 3, 1, 64, 0, 32, 32, 4, 2, 1, 8) \
  X(block_matrix_expand_5x5_64x32_crop_lean, apple, false, 5, 1, 64, 0, 32, 32, 4, 2, 1, 8) \
  X(block_matrix_project_3x3_64x32x32_lean, apple, true, 3, 1, 64, 32, 32, 0, 4, 2, 1, 0) \
  X(block_matrix_project_3x3_64x64x32_lean, apple, true, 3, 1, 64, 64, 32, 0, 4, 2, 1, 0) \
  X(block_matrix_project_3x3_32x128x32_lean, apple, true, 3, 1, 32, 128, 32, 0, 2, 4, 1, 0) \
  X(block_matrix_project_3x3_s2_32x32x32_lean, apple, true, 3, 2, 32, 32, 32, 0, 2, 4, 1, 0) \
  X(block_matrix_project_5x5_32x64x32_lean, apple, true, 5, 1, 32, 64, 32, 0, 2, 4, 1, 0) \
  X(block_matrix_3x3_64x32x32_lean, apple, true, 3, 1, 64, 32, 32, 16, 4, 2, 1, 0) \
  X(block_matrix_3x3_64x64x32_lean, apple, true, 3, 1, 64, 64, 32, 16, 4, 2, 1, 0) \
  X(block_matrix_3x3_s2_32x32x32_lean, apple, true, 3, 2, 32, 32, 32, 16, 2, 4, 1, 0) \
  X(block_matrix_expand_3x3_64x32_lean, apple, false, 3, 1, 64, 0, 32, 16, 4, 2, 1, 0) \
  X(block_matrix_expand_3x3_s2_32x32_lean, apple, false, 3, 2, 32, 0, 32, 16, 4, 2, 1, 0) \
  X(block_matrix_expand_5x5_64x32_lean, apple, false, 5, 1, 64, 0, 32, 16, 4, 2, 1, 0)

#define BLOCK_F32_VARIANTS(X) \
  X(block_matrix_project_3x3_64x16x32, nvidia, true, 3, 1, 64, 16, 32, 0, 4, 1, 1, 0) \
  X(block_matrix_project_3x3_128x16x32, nvidia, true, 3, 1, 128, 16, 32, 0, 4, 1, 1, 0) \
  X(block_matrix_project_3x3_64x32x32, nvidia, true, 3, 1, 64, 32, 32, 0, 4, 1, 1, 0) \
  X(block_matrix_project_3x3_128x32x32, nvidia, true, 3, 1, 128, 32, 32, 0, 4, 1, 1, 0) \
  X(block_matrix_project_3x3_32x128x32, nvidia, true, 3, 1, 32, 128, 32, 0, 2, 4, 1, 0) \
  X(block_matrix_project_3x3_s2_32x64x32, nvidia, true, 3, 2, 32, 64, 32, 0, 2, 4, 1, 0) \
  X(block_matrix_3x3_32x64x32, nvidia, true, 3, 1, 32, 64, 32, 16, 2, 4, 3, 0) \
  X(block_matrix_3x3_32x128x32, nvidia, true, 3, 1, 32, 128, 32, 16, 2, 4, 3, 0) \
  X(block_matrix_3x3_s2_64x32x32, nvidia, true, 3, 2, 64, 32, 32, 8, 4, 1, 3, 0) \
  X(block_matrix_3x3_s2_32x32x32, nvidia, true, 3, 2, 32, 32, 32, 8, 2, 2, 3, 0) \
  X(block_matrix_3x3_s2_32x64x32, nvidia, true, 3, 2, 32, 64, 32, 8, 2, 4, 3, 0) \
  X(block_matrix_expand_3x3_64x32, nvidia, false, 3, 1, 64, 0, 32, 16, 4, 1, 3, 0) \
  X(block_matrix_expand_3x3_s2_32x32, nvidia, false, 3, 2, 32, 0, 32, 8, 4, 1, 3, 0) \
  X(block_matrix_expand_3x3_32x32, nvidia, false, 3, 1, 32, 0, 32, 32, 4, 1, 4, 0) \
  X(block_matrix_expand_3x3_s2_64x32, nvidia, false, 3, 2, 64, 0, 32, 8, 4, 1, 3, 0) \
  X(block_matrix_expand_3x3_128x32, nvidia, false, 3, 1, 128, 0, 32, 16, 4, 1, 2, 0) \
  X(block_matrix_expand_3x3_64x16, nvidia, false, 3, 1, 64, 0, 16, 32, 4, 1, 4, 0) \
  X(block_matrix_expand_3x3_128x16, nvidia, false, 3, 1, 128, 0, 16, 32, 4, 1, 4, 0) \
  X(block_matrix_expand_3x3_s2_32x16, nvidia, false, 3, 2, 32, 0, 16, 32, 4, 1, 4, 0) \
  X(block_matrix_expand_3x3_64x8_crop, nvidia, false, 3, 1, 64, 0, 8, 32, 4, 1, 6, 8) \
  X(block_matrix_expand_3x3_64x16_crop, nvidia, false, 3, 1, 64, 0, 16, 32, 4, 1, 6, 8) \
  X(block_matrix_expand_3x3_128x16_crop, nvidia, false, 3, 1, 128, 0, 16, 32, 4, 1, 4, 9) \
  X(block_matrix_expand_3x3_128x8_crop, nvidia, false, 3, 1, 128, 0, 8, 32, 4, 1, 4, 9) \
  X(block_matrix_expand_3x3_s2_32x16_crop, nvidia, false, 3, 2, 32, 0, 16, 32, 4, 1, 4, 14) \
  X(block_matrix_expand_5x5_64x16_crop, nvidia, false, 5, 1, 64, 0, 16, 32, 4, 1, 6, 8) \
  X(block_matrix_expand_5x5_64x8_crop, nvidia, false, 5, 1, 64, 0, 8, 32, 4, 1, 6, 8) \
  X(block_matrix_expand_3x3_64x16_crop_lean, apple, false, 3, 1, 64, 0, 16, 16, 4, 2, 1, 8) \
  X(block_matrix_expand_5x5_64x16_crop_lean, apple, false, 5, 1, 64, 0, 16, 16, 4, 2, 1, 8) \
  X(block_matrix_project_3x3_64x32x16_lean, apple, true, 3, 1, 64, 32, 16, 0, 4, 2, 1, 0) \
  X(block_matrix_project_3x3_64x64x16_lean, apple, true, 3, 1, 64, 64, 16, 0, 4, 2, 1, 0) \
  X(block_matrix_project_3x3_32x128x16_lean, apple, true, 3, 1, 32, 128, 16, 0, 2, 4, 1, 0) \
  X(block_matrix_project_3x3_s2_32x32x16_lean, apple, true, 3, 2, 32, 32, 16, 0, 2, 4, 1, 0) \
  X(block_matrix_project_5x5_32x64x16_lean, apple, true, 5, 1, 32, 64, 16, 0, 2, 4, 1, 0) \
  X(block_matrix_3x3_64x32x16_lean, apple, true, 3, 1, 64, 32, 16, 8, 4, 2, 1, 0) \
  X(block_matrix_3x3_64x64x16_lean, apple, true, 3, 1, 64, 64, 16, 8, 4, 2, 1, 0) \
  X(block_matrix_3x3_s2_32x32x16_lean, apple, true, 3, 2, 32, 32, 16, 8, 2, 4, 1, 0) \
  X(block_matrix_expand_3x3_64x16_lean, apple, false, 3, 1, 64, 0, 16, 8, 4, 2, 1, 0) \
  X(block_matrix_expand_3x3_s2_32x16_lean, apple, false, 3, 2, 32, 0, 16, 8, 4, 2, 1, 0) \
  X(block_matrix_expand_5x5_64x16_lean, apple, false, 5, 1, 64, 0, 16, 8, 4, 2, 1, 0)

#define BLOCK_ROUND_UP(count, step) (((count) + (step) - 1) / (step) * (step))
#define BLOCK_SPAN(outputs, TAPS, STRIDE) (((outputs) - 1) * STRIDE + TAPS)
#define BLOCK_PIXELS(TAPS, STRIDE, BM) \
  (BLOCK_SPAN(BLOCK_WIDTH, TAPS, STRIDE) * BLOCK_SPAN(BM / BLOCK_WIDTH, TAPS, STRIDE))
// An expansion has 4 SIMD groups above one another, which take turns at bands of 16 pixels.
#define BLOCK_ROWS(TAPS, STRIDE, BM, KS, CROP) \
  (CROP > 0 ? BM * STRIDE * STRIDE \
            : BLOCK_ROUND_UP(BLOCK_PIXELS(TAPS, STRIDE, BM), KS > 0 ? 64 : 4))
// On NVIDIA's GPUs a slot between two pixels puts them in different banks.
#define BLOCK_PITCH(LEAN, bytes, BK) (BK * bytes / 16 + (LEAN ? 0 : 1))
// A chunk's depthwise taps, their bias, and the expansion's, in float32.
#define BLOCK_RECORD_SLOTS(TAPS, BK) ((TAPS * TAPS + 2) * BK / 4)

// Threadgroup memory has the patch, which the expansion's stages fill first; the projection's
// stage, through which lean tiles pass their sums first; a record; and the patch's offsets in x.
#define BLOCK_PATCH_SLOTS(LEAN, bytes, TAPS, STRIDE, BM, BK, KS, STAGES, CROP) \
  BLOCK_ROUND_UP(MATRIX_LARGER( \
      (LEAN || CROP > 0 ? BLOCK_PIXELS(TAPS, STRIDE, BM) \
                        : BLOCK_ROWS(TAPS, STRIDE, BM, KS, CROP)) * \
          BLOCK_PITCH(LEAN, bytes, BK), \
      (LEAN ? 1 : STAGES) * \
          MATRIX_STAGE_SLOTS(bytes, BLOCK_ROWS(TAPS, STRIDE, BM, KS, CROP), BK, KS)), 8)
#define BLOCK_STAGE_SLOTS(LEAN, bytes, BM, BN, BK, KS, GROUPS) \
  MATRIX_LARGER(BN > 0 ? MATRIX_STAGE_SLOTS(bytes, BM, BN, BK) : 0, \
                LEAN && KS > 0 ? GROUPS * 32 : 0)
#define BLOCK_SLOTS(LEAN, bytes, TAPS, STRIDE, BM, BN, BK, KS, WM, WN, STAGES, CROP) \
  (MATRIX_BIAS_SLOTS(LEAN, bytes, BN) + \
   MATRIX_LARGER(BLOCK_PATCH_SLOTS(LEAN, bytes, TAPS, STRIDE, BM, BK, KS, STAGES, CROP) + \
                 BLOCK_STAGE_SLOTS(LEAN, bytes, BM, BN, BK, KS, WM * WN) + \
                 (LEAN ? 0 : BLOCK_RECORD_SLOTS(TAPS, BK)) + \
                 BLOCK_ROWS(TAPS, STRIDE, BM, KS, CROP) / 4, \
                 MATRIX_BANDS_SLOTS(LEAN, BN, WM, WN)))
