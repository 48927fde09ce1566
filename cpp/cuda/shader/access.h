// NVIDIA's memory access: the counterpart of shaders/apple/access.h.
#pragma once

#include <metal_stdlib>

using namespace metal;

#define CONSTANT(Type) const Type&
#define PRELOADS_WEIGHTS true
#define LOADS_AHEAD true
#define PREDICATES_LOADS true
#define SAVES_CODE false
#define INLINES_SILU true
#define IF_RARE(flag) if ((flag) != 0)
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

template <typename T>
struct Source {
  const T* data;
};

template <typename T>
struct Sink {
  T* data;
};

struct Shared {
  float4* slots;
};

#include "constant_table.h"
#include "position.h"

struct Table {
  const float4* slots;
};

METAL_FUNC Table advance(Table table, uint slots) { return {table.slots + slots}; }

METAL_FUNC float4 read_table(Table table, uint slot) { return table.slots[slot]; }

// From compute capability 9.0 the driver launches a kernel while the one before it is still
// running, which hides the launch's latency.
METAL_FUNC void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
// The product after this one would be spread unevenly, around the threadgroups still running.
#if !FAMILY_winograd_inputs
  asm volatile("griddepcontrol.launch_dependents;");
#endif
#endif
}

// Opaque to the compiler, which would otherwise add the two offsets up again, in 64 bits, for
// every access.
template <typename T>
METAL_FUNC Source<T> advance(Source<T> source, uint offset) {
  const T* moved;
  asm("mad.wide.u32 %0, %1, %2, %3;"
      : "=l"(moved)
      : "r"(offset), "n"(int(sizeof(T))), "l"(source.data));
  __builtin_assume(__isGlobal(moved));
  return {moved};
}

template <typename T>
METAL_FUNC Sink<T> advance(Sink<T> sink, uint offset) {
  return {const_cast<T*>(advance(Source<T>{sink.data}, offset).data)};
}

template <typename T>
METAL_FUNC Source<T> displace(Source<T> source, int offset) {
  const T* moved;
  asm("mad.wide.s32 %0, %1, %2, %3;"
      : "=l"(moved)
      : "r"(offset), "n"(int(sizeof(T))), "l"(source.data));
  __builtin_assume(__isGlobal(moved));
  return {moved};
}

template <typename T>
METAL_FUNC void prefetch(Source<T> source, uint offset) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(source.data + offset));
}

// Zeros are chosen before the conversion, so that a load and its condition stay one instruction.
template <typename T>
METAL_FUNC float read_if(bool wanted, Source<T> source, uint offset) {
  T value = T{};
  if (wanted) value = source.data[offset];
  return float(value);
}

METAL_FUNC float2 read2_if(bool wanted, Source<float> source, uint offset) {
  uint2 bits = {};
  if (wanted) bits = *reinterpret_cast<const uint2*>(source.data + offset);
  return {__uint_as_float(bits.x), __uint_as_float(bits.y)};
}

METAL_FUNC float2 read2_if(bool wanted, Source<half> source, uint offset) {
  uint bits = 0;
  if (wanted) bits = *reinterpret_cast<const uint*>(source.data + offset);
  return __half22float2(reinterpret_cast<const half2&>(bits));
}

METAL_FUNC float4 read4_if(bool wanted, Source<float> source, uint offset) {
  uint4 bits = {};
  if (wanted) bits = *reinterpret_cast<const uint4*>(source.data + offset);
  return {__uint_as_float(bits.x), __uint_as_float(bits.y), __uint_as_float(bits.z),
          __uint_as_float(bits.w)};
}

METAL_FUNC float4 read4_if(bool wanted, Source<half> source, uint offset) {
  uint2 bits = {};
  if (wanted) bits = *reinterpret_cast<const uint2*>(source.data + offset);
  const float2 low = __half22float2(reinterpret_cast<const half2&>(bits.x));
  const float2 high = __half22float2(reinterpret_cast<const half2&>(bits.y));
  return {low.x, low.y, high.x, high.y};
}

// `Handle` is a Source or a Sink.
template <template <typename> class Handle, typename T>
METAL_FUNC float read(Handle<T> handle, uint offset) {
  return read_if(true, Source<T>{handle.data}, offset);
}

template <template <typename> class Handle, typename T>
METAL_FUNC float4 read4(Handle<T> handle, uint offset) {
  return read4_if(true, Source<T>{handle.data}, offset);
}

template <typename T>
METAL_FUNC void write(Sink<T> sink, uint offset, float value) {
  sink.data[offset] = T(value);
}

METAL_FUNC void write2(Sink<float> sink, uint offset, float2 value) {
  *reinterpret_cast<float2*>(sink.data + offset) = value;
}

METAL_FUNC void write4(Sink<float> sink, uint offset, float4 value) {
  *reinterpret_cast<float4*>(sink.data + offset) = value;
}

METAL_FUNC void write4(Sink<half> sink, uint offset, float4 value) {
  const half2 low = __floats2half2_rn(value.x, value.y), high = __floats2half2_rn(value.z, value.w);
  *reinterpret_cast<uint2*>(sink.data + offset) = {reinterpret_cast<const uint&>(low),
                                                   reinterpret_cast<const uint&>(high)};
}

METAL_FUNC uint read_bits(Source<uint> source, uint offset) { return source.data[offset]; }

METAL_FUNC float4 read_slot(Shared shared, uint slot) { return shared.slots[slot]; }

METAL_FUNC void write_slot(Shared shared, uint slot, float4 value) { shared.slots[slot] = value; }

// A Source or a Sink whose cache lines are the first to be evicted.
template <typename T>
struct Streamed {
  T* data;
};

template <typename T>
METAL_FUNC Streamed<const T> streamed(Source<T> source) {
  return {source.data};
}

template <typename T>
METAL_FUNC Streamed<T> streamed(Sink<T> sink) {
  return {sink.data};
}

template <typename T>
METAL_FUNC Streamed<const T> advance(Streamed<const T> source, uint offset) {
  return streamed(advance(Source<T>{source.data}, offset));
}

template <typename T>
METAL_FUNC void read_streamed(float& value, const T* data) {
  value = float(__ldcs(data));
}

METAL_FUNC void read_streamed(float4& value, const float* data) {
  const int4 bits = __ldcs(reinterpret_cast<const int4*>(data));
  value = {__int_as_float(bits.x), __int_as_float(bits.y), __int_as_float(bits.z),
           __int_as_float(bits.w)};
}

METAL_FUNC void read_streamed(float4& value, const half* data) {
  const int2 bits = __ldcs(reinterpret_cast<const int2*>(data));
  const float2 low = __half22float2(reinterpret_cast<const half2&>(bits.x));
  const float2 high = __half22float2(reinterpret_cast<const half2&>(bits.y));
  value = {low.x, low.y, high.x, high.y};
}

template <typename V, typename T, int COUNT>
METAL_FUNC void read_together(V (&values)[COUNT], Streamed<const T> source,
                              const uint (&offsets)[COUNT], const bool (&)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; ++i) read_streamed(values[i], source.data + offsets[i]);
}

template <typename T>
METAL_FUNC void write(Streamed<T> sink, uint offset, float value) {
  __stcs(sink.data + offset, T(value));
}

METAL_FUNC void write4(Streamed<float> sink, uint offset, float4 value) {
  __stcs(reinterpret_cast<int4*>(sink.data + offset),
         int4{__float_as_int(value.x), __float_as_int(value.y), __float_as_int(value.z),
              __float_as_int(value.w)});
}

METAL_FUNC void write4(Streamed<half> sink, uint offset, float4 value) {
  const half2 low = __floats2half2_rn(value.x, value.y), high = __floats2half2_rn(value.z, value.w);
  __stcs(reinterpret_cast<int2*>(sink.data + offset),
         int2{reinterpret_cast<const int&>(low), reinterpret_cast<const int&>(high)});
}

// PTX defines this instruction for infinities and NaN.
METAL_FUNC float power_of(float x) { return fast::exp2(x * 1.44269504f); }

#if __CUDA_ARCH__ >= 800
METAL_FUNC float larger_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif
