// The buffers and variants of winograd_fused.metal.
#pragma once

#include "dense/winograd_params.h"

#define WINOGRAD_FUSED_BUFFERS(READ, WRITE, In, Out)                              \
  READ(0, In, x) READ(1, float, taps) READ(2, float, bias) READ(3, Out, residual) \
  WRITE(4, Out, y) READ(5, float, weights)

// Stored type, TILES, OUTPUTS, WIDTH, SPLITS, DEPTH, AHEAD. In float16 NVIDIA's tensor cores are
// faster without Winograd's method.
#define WINOGRAD_FUSED_VARIANTS(X)                               \
  X(winograd4_fused_4x8, nvidia, float, 4, 8, 2, 2, 64, 4)       \
  X(winograd4_fused_4x16, nvidia, float, 4, 16, 4, 2, 64, 4)     \
  X(winograd4_fused_4x32, nvidia, float, 4, 32, 4, 1, 64, 4)     \
  X(winograd4_fused_8x16, nvidia, float, 8, 16, 2, 1, 32, 2)     \
  X(winograd4_fused_8x32, nvidia, float, 8, 32, 4, 1, 32, 2)     \
  X(winograd4_fused_8x64, nvidia, float, 8, 64, 4, 1, 64, 1)     \
  X(winograd4_fused_16x16, nvidia, float, 16, 16, 2, 1, 16, 2)   \
  X(winograd4_fused_6x16_lean, apple, float, 6, 16, 2, 1, 16, 1) \
  X(winograd4_fused_6x16_lean, apple, half, 6, 16, 2, 1, 16, 1)

// The same columns, for volumes.
#define WINOGRAD_FUSED_VOLUME_VARIANTS(X) \
  X(winograd4_volume_8x32, nvidia, float, 8, 32, 4, 1, 32, 2) \
  X(winograd4_volume_8x64, nvidia, float, 8, 64, 4, 1, 64, 1) \
  X(winograd4_volume_6x16_lean, apple, float, 6, 16, 2, 1, 16, 1)

#define FUSED_THREADS(WIDTH, OUTPUTS, SPLITS) (36 * (OUTPUTS) / (WIDTH) * (SPLITS))
// Slots from one point to the next. The padding puts a SIMD group's points in different banks.
#define FUSED_POINT_SLOTS(TILES, SPLITS, DEPTH) ((TILES) * (DEPTH) / 4 + (SPLITS) % 8)
// The same for the products, of each part of the depth. They take the points' place.
#define FUSED_PRODUCT_SLOTS(TILES, OUTPUTS) (((TILES) + 1) * (OUTPUTS) / 4)
#define FUSED_SLOTS(TILES, OUTPUTS, SPLITS, DEPTH)                                                \
  (36 * (FUSED_POINT_SLOTS(TILES, SPLITS, DEPTH) > (SPLITS) * FUSED_PRODUCT_SLOTS(TILES, OUTPUTS) \
             ? FUSED_POINT_SLOTS(TILES, SPLITS, DEPTH)                                            \
             : (SPLITS) * FUSED_PRODUCT_SLOTS(TILES, OUTPUTS)))
