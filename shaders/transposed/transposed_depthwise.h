// The parameters and variants of transposed_depthwise.metal.
#pragma once

#include "transposed/params.h"

struct TransposedDepthwiseParams {
  uint first_group;
  Conv conv;
  EpilogueParams epilogue;
  Divisor blocks;  // Of a pixel's channels, a thread for each.
  PhaseAxis rows;
  PhaseAxis columns;
  Origin first;
};

// Vector, kernel size at stride 2 (0: any kernel and stride), positions down and across.
#define TRANSPOSED_DEPTHWISE_VARIANTS(X)                      \
  X(transposed_depthwise, all, float4, 0, 1, 1)               \
  X(transposed_depthwise_single, all, float, 0, 1, 1)         \
  X(transposed_depthwise_2x2_s2, all, float4, 2, 1, 1)        \
  X(transposed_depthwise_3x3_s2, all, float4, 3, 1, 2)        \
  X(transposed_depthwise_4x4_s2_1x1, all, float4, 4, 1, 1)    \
  X(transposed_depthwise_4x4_s2_2x2, apple, float4, 4, 2, 2)  \
  X(transposed_depthwise_4x4_s2_3x2, nvidia, float4, 4, 3, 2) \
  X(transposed_depthwise_4x4_s2_5x1, nvidia, float4, 4, 5, 1) \
  X(transposed_depthwise_single_4x4_s2, all, float, 4, 2, 1)
