// Apple's threadgroup memory, and how the matrix tile's operands are copied to it and laid out
// there.
#pragma once

#include "halves.h"

METAL_FUNC Shared advance(Shared shared, uint slots) {
  shared.slots += slots;
  return shared;
}

template <typename T>
METAL_FUNC threadgroup T* elements(Shared shared) {
  return reinterpret_cast<threadgroup T*>(shared.slots);
}

METAL_FUNC void write(Shared shared, uint element, float value) {
  elements<float>(shared)[element] = value;
}

METAL_FUNC uint4 read_words(Shared shared, uint slot) { return elements<uint4>(shared)[slot]; }

METAL_FUNC void write_words(Shared shared, uint slot, uint4 words) {
  elements<uint4>(shared)[slot] = words;
}

METAL_FUNC uint read_word(Shared shared, uint word) { return elements<uint>(shared)[word]; }

METAL_FUNC void write_word(Shared shared, uint word, uint value) {
  elements<uint>(shared)[word] = value;
}

// 4 elements of an array of T, as they are stored. The first argument only selects the overload.
METAL_FUNC float4 read_held(float, Shared shared, uint element) {
  return shared.slots[element / 4];
}

METAL_FUNC Half4 read_held(half, Shared shared, uint element) {
  return elements<half4>(shared)[element / 4];
}

METAL_FUNC void write_held(Shared shared, uint element, float4 value) {
  shared.slots[element / 4] = value;
}

METAL_FUNC void write_held(Shared shared, uint element, Half4 value) {
  elements<half4>(shared)[element / 4] = value;
}

// Operands lie in blocks of 8x8, so that each matrix load reads one unbroken run.
template <typename T, int WIDTH>
METAL_FUNC uint block_slot(uint row, uint chunk) {
  constexpr uint SLOTS = 8 * sizeof(T) / 16;  // In one row of a block.
  return ((row / 8 * (WIDTH / 8) + chunk / SLOTS) * 8 + row % 8) * SLOTS + chunk % SLOTS;
}

// The slot for the `chunk`th 16 bytes of a row of A, or of B. Rows 8
// apart are 8 rows' worth of slots apart.
template <typename T, int BK>
METAL_FUNC uint a_slot(uint row, uint chunk) {
  return block_slot<T, BK>(row, chunk);
}

template <typename T, int BN>
METAL_FUNC uint b_slot(uint row, uint chunk) {
  return block_slot<T, BN>(row, chunk);
}

// Fills a slot with 16 aligned bytes if `wanted`, else with zeros. The source must have 16. REREAD
// is a hint that the threadgroup will soon want them again.
template <bool REREAD, typename T>
METAL_FUNC void copy_slot(Shared shared, uint slot, Source<T> source, uint offset, bool wanted) {
  elements<uint4>(shared)[slot] = zero_unless(wanted, load_bits<uint4>(wanted, source, offset));
}

// The same for several, whose loads wait for memory together.
template <bool REREAD, typename T, int COUNT>
METAL_FUNC void copy_slots(Shared shared, thread const uint (&slots)[COUNT], Source<T> source,
                           thread const uint (&offsets)[COUNT],
                           thread const bool (&wanted)[COUNT]) {
  uint4 bits[COUNT];
  UNROLL for (int i = 0; i < COUNT; ++i) bits[i] = load_bits<uint4>(wanted[i], source, offsets[i]);
  UNROLL for (int i = 0; i < COUNT; ++i)
      write_words(shared, slots[i], zero_unless(wanted[i], bits[i]));
}

// Until this thread's copies have arrived, outside the loops of pipeline.h.
METAL_FUNC void await_copies() {}

// The same for all but the last PENDING batches of them, each of which ended with end_copies().
template <int PENDING>
METAL_FUNC void await_batches() {}
METAL_FUNC void end_copies() {}

template <typename T>
METAL_FUNC Sink<float> as_floats(Sink<T> sink) {
  const Sink<float> floats = {reinterpret_cast<device float*>(sink.data)};
  return floats;
}

template <typename T>
METAL_FUNC Source<uint> as_words(Source<T> source) {
  const Source<uint> words = {reinterpret_cast<device const uint*>(source.data),
                              source.first / uint(4 / sizeof(T))};
  return words;
}

// One element on its way to threadgroup memory: many are fetched, and then written.
template <typename T>
struct Fetched {
  T value;
  bool wanted;
};

template <typename T>
METAL_FUNC Fetched<T> fetch(bool wanted, Source<T> source, uint offset) {
  const Fetched<T> fetched = {load_bits<T>(wanted, source, offset), wanted};
  return fetched;
}

template <typename T>
METAL_FUNC void write_element(Shared shared, uint element, Fetched<T> fetched) {
  elements<T>(shared)[element] = zero_unless(fetched.wanted, fetched.value);
}

// Fills a slot.
METAL_FUNC void write_elements(Shared shared, uint slot, thread const Fetched<half> (&fetched)[8]) {
  UNROLL for (uint i = 0; i < 8; ++i) write_element(shared, slot * 8 + i, fetched[i]);
}

template <typename T>
METAL_FUNC void write_if(bool wanted, Sink<T> sink, uint offset, float value) {
  if (wanted) write(sink, offset, value);
}

template <typename T>
METAL_FUNC void write_if(bool wanted, Sink<T> sink, uint offset, float4 value) {
  if (wanted) write4(sink, offset, value);
}
