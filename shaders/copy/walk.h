// What both copy families are given: two buffers, and the axes that their work is numbered along.
#pragma once

#include "divisor.h"

#define COPY_BUFFERS(READ, WRITE, In, Out) READ(0, In, x) WRITE(1, Out, y)

// Entry points are named for the input's type and then the output's.
#define COPY_TYPES(X) \
  X(f32_f32, float, float) X(f32_f16, float, half) X(f16_f32, half, float) X(f16_f16, half, half)

#define COPY_AXES 6

// A negative stride wraps around.
struct CopyAxis {
  Divisor size;
  uint from;
  uint to;
};
