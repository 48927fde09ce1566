// The parameters and variants of transposed_thin.metal.
#pragma once

#include "transposed/params.h"

struct TransposedThinParams {
  uint first_group;
  Conv conv;
  EpilogueParams epilogue;
  Origin first;
};

// Stride, output channels, positions down.
#define TRANSPOSED_THIN_VARIANTS(X)        \
  X(transposed_thin_s2_o1, all, 2, 1, 1)   \
  X(transposed_thin_s2_o2, apple, 2, 2, 1) \
  X(transposed_thin_s2_o3, apple, 2, 3, 2) \
  X(transposed_thin_s2_o4, apple, 2, 4, 2) \
  X(transposed_thin_s3_o1, apple, 3, 1, 4) \
  X(transposed_thin_s4_o1, apple, 4, 1, 2)
