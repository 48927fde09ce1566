// How NVIDIA's matrix tile has its operands copied to shared memory, and laid out there.
#pragma once

#include "halves.h"

METAL_FUNC Shared advance(Shared shared, uint slots) { return {shared.slots + slots}; }

template <typename V>
METAL_FUNC V* elements(Shared shared) {
  return reinterpret_cast<V*>(shared.slots);
}

METAL_FUNC void write(Shared shared, uint element, float value) {
  elements<float>(shared)[element] = value;
}

METAL_FUNC float read_float(Shared shared, uint element) {
  return elements<float>(shared)[element];
}

METAL_FUNC uint4 read_words(Shared shared, uint slot) { return elements<uint4>(shared)[slot]; }

METAL_FUNC void write_words(Shared shared, uint slot, uint4 words) {
  elements<uint4>(shared)[slot] = words;
}

METAL_FUNC uint read_word(Shared shared, uint word) { return elements<uint>(shared)[word]; }

METAL_FUNC void write_word(Shared shared, uint word, uint value) {
  elements<uint>(shared)[word] = value;
}

METAL_FUNC float4 read_held(float, Shared shared, uint element) {
  return *reinterpret_cast<const float4*>(elements<float>(shared) + element);
}

METAL_FUNC Half4 read_held(half, Shared shared, uint element) {
  const uint2 bits = *reinterpret_cast<const uint2*>(elements<half>(shared) + element);
  return {{bits.x}, {bits.y}};
}

METAL_FUNC void write_held(Shared shared, uint element, float4 value) {
  *reinterpret_cast<float4*>(elements<float>(shared) + element) = value;
}

METAL_FUNC void write_held(Shared shared, uint element, Half2 value) {
  *reinterpret_cast<uint*>(elements<half>(shared) + element) = value.bits;
}

METAL_FUNC void write_held(Shared shared, uint element, Half4 value) {
  *reinterpret_cast<uint2*>(elements<half>(shared) + element) = {value.low.bits, value.high.bits};
}

METAL_FUNC uint shared_address(Shared shared, uint slot) {
  return uint(__cvta_generic_to_shared(shared.slots)) + slot * 16;
}

// Keeps a value in a register, where it would be worked out again in every step. It is a shuffle
// that moves nothing, which the assembler cannot see through.
METAL_FUNC uint pinned(uint value) { return __shfl_xor_sync(~0u, value, 0); }

METAL_FUNC Shared pinned(Shared shared) {
  const uint address = __shfl_sync(~0u, shared_address(shared, 0), 0);
  return {static_cast<float4*>(__cvta_shared_to_generic(address))};
}

// Blocks of 8 rows by at most 8 slots, with each row's slots permuted so that a column lies in 8
// different banks. These are the swizzled layouts that wgmma reads.
template <uint ROW_SLOTS>
METAL_FUNC uint swizzled(uint row, uint chunk) {
  constexpr uint WIDTH = ROW_SLOTS < 8 ? ROW_SLOTS : 8;
  return row / 8 * 8 * ROW_SLOTS + (chunk / WIDTH * 8 + row % 8) * WIDTH +
         (chunk ^ row / (8 / WIDTH)) % WIDTH;
}

template <typename T, int BK>
METAL_FUNC uint a_slot(uint row, uint chunk) {
  return swizzled<BK * sizeof(T) / 16>(row, chunk);
}

// The float32 tile reads B along rows, which needs no permutation.
template <typename T, int BN>
METAL_FUNC uint b_slot(uint row, uint chunk) {
  return sizeof(T) == 4 ? row * (BN / 4) + chunk : swizzled<BN / 8>(row, chunk);
}

// A copy that is not wanted does not read its source, and fills its destination with zeros.
#define COPY_ASYNC(qualifiers, bytes, destination, source, wanted)                \
  asm volatile("{ .reg .pred skip; setp.eq.u32 skip, %2, 0; cp.async." qualifiers \
               " [%0], [%1], " #bytes ", skip; }" ::"r"(destination),             \
               "l"(source), "r"(uint(wanted)))

// Going past the first-level cache leaves its bandwidth to shared memory. Fetching 256 bytes into
// the second level has the next steps' inputs ready there.
template <bool REREAD, typename T>
METAL_FUNC void copy_slot(Shared shared, uint slot, Source<T> source, uint offset, bool wanted) {
  const uint destination = shared_address(shared, slot);
  if constexpr (REREAD) {
    COPY_ASYNC("ca.shared.global.L2::256B", 16, destination, source.data + offset, wanted);
  } else {
    COPY_ASYNC("cg.shared.global.L2::256B", 16, destination, source.data + offset, wanted);
  }
}

template <bool REREAD, typename T, int COUNT>
METAL_FUNC void copy_slots(Shared shared, const uint (&slots)[COUNT], Source<T> source,
                           const uint (&offsets)[COUNT], const bool (&wanted)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; ++i)
      copy_slot<REREAD>(shared, slots[i], source, offsets[i], wanted[i]);
}

METAL_FUNC void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

METAL_FUNC void end_copies() { asm volatile("cp.async.commit_group;"); }

template <int PENDING>
METAL_FUNC void await_batches() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

template <typename T>
METAL_FUNC Sink<float> as_floats(Sink<T> sink) {
  return {reinterpret_cast<float*>(sink.data)};
}

template <typename T>
METAL_FUNC Source<uint> as_words(Source<T> source) {
  return {reinterpret_cast<const uint*>(source.data)};
}

// The smallest asynchronous copy is 4 bytes, so a single float16 goes through a register.
template <typename T>
struct Fetched {
  const T* address;
  bool wanted;
};

template <>
struct Fetched<half> {
  uint bits;
};

template <typename T>
METAL_FUNC Fetched<T> fetch(bool wanted, Source<T> source, uint offset) {
  return {source.data + offset, wanted};
}

METAL_FUNC Fetched<half> fetch(bool wanted, Source<half> source, uint offset) {
  Fetched<half> fetched = {};
  if (wanted) fetched.bits = reinterpret_cast<const unsigned short*>(source.data)[offset];
  return fetched;
}

template <typename T>
METAL_FUNC void write_element(Shared shared, uint element, Fetched<T> fetched) {
  COPY_ASYNC("ca.shared.global", 4, shared_address(shared, 0) + element * 4, fetched.address,
             fetched.wanted);
}

METAL_FUNC void write_element(Shared shared, uint element, Fetched<half> fetched) {
  asm volatile("st.shared.b16 [%0], %1;" ::"r"(shared_address(shared, 0) + element * 2),
               "r"(fetched.bits));
}

METAL_FUNC void write_elements(Shared shared, uint slot, const Fetched<half> (&fetched)[8]) {
  const auto word = [&](int i) {
    return __byte_perm(fetched[i].bits, fetched[i + 1].bits, 0x5410);
  };
  write_words(shared, slot, uint4(word(0), word(2), word(4), word(6)));
}

// Only the store is conditional, so that what leads up to it is shared with its neighbours.
#define STORE_IF(wanted, address, what, ...)                                 \
  asm volatile("{ .reg .pred go; setp.ne.u32 go, %0, 0; @go st.global." what \
               "; }" ::"r"(uint(wanted)),                                    \
               "l"(address), __VA_ARGS__)

METAL_FUNC void write_if(bool wanted, Sink<float> sink, uint offset, float value) {
  STORE_IF(wanted, sink.data + offset, "f32 [%1], %2", "f"(value));
}

METAL_FUNC void write_if(bool wanted, Sink<half> sink, uint offset, float value) {
  STORE_IF(wanted, sink.data + offset, "b16 [%1], %2",
           "h"(__half_as_ushort(__float2half_rn(value))));
}

METAL_FUNC void write_if(bool wanted, Sink<float> sink, uint offset, float4 value) {
  STORE_IF(wanted, sink.data + offset, "v4.f32 [%1], {%2, %3, %4, %5}", "f"(value.x), "f"(value.y),
           "f"(value.z), "f"(value.w));
}

METAL_FUNC void write_if(bool wanted, Sink<half> sink, uint offset, float4 value) {
  const half2 low = __floats2half2_rn(value.x, value.y), high = __floats2half2_rn(value.z, value.w);
  STORE_IF(wanted, sink.data + offset, "v2.b32 [%1], {%2, %3}",
           "r"(reinterpret_cast<const uint&>(low)), "r"(reinterpret_cast<const uint&>(high)));
}

METAL_FUNC void write_if(bool wanted, Sink<half> sink, uint offset, unsigned short bits) {
  STORE_IF(wanted, sink.data + offset, "b16 [%1], %2", "h"(bits));
}

METAL_FUNC void write_if(bool wanted, Sink<half> sink, uint offset, uint bits) {
  STORE_IF(wanted, sink.data + offset, "b32 [%1], %2", "r"(bits));
}

METAL_FUNC void write_if(bool wanted, Sink<half> sink, uint offset, uint4 bits) {
  STORE_IF(wanted, sink.data + offset, "v4.b32 [%1], {%2, %3, %4, %5}", "r"(bits.x), "r"(bits.y),
           "r"(bits.z), "r"(bits.w));
}
