// Apple's memory access. Kernels reach memory only through these handles and by element offset,
// so that they also compile for languages without pointers.
#pragma once

#include <metal_stdlib>

using namespace metal;

#define CONSTANT(Type) constant Type&
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")
// For a flag that is 0, or rarely 1. Mesa would make selects of an `if`, at a cost to every layer.
#define IF_RARE(flag) ROLLED for (uint turn = 0; turn < (flag); ++turn)

// Whether a thread has the registers to load all its weights before it needs them.
#define PRELOADS_WEIGHTS false
// Whether a loop should load its next turn's inputs, rather than leave the wait to other threads.
#define LOADS_AHEAD false
// Whether a load takes a condition for free. If not, an image's interior is worth its own path.
#define PREDICATES_LOADS false
// Whether the instruction cache is so small that rare steps should be loops.
#define SAVES_CODE true
// Whether a register tile has room for an exponential for each output. See Limits::inlines_silu.
#define INLINES_SILU false

// A load takes a buffer's address, which all threads share, and one register of offset. A thread's
// own pointer would take two, and several instructions to move.
template <typename T>
struct Source {
  device const T* data;
  uint first;
};

template <typename T>
struct Sink {
  device T* data;
};

// Threadgroup memory, in slots of 16 bytes.
struct Shared {
  threadgroup float4* slots;
};

#include "constant_table.h"
#include "position.h"

// Its size is in its type, so that the compiler may preload it.
struct TableSlots {
  float4 slots[TABLE_SLOTS];
};

struct Table {
  constant TableSlots* data;
  uint first;
};

// A body may call this once it has done all that needs only constants. A platform can run that part
// before the inputs are ready.
METAL_FUNC void await_inputs() {}

template <typename T>
METAL_FUNC Source<T> advance(Source<T> source, uint offset) {
  source.first += offset;
  return source;
}

template <typename T>
METAL_FUNC Sink<T> advance(Sink<T> sink, uint offset) {
  sink.data += offset;
  return sink;
}

// Either way, and even past the buffer's start, if no load that is wanted goes there.
template <typename T>
METAL_FUNC Source<T> displace(Source<T> source, int offset) {
  return advance(source, uint(offset));
}

// A hint that the element will soon be read.
template <typename T>
METAL_FUNC void prefetch(Source<T>, uint) {}

// The bits of a V whose elements are stored as T. Left so, float16 takes half the registers, and an
// FMA converts it for nothing.
template <typename V, typename T>
struct Stored {
  typedef V Bits;
};

template <>
struct Stored<float, half> {
  typedef ushort Bits;
};

template <>
struct Stored<float2, half> {
  typedef uint Bits;
};

template <>
struct Stored<float4, half> {
  typedef uint2 Bits;
};

METAL_FUNC float widened(float value) { return value; }
METAL_FUNC float2 widened(float2 value) { return value; }
METAL_FUNC float4 widened(float4 value) { return value; }
METAL_FUNC float widened(ushort bits) { return float(as_type<half>(bits)); }
METAL_FUNC float2 widened(uint bits) { return float2(as_type<half2>(bits)); }
METAL_FUNC float4 widened(uint2 bits) { return float4(as_type<half4>(bits)); }

// A load that is not wanted takes the buffer's first elements, to be thrown away. Behind a branch
// it would wait for memory by itself.
template <typename Bits, typename T>
METAL_FUNC Bits load_bits(bool wanted, Source<T> source, uint offset) {
  const uint element = source.first + offset;
  if (sizeof(T) == sizeof(float)) {
    return *reinterpret_cast<device const Bits*>(source.data + (wanted ? element : 0u));
  }
  // The instruction scales its offset by at least the size of a component of Bits.
  const uint index = element / uint(sizeof(Bits) / sizeof(T));
  return reinterpret_cast<device const Bits*>(source.data)[wanted ? index : 0u];
}

template <typename Bits>
METAL_FUNC Bits zero_unless(bool wanted, Bits bits) {
  return wanted ? bits : Bits(0);
}

// Zero unless `wanted`, and then `offset` may be anything.
template <typename T>
METAL_FUNC float read_if(bool wanted, Source<T> source, uint offset) {
  typedef typename Stored<float, T>::Bits Bits;
  return widened(zero_unless(wanted, load_bits<Bits>(wanted, source, offset)));
}

// Every access to a vector is aligned to its length.
template <typename T>
METAL_FUNC float2 read2_if(bool wanted, Source<T> source, uint offset) {
  typedef typename Stored<float2, T>::Bits Bits;
  return widened(zero_unless(wanted, load_bits<Bits>(wanted, source, offset)));
}

template <typename T>
METAL_FUNC float4 read4_if(bool wanted, Source<T> source, uint offset) {
  typedef typename Stored<float4, T>::Bits Bits;
  return widened(zero_unless(wanted, load_bits<Bits>(wanted, source, offset)));
}

template <typename T>
METAL_FUNC float read(Source<T> source, uint offset) {
  return float(source.data[source.first + offset]);
}

template <typename T>
METAL_FUNC float4 read4(Source<T> source, uint offset) {
  return float4(*reinterpret_cast<device const vec<T, 4>*>(source.data + (source.first + offset)));
}

METAL_FUNC uint read_bits(Source<uint> source, uint offset) {
  return source.data[source.first + offset];
}

// Apple's own form of the function in vectors.h: all the loads start before any is used.
template <typename V, typename T, int COUNT>
METAL_FUNC void read_together(thread V (&values)[COUNT], Source<T> source,
                              thread const uint (&offsets)[COUNT],
                              thread const bool (&wanted)[COUNT]) {
  typedef typename Stored<V, T>::Bits Bits;
  Bits bits[COUNT];
  UNROLL for (int i = 0; i < COUNT; ++i) bits[i] = load_bits<Bits>(wanted[i], source, offsets[i]);
  UNROLL for (int i = 0; i < COUNT; ++i) values[i] = widened(zero_unless(wanted[i], bits[i]));
}

template <typename T>
METAL_FUNC void write(Sink<T> sink, uint offset, float value) {
  sink.data[offset] = T(value);
}

METAL_FUNC void write2(Sink<float> sink, uint offset, float2 value) {
  *reinterpret_cast<device float2*>(sink.data + offset) = value;
}

METAL_FUNC void write4(Sink<float> sink, uint offset, float4 value) {
  *reinterpret_cast<device float4*>(sink.data + offset) = value;
}

METAL_FUNC void write4(Sink<half> sink, uint offset, float4 value) {
  *reinterpret_cast<device half4*>(sink.data + offset) = half4(value);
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

METAL_FUNC float read_float(Shared shared, uint element) {
  return reinterpret_cast<threadgroup float*>(shared.slots)[element];
}

METAL_FUNC Table advance(Table table, uint slots) {
  table.first += slots;
  return table;
}

METAL_FUNC float4 read_table(Table table, uint slot) {
  return table.data->slots[table.first + slot];
}
