// NVIDIA's float16 vectors: the counterpart of shaders/apple/halves.h. An instruction takes a pair.
#pragma once

#include "access.h"

#define WITH_HALVES(...) __VA_ARGS__

// As bits, since the compiler would take a half2 apart and join it again around every branch.
struct Half2 {
  uint bits;
};

struct alignas(8) Half4 {
  Half2 low, high;
};

METAL_FUNC half2 native(Half2 value) { return reinterpret_cast<const half2&>(value.bits); }
METAL_FUNC Half2 from_native(half2 value) { return {reinterpret_cast<const uint&>(value)}; }

METAL_FUNC Half2 fma(Half2 a, Half2 b, Half2 c) {
  return from_native(__hfma2(native(a), native(b), native(c)));
}
METAL_FUNC Half2 operator+(Half2 a, Half2 b) { return from_native(native(a) + native(b)); }
METAL_FUNC Half2 operator*(Half2 a, Half2 b) { return from_native(native(a) * native(b)); }

METAL_FUNC Half4 fma(Half4 a, Half4 b, Half4 c) {
  return {fma(a.low, b.low, c.low), fma(a.high, b.high, c.high)};
}
METAL_FUNC Half4 operator+(Half4 a, Half4 b) { return {a.low + b.low, a.high + b.high}; }
METAL_FUNC Half4 operator*(Half4 a, Half4 b) { return {a.low * b.low, a.high * b.high}; }

METAL_FUNC float2 widened(Half2 value) { return __half22float2(native(value)); }

METAL_FUNC float4 widened(Half4 value) {
  const float2 low = widened(value.low), high = widened(value.high);
  return {low.x, low.y, high.x, high.y};
}

METAL_FUNC Half2 narrowed(float2 value) { return from_native(__floats2half2_rn(value.x, value.y)); }

METAL_FUNC Half4 narrowed(float4 value) {
  return {narrowed(float2(value.x, value.y)), narrowed(float2(value.z, value.w))};
}

METAL_FUNC Half4 broadcast(Half4 value, int index) {
  const half2 pair = native({index < 2 ? value.low.bits : value.high.bits});
  const Half2 both = from_native(index % 2 == 0 ? __low2half2(pair) : __high2half2(pair));
  return {both, both};
}

// As bits, of which the compiler can see that a pair that is joined again has not moved.
METAL_FUNC uint element(Half4 value, int index) {
  return (index < 2 ? value.low.bits : value.high.bits) >> index % 2 * 16 & 0xffff;
}

METAL_FUNC Half4 joined(uint x, uint y, uint z, uint w) { return {{x | y << 16}, {z | w << 16}}; }

METAL_FUNC Half2 at_least(Half2 value, float low) {
  return from_native(__hmax2_nan(native(value), __float2half2_rn(low)));
}

METAL_FUNC Half4 at_least(Half4 value, float low) {
  return {at_least(value.low, low), at_least(value.high, low)};
}

METAL_FUNC Half2 at_most(Half2 value, float high) {
  return from_native(__hmin2_nan(native(value), __float2half2_rn(high)));
}

METAL_FUNC Half4 at_most(Half4 value, float high) {
  return {at_most(value.low, high), at_most(value.high, high)};
}

METAL_FUNC Half2 read_halves2_if(bool wanted, Source<half> source, uint offset) {
  uint bits = 0;
  if (wanted) bits = *reinterpret_cast<const uint*>(source.data + offset);
  return {bits};
}

METAL_FUNC Half4 read_halves4_if(bool wanted, Source<half> source, uint offset) {
  uint2 bits = {};
  if (wanted) bits = *reinterpret_cast<const uint2*>(source.data + offset);
  return {{bits.x}, {bits.y}};
}

METAL_FUNC void write_halves(Sink<half> sink, uint offset, Half2 value) {
  *reinterpret_cast<uint*>(sink.data + offset) = value.bits;
}

METAL_FUNC void write_halves(Sink<half> sink, uint offset, Half4 value) {
  *reinterpret_cast<uint2*>(sink.data + offset) = {value.low.bits, value.high.bits};
}

METAL_FUNC void write_halves(Sink<half> sink, uint offset, Half4 first, Half4 second) {
  *reinterpret_cast<int4*>(sink.data + offset) = {int(first.low.bits), int(first.high.bits),
                                                  int(second.low.bits), int(second.high.bits)};
}
