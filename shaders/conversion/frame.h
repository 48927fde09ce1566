// The buffers and parameters of frame.metal.
#pragma once

#include "divisor.h"

#define FRAME_BUFFERS(READ, WRITE, In, Out) READ(0, uint, x) WRITE(1, Out, y) READ(2, float, table)

// An output's index is (image, outer, inner), where one of the last two is its channel.
struct FrameParams {
  uint first_group;
  uint count;
  Divisor inner;
  Divisor outer;
  uint to_planes;
  uint first;  // These are in the input's bytes. A step backwards wraps around.
  uint image_step;
  uint outer_step;
  uint inner_step;
};
