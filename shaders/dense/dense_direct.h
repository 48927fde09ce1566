// The parameters and variants of dense_direct.metal.
#pragma once

#include "dense/gemm_params.h"

struct DirectParams {
  uint first_group;
  EpilogueParams epilogue;
  Blocks blocks;
  ColumnList columns;
  Gemm gemm;
};

// Where the weights are read from.
#define FROM_device 0
#define FROM_threadgroup 1
#define FROM_constant 2

// Pixels, slices of 4 outputs, aligned input channels, no window, source of the weights, fours of
// channels that are loaded together.
#define DENSE_DIRECT_VARIANTS(X)                                        \
  X(direct_any_1x1, all, 1, 1, false, false, device, 1)                 \
  X(direct_any_4x2, all, 4, 2, false, false, device, 1)                 \
  X(direct_2x1, all, 2, 1, true, false, device, 1)                      \
  X(direct_4x2, all, 4, 2, true, false, device, 1)                      \
  X(direct_pointwise_2x1, all, 2, 1, true, true, device, 1)             \
  X(direct_pointwise_4x2, all, 4, 2, true, true, device, 1)             \
  X(direct_staged_any_2x4, all, 2, 4, false, false, threadgroup, 1)     \
  X(direct_staged_2x4, all, 2, 4, true, false, threadgroup, 1)          \
  X(direct_staged_pointwise_2x4, all, 2, 4, true, true, threadgroup, 1) \
  X(direct_constant_any_2x1, all, 2, 1, false, false, constant, 1)      \
  X(direct_constant_2x1, all, 2, 1, true, false, constant, 2)           \
  X(direct_constant_pointwise_1x1, all, 1, 1, true, true, constant, 4)
#define DIRECT_STAGED_ROWS 64

// Pixels, slices, aligned input channels.
#define DIRECT_VOLUME_VARIANTS(X) \
  X(direct_volume_any_1x1, all, 1, 1, false) \
  X(direct_volume_4x2, all, 4, 2, true)

// Pixels and slices.
#define DIRECT_RGB_VARIANTS(X)            \
  X(direct_constant_rgb_1x1, all, 1, 1)   \
  X(direct_constant_rgb_1x4, all, 1, 4)

#define CONSTANT_CONV_BUFFERS(READ, WRITE, In, Out) \
  READ(0, In, x)                                    \
  READ##_TABLE(1, weights) READ(2, float, bias) READ(3, Out, residual) WRITE(4, Out, y)
