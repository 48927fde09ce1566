// Lets one body add up products along input channels, in float32 or, if FAST, in float16.
#pragma once

#include "halves.h"
#include "vectors.h"

// A Four is 4 input channels or their weights. A Sum in float16 is 4 runs, one for each component.
template <bool FAST>
struct Arithmetic {
  typedef float4 Four;
  typedef float Sum;
};

template <>
struct Arithmetic<true> {
  typedef Half4 Four;
  typedef Half4 Sum;
};

METAL_FUNC void set_four(thread float4& four, float4 values) { four = values; }
METAL_FUNC void set_four(thread Half4& four, float4 values) { four = narrowed(values); }

// What a sum starts as, and what it comes to.
METAL_FUNC void restart(thread float& sum, float bias) { sum = bias; }
METAL_FUNC void restart(thread Half4& sum, float) { sum = narrowed(float4(0.0f)); }
METAL_FUNC float total(float sum, float) { return sum; }
METAL_FUNC float total(Half4 sum, float bias) {
  const float4 runs = widened(sum);
  return bias + runs.x + runs.y + runs.z + runs.w;
}

METAL_FUNC float add_products(float sum, float4 a, float4 b) {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

template <typename Four>
METAL_FUNC Four add_products(Four sum, Four a, Four b) {
  return fma(a, b, sum);
}
