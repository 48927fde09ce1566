// The smooth activations that are short enough to inline for each output of a register tile.
#pragma once

#include "arithmetic.h"
#include "convolution/smooth.h"

#define LOG2_OF_E 1.44269504f

METAL_FUNC float hard_swish(float value) {
  const float bounded = at_least(value, -3.0f), shifted = bounded + 3.0f;
  return bounded * ((shifted < 6.0f ? shifted : 6.0f) * (1.0f / 6.0f));
}

// These two are for a result that is stored as T.
template <typename T>
METAL_FUNC float logistic(float value) {
  return reciprocal(1.0f +
                    (sizeof(T) == 2 ? rough_exp2(-value * LOG2_OF_E) : precise::exp(-value)));
}

template <typename T>
METAL_FUNC float swish(float value) {
  return at_least(value, -128.0f) * logistic<T>(value);
}

template <bool HARD, typename T>
METAL_FUNC float swished(float value) {
  return HARD ? hard_swish(value) : swish<T>(value);
}

template <bool HARD, typename T>
METAL_FUNC float2 swished(float2 value) {
  return float2(swished<HARD, T>(value.x), swished<HARD, T>(value.y));
}

template <bool HARD, typename T>
METAL_FUNC float4 swished(float4 value) {
  return float4(swished<HARD, T>(value.x), swished<HARD, T>(value.y), swished<HARD, T>(value.z),
                swished<HARD, T>(value.w));
}

// `smooth` is none, hard-swish or, on a platform that INLINES_SILU, that.
template <typename T, typename V, int COUNT>
METAL_FUNC void apply_swish(thread V (&values)[COUNT], uint smooth) {
  if (smooth == uint(Smooth::hardswish)) {
    UNROLL for (int i = 0; i < COUNT; ++i) values[i] = swished<true, T>(values[i]);
  } else if (INLINES_SILU && smooth != 0) {
    UNROLL for (int i = 0; i < COUNT; ++i) values[i] = swished<false, T>(values[i]);
  }
}
