// The buffers and parameters of convert.metal.
#pragma once

#include "divisor.h"

#define CONVERT_BUFFERS(READ, WRITE, In, Out) READ(0, In, x) WRITE(1, Out, y)

// Where the 4 channels at (image, pixel, slice) of a tensor are.
struct Strides {
  uint image;
  uint pixel;
  uint slice;
  uint padded;   // Whether the last slice has all 4 components.
  uint aligned;  // Whether a whole slice can be accessed at once.
};

struct ConvertParams {
  uint first_group;
  uint batch;
  uint channels;
  Divisor slices;
  Divisor pixels;
  Strides from;
  Strides to;
};
