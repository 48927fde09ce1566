// Apple's memory access. Kernels reach memory only through these handles and by element offset,
// so that they also compile for languages without pointers.
#pragma once

#include <metal_stdlib>

using namespace metal;

#define CONSTANT(Type) constant Type&
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")

template <typename T>
struct Source {
  device const T* data;
};

template <typename T>
struct Sink {
  device T* data;
};

// Threadgroup memory, in slots of 16 bytes.
struct Shared {
  threadgroup float4* slots;
};

#include "position.h"

// A body may call this once it has done all that needs only constants. A platform can run that part
// before the inputs are ready.
METAL_FUNC void await_inputs() {}

// Moving the handle once lets later constant offsets become part of the load instruction.
template <typename T>
METAL_FUNC Source<T> advance(Source<T> source, uint offset) {
  source.data += offset;
  return source;
}

template <typename T>
METAL_FUNC float read(Source<T> source, uint offset) {
  return float(source.data[offset]);
}

// Every access to 4 elements is aligned to 4 elements.
template <typename T>
METAL_FUNC float4 read4(Source<T> source, uint offset) {
  return float4(*reinterpret_cast<device const vec<T, 4>*>(source.data + offset));
}

// Zero, without touching memory, unless `wanted`.
template <typename T>
METAL_FUNC float read_if(bool wanted, Source<T> source, uint offset) {
  return wanted ? read(source, offset) : 0.0f;
}

template <typename T>
METAL_FUNC float4 read4_if(bool wanted, Source<T> source, uint offset) {
  return wanted ? read4(source, offset) : float4(0.0f);
}

template <typename T>
METAL_FUNC void write(Sink<T> sink, uint offset, float value) {
  sink.data[offset] = T(value);
}

template <typename T>
METAL_FUNC void write4(Sink<T> sink, uint offset, float4 value) {
  *reinterpret_cast<device vec<T, 4>*>(sink.data + offset) = vec<T, 4>(value);
}

// For a kernel that reads what it is about to overwrite, or what an earlier launch left there.
template <typename T>
METAL_FUNC float read(Sink<T> sink, uint offset) {
  return float(sink.data[offset]);
}

template <typename T>
METAL_FUNC float4 read4(Sink<T> sink, uint offset) {
  return float4(*reinterpret_cast<device const vec<T, 4>*>(sink.data + offset));
}

METAL_FUNC float4 read_slot(Shared shared, uint slot) { return shared.slots[slot]; }

METAL_FUNC void write_slot(Shared shared, uint slot, float4 value) { shared.slots[slot] = value; }
