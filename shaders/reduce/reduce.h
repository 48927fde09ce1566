// The buffers and parameters of reduce.metal.
#pragma once

#include "reduce/teams.h"

// A split launch leaves each group's parts side by side, for another to reduce.
#define REDUCE_BUFFERS(READ, WRITE, In, Out) READ(0, In, x) WRITE(1, Out, y) WRITE(2, float, parts)

struct ReduceParams {
  uint first_group;
  Teams teams;
  uint is_extreme;
  uint squares;  // Each term.
  uint roots;    // The result.
  float factor;  // On a sum. An extreme is the largest of factor * x, times factor.
};
