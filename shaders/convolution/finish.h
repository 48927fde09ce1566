// The buffers and parameters of finish.metal.
#pragma once

#include "convolution/params.h"

#define SUM_BUFFERS(READ, WRITE, In, Out) \
  READ(0, float, partials) READ(1, float, bias) READ(2, Out, residual) WRITE(3, Out, y)
#define SMOOTH_BUFFERS(READ, WRITE, In, Out) WRITE(0, Out, y)

struct FinishParams {
  uint first_group;
  EpilogueParams epilogue;
  uint pixels;
  uint channels;
  uint y_pitch;
  Divisor blocks;  // Of a pixel's channels, a thread for each.
  uint splits;
};
