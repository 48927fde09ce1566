// The buffers and parameters of normalize.metal.
#pragma once

#include "reduce/teams.h"

// Split groups take two launches. The first leaves a center and a spread for each part of each
// group. The second joins them and writes the output.
#define NORMALIZE_BUFFERS(READ, WRITE, In, Out) \
  READ(0, In, x) READ(1, In, scale) READ(2, In, shift) WRITE(3, Out, y) WRITE(4, float, parts)

struct Formula {
  uint takes_log;
  uint has_scale;
  uint has_shift;
  float eps;
  float share;  // 1 over a group's size.
};

struct NormalizeParams {
  uint first_group;
  Formula formula;
  Teams teams;
  uint parts_each;  // That a member joins. It is 0 unless this is a second launch.
};

// A threadgroup takes 4 runs of short rows, of at most 4 elements for each thread.
#define SHORT_THREADS 128
#define SHORT_SLOTS (5 * SHORT_THREADS)

struct ShortRowsParams {
  uint first_group;
  Formula formula;
  uint elements;
  Divisor width;
  uint rows;  // In a run: at most one for each thread.
};
