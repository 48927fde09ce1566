// The buffers of winograd_outputs.metal.
#pragma once

#include "dense/winograd_params.h"

#define WINOGRAD_OUTPUT_BUFFERS(READ, WRITE, In, Out)                                    \
  READ(0, In, x) READ(1, float, taps) READ(2, float, bias) READ(3, Out, residual)        \
  WRITE(4, Out, y) READ(5, float, products)
