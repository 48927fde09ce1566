// Lets one body work on single channels (V = float), on pairs (float2) or on fours (float4). V may
// also be one of the vectors of halves.h.
#pragma once

#include "common.h"
#include "halves.h"

// The first argument only selects the overload.
template <typename T>
METAL_FUNC float read_like(float, bool wanted, Source<T> source, uint offset) {
  return read_if(wanted, source, offset);
}

template <typename T>
METAL_FUNC float2 read_like(float2, bool wanted, Source<T> source, uint offset) {
  return read2_if(wanted, source, offset);
}

template <typename T>
METAL_FUNC float4 read_like(float4, bool wanted, Source<T> source, uint offset) {
  return read4_if(wanted, source, offset);
}

METAL_FUNC Half2 read_like(Half2, bool wanted, Source<half> source, uint offset) {
  return read_halves2_if(wanted, source, offset);
}

METAL_FUNC Half4 read_like(Half4, bool wanted, Source<half> source, uint offset) {
  return read_halves4_if(wanted, source, offset);
}

template <typename V, typename T>
METAL_FUNC V read_like(V like, Source<T> source, uint offset) {
  return read_like(like, true, source, offset);
}

template <typename T>
METAL_FUNC float read_like(float, Source<T> source, uint offset) {
  return read(source, offset);
}

template <typename T>
METAL_FUNC float4 read_like(float4, Source<T> source, uint offset) {
  return read4(source, offset);
}

template <typename V, typename T>
METAL_FUNC V read_vector(Source<T> source, uint offset) {
  return read_like(V(), source, offset);
}

template <typename V, typename T>
METAL_FUNC V read_vector(Source<T> source, uint offset, bool wanted) {
  return read_like(V(), wanted, source, offset);
}

// read_vector() of each. A platform without PREDICATES_LOADS overloads this for its Source.
template <typename V, typename Handle, int COUNT>
METAL_FUNC void read_together(thread V (&values)[COUNT], Handle source,
                              thread const uint (&offsets)[COUNT],
                              thread const bool (&wanted)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; ++i) values[i] = read_vector<V>(source, offsets[i], wanted[i]);
}

template <typename T>
METAL_FUNC void write_vector(Sink<T> sink, uint offset, float value) {
  write(sink, offset, value);
}

METAL_FUNC void write_vector(Sink<float> sink, uint offset, float2 value) {
  write2(sink, offset, value);
}

template <typename T>
METAL_FUNC void write_vector(Sink<T> sink, uint offset, float4 value) {
  write4(sink, offset, value);
}

METAL_FUNC void write_vector(Sink<half> sink, uint offset, Half2 value) {
  write_halves(sink, offset, value);
}

METAL_FUNC void write_vector(Sink<half> sink, uint offset, Half4 value) {
  write_halves(sink, offset, value);
}

// Wide has V's components in float32, and Held has them as a tensor of T does. A load into Held
// needs no conversion, which would have to wait for it.
template <typename V, typename T>
struct Forms {
  typedef V Wide;
  typedef V Held;
};

template <>
struct Forms<float2, half> {
  typedef float2 Wide;
  typedef Half2 Held;
};

template <>
struct Forms<Half2, half> {
  typedef float2 Wide;
  typedef Half2 Held;
};

template <>
struct Forms<float4, half> {
  typedef float4 Wide;
  typedef Half4 Held;
};

template <>
struct Forms<Half4, half> {
  typedef float4 Wide;
  typedef Half4 Held;
};

// Converts between those forms, or fills a vector with one value.
template <typename V>
METAL_FUNC void assign(thread V& to, V from) {
  to = from;
}
METAL_FUNC void assign(thread float4& to, float from) { to = float4(from); }
METAL_FUNC void assign(thread float2& to, Half2 from) { to = widened(from); }
METAL_FUNC void assign(thread float4& to, Half4 from) { to = widened(from); }
METAL_FUNC void assign(thread Half2& to, float2 from) { to = narrowed(from); }
METAL_FUNC void assign(thread Half4& to, float4 from) { to = narrowed(from); }

template <typename To, typename From>
METAL_FUNC To converted(From from) {
  To to;
  assign(to, from);
  return to;
}
