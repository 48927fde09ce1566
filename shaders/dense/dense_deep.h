// The parameters and variants of dense_deep.metal.
#pragma once

#include "convolution/params.h"

struct DeepParams {
  uint first_group;
  EpilogueParams epilogue;
  Divisor blocks;  // Of the outputs.
  Divisor tiles;   // Of an image. Without gates the whole batch is one.
  uint pixels;     // In that image.
  uint inputs;
  uint outputs;
  uint x_pitch;
  uint y_pitch;
  uint weights_pitch;
};

// Pixels and slices of 4 outputs, for a threadgroup; its teams; fours of channels that a team loads
// together; whether the inputs have gates.
#define DENSE_DEEP_VARIANTS(X)                    \
  X(deep_2x16_64, nvidia, 2, 4, 64, 4, false)     \
  X(deep_4x16_32, nvidia, 4, 4, 32, 2, false)     \
  X(deep_4x16_64, nvidia, 4, 4, 64, 4, false)     \
  X(deep_4x32_8, nvidia, 4, 8, 8, 3, false)       \
  X(deep_4x32_16, nvidia, 4, 8, 16, 2, false)     \
  X(deep_4x32_32, nvidia, 4, 8, 32, 3, false)     \
  X(deep_7x16_32, nvidia, 7, 4, 32, 2, false)     \
  X(deep_7x32_16, nvidia, 7, 8, 16, 3, false)     \
  X(deep_7x32_32, nvidia, 7, 8, 32, 3, false)     \
  X(deep_1x16_32_lean, apple, 1, 4, 32, 2, false) \
  X(deep_4x16_32_lean, apple, 4, 4, 32, 1, false) \
  X(deep_4x32_8_lean, apple, 4, 8, 8, 1, false)

#define DENSE_DEEP_GATED_VARIANTS(X)               \
  X(deep_gated_4x16_32, nvidia, 4, 4, 32, 2, true) \
  X(deep_gated_4x32_8, nvidia, 4, 8, 8, 2, true)   \
  X(deep_gated_4x32_16, nvidia, 4, 8, 16, 3, true) \
  X(deep_gated_4x32_32, nvidia, 4, 8, 32, 3, true) \
  X(deep_gated_7x16_32, nvidia, 7, 4, 32, 2, true) \
  X(deep_gated_7x16_64, nvidia, 7, 4, 64, 2, true) \
  X(deep_gated_4x16_32_lean, apple, 4, 4, 32, 1, true)

// An odd number of pixels apart, neighbouring teams' sums lie in different banks.
#define DEEP_PITCH(PIXELS, SLICES) ((PIXELS | 1) * SLICES)
