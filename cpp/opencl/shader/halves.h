// The counterpart of shaders/apple/halves.h. Arithmetic in float16 is an extension of OpenCL, so
// the kernels that need it are left out, and these vectors hold float32.
#pragma once

#include "access.h"

#define WITH_HALVES(...)

struct Half2 {
  float2 value;
};

struct Half4 {
  float4 value;
};

METAL_FUNC float2 widened(Half2 halves) { return halves.value; }
METAL_FUNC float4 widened(Half4 halves) { return halves.value; }
METAL_FUNC Half2 narrowed(float2 value) { return {value}; }
METAL_FUNC Half4 narrowed(float4 value) { return {value}; }

METAL_FUNC Half2 operator+(Half2 a, Half2 b) { return {a.value + b.value}; }
METAL_FUNC Half4 operator+(Half4 a, Half4 b) { return {a.value + b.value}; }

METAL_FUNC Half2 at_least(Half2 halves, float low) {
  return {halves.value < low ? float2(low) : halves.value};
}

METAL_FUNC Half4 at_least(Half4 halves, float low) {
  return {halves.value < low ? float4(low) : halves.value};
}

METAL_FUNC Half2 read_halves2_if(bool wanted, Source<half> source, uint offset) {
  return {read2_if(wanted, source, offset)};
}

METAL_FUNC Half4 read_halves4_if(bool wanted, Source<half> source, uint offset) {
  return {read4_if(wanted, source, offset)};
}

METAL_FUNC void write_halves(Sink<half> sink, uint offset, Half2 halves) {
  vstorea_half2(halves.value, 0, sink.data + offset);
}

METAL_FUNC void write_halves(Sink<half> sink, uint offset, Half4 halves) {
  write4(sink, offset, halves.value);
}

METAL_FUNC void write_halves(Sink<half> sink, uint offset, Half4 first, Half4 second) {
  write4(sink, offset, first.value);
  write4(sink, offset + 4, second.value);
}
