// Any smooth activation but tanh, for a kernel that finishes its sums a vector at a time in a loop.
#pragma once

#include "convolution/epilogue.h"
#include "elementwise/functions.h"
#include "elementwise/quick.h"

// All of these are for a result that is stored as T.
template <typename T>
METAL_FUNC float gelu(float value) {
  return sizeof(T) == 2 ? quickly<Opcode::gelu>(value, 0.0f) : smoothed(value, Smooth::gelu);
}

template <typename T>
METAL_FUNC float4 smoothed_as(float4 value, uint smooth) {
  if (smooth == uint(Smooth::hardswish)) return swished<true, T>(value);
  const bool is_gelu = smooth == uint(Smooth::gelu), is_silu = smooth == uint(Smooth::silu);
  if (SAVES_CODE) {
    // Mesa would unroll a plain count to 4.
    ROLLED for (uint c = smooth; c < smooth + 4; ++c) {
      const float x = value.x;
      value.x = is_gelu ? gelu<T>(x) : (is_silu ? at_least(x, -128.0f) : 1.0f) * logistic<T>(x);
      value = rotated(value);
    }
    return value;
  }
  if (is_silu) return swished<false, T>(value);
  return is_gelu ? float4(gelu<T>(value.x), gelu<T>(value.y), gelu<T>(value.z), gelu<T>(value.w))
                 : float4(logistic<T>(value.x), logistic<T>(value.y), logistic<T>(value.z),
                          logistic<T>(value.w));
}

// store(), for a layer with such an activation. `residual` is an offset, or ABSENT.
template <typename T>
METAL_FUNC void store_smoothed(Epilogue<T> e, uint offset, uint residual, float4 value) {
  if (e.p.has_residual != 0) value += read4_if(residual != ABSENT, e.residual, residual);
  write4(e.y, offset, smoothed_as<T>(value, e.p.smooth));
}
