// What every shader includes: its platform's entry points and accessors, and helpers upon them.
#pragma once

#include "divisor.h"
#include "entry.h"

// A variant's row names its platforms: all, apple or nvidia. ON_platforms(...) keeps its entry
// points in their builds alone. OpenCL's build is like NVIDIA's.
#define ON_all(...) __VA_ARGS__

// NAME_f32 and NAME_f16, for a body whose last template argument is the type that it stores.
#define BOTH_TYPES(name, BUFFERS, Params, ...)                                \
  KERNEL(name##_f32, BUFFERS, float, float, Params, ANY_THREADS, __VA_ARGS__) \
  KERNEL(name##_f16, BUFFERS, half, half, Params, ANY_THREADS, __VA_ARGS__)

#define BOTH_TYPES_SHARED(name, BUFFERS, Params, SLOTS, ...)                                \
  SHARED_KERNEL(name##_f32, BUFFERS, float, float, Params, ANY_THREADS, SLOTS, __VA_ARGS__) \
  SHARED_KERNEL(name##_f16, BUFFERS, half, half, Params, ANY_THREADS, SLOTS, __VA_ARGS__)

// NAME_f16 alone, for a body that computes with the vectors of halves.h.
#define FAST_KERNEL(name, BUFFERS, Params, ...) \
  WITH_HALVES(KERNEL(name##_f16, BUFFERS, half, half, Params, ANY_THREADS, __VA_ARGS__))

struct Division {
  uint quotient;
  uint remainder;
};

// Exact for n up to 2^31. GPUs have no integer divider.
METAL_FUNC Division divide(uint n, CONSTANT(Divisor) divisor) {
  const uint quotient = (mulhi(n, divisor.multiplier) + n) >> divisor.shift;
  const Division result = {quotient, n - quotient * divisor.value};
  return result;
}

METAL_FUNC uint thread_number(Position at) { return at.group * at.threads + at.tid; }

METAL_FUNC bool inside(int index, int size) { return uint(index) < uint(size); }

// An offset that no element has. Unlike a flag beside it, it takes no register of its own.
#define ABSENT 0xffffffffu

// The first `count` of 4 neighbouring elements, at any alignment. The other components are zero.
template <typename T>
METAL_FUNC float4 gather4(Source<T> source, uint offset, int count) {
  const Source<T> first = advance(source, offset);
  return float4(read_if(count > 0, first, 0), read_if(count > 1, first, 1),
                read_if(count > 2, first, 2), read_if(count > 3, first, 3));
}

// Brings the next component to the front, since a run-time component index would go through memory.
METAL_FUNC float4 rotated(float4 value) { return float4(value.y, value.z, value.w, value.x); }
