// NVIDIA's instructions for shaders/arithmetic.h.
#pragma once

#include "access.h"

METAL_FUNC float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

METAL_FUNC float min_or_nan(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

METAL_FUNC float at_least(float value, float low) { return max_or_nan(value, low); }

METAL_FUNC float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

METAL_FUNC float rough_exp2(float value) { return fast::exp2(value); }

METAL_FUNC float rough_log2(float value) { return __log2f(value); }

METAL_FUNC float rough_sqrt(float value) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(value));
  return value;
}
