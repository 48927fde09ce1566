// The buffers, parameters and variants of pooling.metal.
#pragma once

#include "divisor.h"

#define POOLING_BUFFERS(READ, WRITE, In, Out) READ(0, In, x) WRITE(1, Out, y)

struct PoolingAxis {
  Divisor tiles;
  Divisor dilation;
  int size;
  int stride;
  int before;
  int inputs;
  int outputs;
  int first_counted;  // An average divides by the number of its taps from here
  int end_counted;    // to before here.
};

struct PoolingParams {
  uint first_group;
  uint batch;
  uint channels;
  Divisor blocks;  // Of a pixel's channels, a thread for each.
  PoolingAxis rows;
  PoolingAxis columns;
};

// Method, channels a thread, outputs down and across, and for a square its size and stride. Each
// has entry points that start with max_ and with average_.
#define POOLING_VARIANTS(X)                                \
  X(pool_general, all, general, float4, 1, 1, 1, 1)        \
  X(pool_single_general, all, general, float, 1, 1, 1, 1)  \
  X(pool_3x3_s2, all, square, float4, 2, 1, 3, 2)          \
  X(pool_3x3_s1, all, square, float4, 4, 1, 3, 1)          \
  X(pool_single_2x2_s2, all, square, float, 4, 1, 2, 2)    \
  X(pool_single_3x3_s2, all, square, float, 4, 1, 3, 2)    \
  X(pool_single_3x3_s1, all, square, float, 8, 1, 3, 1)    \
  X(pool_sliding_2x4, apple, sliding, float4, 2, 4, 1, 1)  \
  X(pool_sliding_4x4, nvidia, sliding, float4, 4, 4, 1, 1) \
  X(pool_single_sliding, all, sliding, float, 8, 4, 1, 1)

enum class PoolingMethod { general, square, sliding };
