// The buffers and parameters of convert.metal.
#pragma once

#include "divisor.h"

#define CONVERT_BUFFERS(READ, WRITE, In, Out) READ(0, In, x) WRITE(1, Out, y)

// A transposition's square tile, in pixels and in channels.
#define TRANSPOSE_TILE 32

// Where element (image, pixel, slice, component) of a tensor is.
struct Strides {
  uint image;
  uint pixel;
  uint slice;
  uint component;
  uint padded;   // Whether the last slice has all 4 components.
  uint aligned;  // Whether a whole slice can be accessed at once.
};

struct ConvertParams {
  uint first_group;
  uint batch;
  uint pixels;
  uint channels;
  Divisor slice_tiles;
  Divisor pixel_tiles;
  Strides from;
  Strides to;
};
