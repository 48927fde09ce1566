// OpenCL's memory access: the counterpart of shaders/apple/access.h. Half is only ever stored,
// which needs no extension.
#pragma once

#include <metal_stdlib>

using namespace metal;

#define CONSTANT(Type) thread const Type&
#define PRELOADS_WEIGHTS true
#define LOADS_AHEAD true
#define PREDICATES_LOADS true
#define SAVES_CODE false
#define INLINES_SILU false
#define IF_RARE(flag) if ((flag) != 0)
#define UNROLL _Pragma("clang loop unroll(full)")

// C++ needs the generic address space for its copy constructors, but a driver may lack it. Inlining
// removes it everywhere except from these built-ins, whose __global forms it would hide.
__attribute__((pure)) float vload_half(size_t, __global const half*);
void vstore_half(float, size_t, __global half*);

#ifdef __SPIR__
__attribute__((pure)) float2 vloada_half2(size_t, __global const half*);
__attribute__((pure)) float4 vloada_half4(size_t, __global const half*);
void vstorea_half2(float2, size_t, __global half*);
void vstorea_half4(float4, size_t, __global half*);
// llvm-spirv turns a loop's hint into invalid SPIR-V where two nested loops end together.
#define ROLLED
#else
// For PTX, where libclc's versions take one element at a time.
using PtxHalf2 = _Float16 __attribute__((ext_vector_type(2)));
using PtxHalf4 = _Float16 __attribute__((ext_vector_type(4)));
METAL_FUNC float4 vloada_half4(size_t index, __global const half* data) {
  return __builtin_convertvector(((__global const PtxHalf4*)data)[index], float4);
}
METAL_FUNC void vstorea_half2(float2 value, size_t index, __global half* data) {
  ((__global PtxHalf2*)data)[index] = __builtin_convertvector(value, PtxHalf2);
}
METAL_FUNC void vstorea_half4(float4 value, size_t index, __global half* data) {
  ((__global PtxHalf4*)data)[index] = __builtin_convertvector(value, PtxHalf4);
}
#define ROLLED _Pragma("clang loop unroll(disable)")
#endif

template <typename T>
struct Source {
  __global const T* data;
};

template <typename T>
struct Sink {
  __global T* data;
};

struct Shared {
  __local float4* slots;
};

struct Table {
  __constant float4* slots;
};

#include "constant_table.h"
#include "position.h"

METAL_FUNC void await_inputs() {}

template <typename T>
METAL_FUNC Source<T> advance(Source<T> source, uint offset) {
  return {source.data + offset};
}

template <typename T>
METAL_FUNC Sink<T> advance(Sink<T> sink, uint offset) {
  return {sink.data + offset};
}

template <typename T>
METAL_FUNC Source<T> displace(Source<T> source, int offset) {
  return {source.data + offset};
}

template <typename T>
METAL_FUNC void prefetch(Source<T>, uint) {}

METAL_FUNC float read(Source<float> source, uint offset) { return source.data[offset]; }

METAL_FUNC float read(Source<half> source, uint offset) {
  return vload_half(0, source.data + offset);
}

METAL_FUNC float4 read4(Source<float> source, uint offset) {
  return *reinterpret_cast<__global const float4*>(source.data + offset);
}

METAL_FUNC float4 read4(Source<half> source, uint offset) {
  return vloada_half4(0, source.data + offset);
}

template <typename T>
METAL_FUNC float read(Sink<T> sink, uint offset) {
  return read(Source<T>{sink.data}, offset);
}

template <typename T>
METAL_FUNC float4 read4(Sink<T> sink, uint offset) {
  return read4(Source<T>{sink.data}, offset);
}

template <typename T>
METAL_FUNC float read_if(bool wanted, Source<T> source, uint offset) {
  return wanted ? read(source, offset) : 0.0f;
}

template <typename T>
METAL_FUNC float4 read4_if(bool wanted, Source<T> source, uint offset) {
  return wanted ? read4(source, offset) : float4(0.0f);
}

METAL_FUNC float2 read2_if(bool wanted, Source<float> source, uint offset) {
  return wanted ? *reinterpret_cast<__global const float2*>(source.data + offset) : float2(0.0f);
}

#ifdef __SPIR__
METAL_FUNC float2 read2_if(bool wanted, Source<half> source, uint offset) {
  return wanted ? vloada_half2(0, source.data + offset) : float2(0.0f);
}
#else
// The empty asm keeps the conversion out of the condition, where it would wait for each load
// before the next began.
METAL_FUNC float read_if(bool wanted, Source<half> source, uint offset) {
  ushort bits = 0;
  if (wanted) bits = ((__global const ushort*)source.data)[offset];
  __asm__("" : "+h"(bits));
  return __builtin_bit_cast(_Float16, bits);
}

METAL_FUNC float2 read2_if(bool wanted, Source<half> source, uint offset) {
  uint bits = 0;
  if (wanted) bits = *(__global const uint*)(source.data + offset);
  __asm__("" : "+r"(bits));
  return __builtin_convertvector(__builtin_bit_cast(PtxHalf2, bits), float2);
}

METAL_FUNC float4 read4_if(bool wanted, Source<half> source, uint offset) {
  ulong bits = 0;
  if (wanted) bits = *(__global const ulong*)(source.data + offset);
  __asm__("" : "+l"(bits));
  return __builtin_convertvector(__builtin_bit_cast(PtxHalf4, bits), float4);
}
#endif

METAL_FUNC void write(Sink<float> sink, uint offset, float value) { sink.data[offset] = value; }

METAL_FUNC void write(Sink<half> sink, uint offset, float value) {
  vstore_half(value, 0, sink.data + offset);
}

METAL_FUNC void write2(Sink<float> sink, uint offset, float2 value) {
  *reinterpret_cast<__global float2*>(sink.data + offset) = value;
}

METAL_FUNC void write4(Sink<float> sink, uint offset, float4 value) {
  *reinterpret_cast<__global float4*>(sink.data + offset) = value;
}

METAL_FUNC void write4(Sink<half> sink, uint offset, float4 value) {
  vstorea_half4(value, 0, sink.data + offset);
}

METAL_FUNC uint read_bits(Source<uint> source, uint offset) { return source.data[offset]; }

METAL_FUNC float4 read_slot(Shared shared, uint slot) { return shared.slots[slot]; }

METAL_FUNC void write_slot(Shared shared, uint slot, float4 value) { shared.slots[slot] = value; }

METAL_FUNC float read_float(Shared shared, uint element) {
  return reinterpret_cast<__local float*>(shared.slots)[element];
}

METAL_FUNC Table advance(Table table, uint slots) { return {table.slots + slots}; }

METAL_FUNC float4 read_table(Table table, uint slot) { return table.slots[slot]; }
