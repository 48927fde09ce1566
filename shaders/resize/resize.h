// The buffers, parameters and variants of resize.metal.
#pragma once

#include "divisor.h"

#define RESIZE_BUFFERS(READ, WRITE, In, Out) \
  READ(0, In, x) WRITE(1, Out, y) READ(2, float, rows) READ(3, float, columns)

// A line is a row of the output. Lines are counted over all the images.
struct ResizeParams {
  uint first_group;
  uint lines;
  uint line_length;  // In elements, as is the next.
  uint in_length;
  uint in_height;
  Divisor blocks;  // Of a line, a thread for each.
  Divisor channels;
  Divisor out_height;
};

// Whether it is linear, whether a thread's 4 elements are always of one pixel, its lines, and the
// rows of the input that it loads together.
#define RESIZE_VARIANTS(X)                       \
  X(resize_nearest, false, true, 4, 4)           \
  X(resize_nearest_single, false, false, 4, 4)   \
  X(resize_linear_1, true, true, 1, 2)           \
  X(resize_linear_2, true, true, 2, 3)           \
  X(resize_linear_8, true, true, 8, 6)           \
  X(resize_linear_single_1, true, false, 1, 2)   \
  X(resize_linear_single_2, true, false, 2, 3)   \
  X(resize_linear_single_16, true, false, 16, 4)
