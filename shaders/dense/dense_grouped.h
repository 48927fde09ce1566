// The parameters and variants of dense_grouped.metal.
#pragma once

#include "convolution/params.h"

struct GroupedParams {
  uint first_group;
  Conv conv;
  EpilogueParams epilogue;
  Divisor channels;
  uint group_pitch;  // In a row of weights.
  int strip_rows;
};

#define GROUPED_THREADS 64

// Input channels of a group, columns of a strip, float16 arithmetic.
#define DENSE_GROUPED_VARIANTS(X)            \
  X(grouped4_3x3_4, apple, 4, 4, false)      \
  X(grouped4_3x3_7, nvidia, 4, 7, false)     \
  X(grouped8_3x3_7, nvidia, 8, 7, false)     \
  X(grouped4_fast_3x3_3, apple, 4, 3, true)  \
  X(grouped4_fast_3x3_7, nvidia, 4, 7, true) \
  X(grouped8_fast_3x3_7, nvidia, 8, 7, true)
