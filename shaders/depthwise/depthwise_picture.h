// The parameters and variants of depthwise_picture.metal.
#pragma once

#include "convolution/params.h"

struct DepthwisePictureParams {
  uint first_group;
  Conv conv;
  EpilogueParams epilogue;
};

// Channels, multiplier, kernel size, tile rows, tile vectors.
#define DEPTHWISE_PICTURE_VARIANTS(X)             \
  X(depthwise_grey_3x3, all, 1, 1, 3, 4, 1)       \
  X(depthwise_grey_5x5, nvidia, 1, 1, 5, 4, 1)    \
  X(depthwise_grey_5x5_2x4, apple, 1, 1, 5, 2, 1) \
  X(depthwise_rgb_5x5_2x4, apple, 3, 1, 5, 2, 1)  \
  X(depthwise_rgb_3x3, all, 3, 1, 3, 4, 1)        \
  X(depthwise_rgb_3x3_m2, nvidia, 3, 2, 3, 4, 2)
