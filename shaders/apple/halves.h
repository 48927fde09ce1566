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

METAL_FUNC half element(Half4 value, int index) { return value[index]; }
METAL_FUNC Half4 joined(half x, half y, half z, half w) { return half4(x, y, z, w); }

// NaN passes.
METAL_FUNC Half2 at_least(Half2 value, float low) {
  const half bound = half(low);
  return half2(value.x < bound ? bound : value.x, value.y < bound ? bound : value.y);
}

METAL_FUNC Half4 at_least(Half4 value, float low) {
  return half4(at_least(value.xy, low), at_least(value.zw, low));
}

METAL_FUNC Half4 at_most(Half4 value, float high) {
  const half bound = half(high);
  return half4(value.x > bound ? bound : value.x, value.y > bound ? bound : value.y,
               value.z > bound ? bound : value.z, value.w > bound ? bound : value.w);
}

// As read4_if(). An offset is a multiple of the vector's length.
METAL_FUNC Half2 read_halves2_if(bool wanted, Source<half> source, uint offset) {
  return as_type<half2>(zero_unless(wanted, load_bits<uint>(wanted, source, offset)));
}

METAL_FUNC Half4 read_halves4_if(bool wanted, Source<half> source, uint offset) {
  return as_type<half4>(zero_unless(wanted, load_bits<uint2>(wanted, source, offset)));
}

// As read_together() in access.h, with no conversion.
template <typename Bits, typename V, int COUNT>
METAL_FUNC void read_bits_together(thread V (&values)[COUNT], Source<half> source,
                                   thread const uint (&offsets)[COUNT],
                                   thread const bool (&wanted)[COUNT]) {
  Bits bits[COUNT];
  UNROLL for (int i = 0; i < COUNT; ++i) bits[i] = load_bits<Bits>(wanted[i], source, offsets[i]);
  UNROLL for (int i = 0; i < COUNT; ++i) values[i] = as_type<V>(zero_unless(wanted[i], bits[i]));
}

template <int COUNT>
METAL_FUNC void read_together(thread Half2 (&values)[COUNT], Source<half> source,
                              thread const uint (&offsets)[COUNT],
                              thread const bool (&wanted)[COUNT]) {
  read_bits_together<uint>(values, source, offsets, wanted);
}

template <int COUNT>
METAL_FUNC void read_together(thread Half4 (&values)[COUNT], Source<half> source,
                              thread const uint (&offsets)[COUNT],
                              thread const bool (&wanted)[COUNT]) {
  read_bits_together<uint2>(values, source, offsets, wanted);
}

METAL_FUNC void write_halves(Sink<half> sink, uint offset, Half2 value) {
  *reinterpret_cast<device half2*>(sink.data + offset) = value;
}

METAL_FUNC void write_halves(Sink<half> sink, uint offset, Half4 value) {
  *reinterpret_cast<device half4*>(sink.data + offset) = value;
}

// At a multiple of 8.
METAL_FUNC void write_halves(Sink<half> sink, uint offset, Half4 first, Half4 second) {
  const uint2 low = as_type<uint2>(first), high = as_type<uint2>(second);
  *reinterpret_cast<device uint4*>(sink.data + offset) = uint4(low.x, low.y, high.x, high.y);
}
