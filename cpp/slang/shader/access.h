// Memory access without pointers: the counterpart of shaders/apple/access.h. A handle is a binding
// and an offset, and Slang resolves the binding as it compiles.
#pragma once

#include <metal_stdlib>

#include "constant_table.h"

using namespace metal;

#define CONSTANT(Type) Type
#define PREDICATES_LOADS true
#define SAVES_CODE false
#define IF_RARE(flag) if ((flag) != 0)
#define UNROLL [ForceUnroll]
#define ROLLED [loop]

template <typename T>
struct Source {
  StructuredBuffer<vector<T, 4> > vectors;
  uint first;
};

// Of single elements, since writing one component of a vector may race with a write to another.
template <typename T>
struct Sink {
  RWStructuredBuffer<T> elements;
};

struct Shared {};

struct Table {
  uint first;
};

// WGSL allows a barrier only under conditions that it can prove equal for the whole workgroup, and
// it judges a struct as a whole. So the thread's index is kept outside the Position.
static uint own_tid;

// clang-format off
struct Position {
  uint group;
  uint threads;
  property uint tid { get { return own_tid; } }
};
// clang-format on

METAL_FUNC void await_inputs() {}

template <typename T>
METAL_FUNC Source<T> advance(Source<T> source, uint offset) {
  const Source<T> moved = {source.vectors, source.first + offset};
  return moved;
}

// A generic cannot convert a type that it has not constrained, but it can ask which one it is.
template <typename T>
METAL_FUNC float4 read4(Source<T> source, uint offset) {
  const vector<T, 4> stored = source.vectors[(source.first + offset) / 4];
  if (T is half) return float4(bit_cast<half4>(stored));
  return bit_cast<float4>(stored);
}

template <typename T>
METAL_FUNC float read(Source<T> source, uint offset) {
  return read4(source, offset)[(source.first + offset) % 4];
}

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
  if (T is half) {
    sink.elements[offset] = bit_cast<T>(half(value));
  } else {
    sink.elements[offset] = bit_cast<T>(value);
  }
}

template <typename T>
METAL_FUNC void write4(Sink<T> sink, uint offset, float4 value) {
  UNROLL for (uint i = 0; i < 4; ++i) write(sink, offset + i, value[i]);
}

// Only a global can be shared, so entry.h declares `slots`.
METAL_FUNC float4 read_slot(Shared shared, uint slot) { return slots[slot]; }

METAL_FUNC void write_slot(Shared shared, uint slot, float4 value) { slots[slot] = value; }

METAL_FUNC Table advance(Table table, uint slots) {
  table.first += slots;
  return table;
}

METAL_FUNC float4 read_table(Table table, uint slot) {
  return table_data.slots[table.first + slot];
}
