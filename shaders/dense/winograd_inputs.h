// The buffers of winograd_inputs.metal.
#pragma once

#include "dense/winograd_params.h"

#define WINOGRAD_INPUT_BUFFERS(READ, WRITE, In, Out) READ(0, In, x) WRITE(1, float, points)
