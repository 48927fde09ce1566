// The buffers and parameters of squeeze_excite.metal.
#pragma once

#include "block/activation.h"
#include "convolution/params.h"

#define SQUEEZE_BUFFERS(READ, WRITE, In, Out) \
  READ(0, In, x) READ(1, In, weights) WRITE(2, float, parts)
#define EXCITE_BUFFERS(READ, WRITE, In, Out) \
  READ(0, float, parts) READ(1, In, weights) READ(2, float, bias) WRITE(3, Out, y)

#define EXCITE_THREADS 256
#define EXCITE_SLOTS (2 * EXCITE_THREADS)

// How a threadgroup adds up the rows of a matrix. Neighbouring threads take the neighbouring
// vectors of a row, and `teams` of them take turns at the rows.
struct RowSum {
  Divisor vectors;
  uint teams;
  uint pitch;
};

// A threadgroup has a block of the input's vectors, or of the output's, in one image.
struct ExciteParams {
  uint first_group;
  Divisor blocks;
  Divisor splits;  // Of an image's pixels.
  uint pixels;
  uint split_pixels;
  uint parts;     // Of each image's hidden values.
  uint channels;  // Of the input, or of the output.
  uint hidden;
  uint first_hidden_bias;
  uint y_pitch;
  RowSum first;
  RowSum second;
  InnerActivation inner;
  EpilogueParams epilogue;
};
