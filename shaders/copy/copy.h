// The parameters of copy.metal.
#pragma once

#include "copy/walk.h"

// How many single elements, or fours, a thread moves.
#define COPY_SINGLES 8
#define COPY_FOURS 4

// Every padding mode in one formula: start + index * step is clamped, then wrapped, then mirrored.
struct CopyFold {
  uint pads;
  int start;
  int step;
  int highest;
  Divisor period;
  uint mirror;
  uint from;
};

struct CopyParams {
  uint first_group;
  uint threads;
  uint first;  // In the input.
  uint rank;
  CopyAxis axes[COPY_AXES];  // The fastest first. One that pads has its input stride in its fold.
  CopyFold folds[COPY_AXES];
  uint fills;  // Whether a clamped index gives `fill`.
  float fill;

  // One axis is cut into parts, and a thread takes the same index of each. `axes` has one part.
  uint cut;
  uint cut_size;
  CopyAxis part;
  CopyFold cut_fold;
};
