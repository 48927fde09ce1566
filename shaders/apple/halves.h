// Vectors that stay float16 in registers, and their arithmetic, which is for precision="fast".
// They also have fma(), + and *.
#pragma once

#include "access.h"

// Keeps an entry point on the platforms that compute in float16.
#define WITH_HALVES(...) __VA_ARGS__

typedef half2 Half2;
typedef half4 Half4;

METAL_FUNC float2 widened(Half2 value) { return float2(value); }
METAL_FUNC float4 widened(Half4 value) { return float4(value); }
METAL_FUNC Half2 narrowed(float2 value) { return half2(value); }
METAL_FUNC Half4 narrowed(float4 value) { return half4(value); }

// Four copies of a component. The index must be a constant once loops are unrolled.
METAL_FUNC Half4 broadcast(Half4 value, int index) { return half4(value[index]); }

// As read4_if(). An offset is a multiple of the vector's length.
METAL_FUNC Half2 read_halves2_if(bool wanted, Source<half> source, uint offset) {
  return as_type<half2>(zero_unless(wanted, load_bits<uint>(wanted, source, offset)));
}

METAL_FUNC Half4 read_halves4_if(bool wanted, Source<half> source, uint offset) {
  return as_type<half4>(zero_unless(wanted, load_bits<uint2>(wanted, source, offset)));
}
