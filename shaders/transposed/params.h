// What the transposed families' parameters share.
#pragma once

#include "convolution/params.h"

struct PhaseAxis {
  Divisor stride;
  int tap_step;    // From one tap of a phase to the next,
  int input_step;  // and how far back the input moves with it.
};

// The first position that is not all cropped away, where tiles count from.
struct Origin {
  int row;
  int column;
};
