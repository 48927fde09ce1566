// The parameters and variants of depthwise_general.metal.
#pragma once

#include "convolution/params.h"

struct DepthwiseGeneralParams {
  uint first_group;
  Conv conv;
  EpilogueParams epilogue;
  Divisor blocks;  // Of a pixel's channels, a thread for each.
  uint channels;
};

// Multiplier (0: any, with any channel count).
#define DEPTHWISE_GENERAL_VARIANTS(X) \
  X(depthwise_general, all, 0) \
  X(depthwise_general_m1, all, 1) \
  X(depthwise_general_m2, all, 2) \
  X(depthwise_general_m4, all, 4)
#define DEPTHWISE_GENERAL_VOLUME_VARIANTS(X) X(depthwise_volume_general, all, 0)
