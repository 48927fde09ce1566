// A loader for matrix.metal that multiplies a pointwise layer's inputs by a factor for each image
// and channel, as squeeze-and-excite needs. A stage ends with the factors of its block's images.
#pragma once

#include "dense/input_loaders.h"
#include "vectors.h"

template <typename T, int BM, int BN, int BK, int THREADS>
struct GatedLoader {
  enum : uint {
    GATHERS = 0,
    EXTRA_SLOTS = MATRIX_GATE_SLOTS,
    SIZE = 16 / sizeof(T),  // Of a slot.
    ROW_SLOTS = BK / SIZE,
    FIRST_GATE = MATRIX_STAGE_SLOTS(sizeof(T), BM, BN, BK),
    ROW_STEP = THREADS * 4 / BK,  // From one of the rows that a thread multiplies to its next.
  };
  Source<T> x;
  Source<T> gates;
  uint pixels[BM * ROW_SLOTS / THREADS];
  uint slots[1];
  uint column;
  uint gate_row;                // That it copies from, or ABSENT.
  uint factors[BM / ROW_STEP];  // In a stage, for each of those rows.
  uint tid;
};

// `gates` must be set already.
template <typename T, int BM, int BN, int BK, int THREADS>
METAL_FUNC void start(thread GatedLoader<T, BM, BN, BK, THREADS>& a, Source<T> x, Block block,
                      uint k, uint tid, Shared, CONSTANT(Gemm) gemm) {
  using Loader = GatedLoader<T, BM, BN, BK, THREADS>;
  constexpr uint ROW_SLOTS = Loader::ROW_SLOTS;
  a.x = x;
  UNROLL for (uint i = 0; i < BM * ROW_SLOTS / THREADS; ++i) {
    a.pixels[i] =
        min(block.first_position + (tid + i * THREADS) / ROW_SLOTS, gemm.M - 1) * gemm.conv.x_pitch;
  }
  a.slots[0] = a_slot<T, BK>(tid / ROW_SLOTS, tid % ROW_SLOTS);
  a.column = k + tid % ROW_SLOTS * Loader::SIZE;
  const uint first_image = tile_at(block.first_position, gemm.conv).image;
  const uint image = first_image + tid / ROW_SLOTS;
  a.gate_row = image < gemm.conv.batch ? image * gemm.conv.group_inputs : ABSENT;
  UNROLL for (uint i = 0; i < BM / Loader::ROW_STEP; ++i) {
    const uint position =
        min(block.first_position + tid / (BK / 4) + i * Loader::ROW_STEP, gemm.M - 1);
    a.factors[i] = (tile_at(position, gemm.conv).image - first_image) * BK + tid % (BK / 4) * 4;
  }
  a.tid = tid;
}

template <typename T, int BM, int BN, int BK, int THREADS>
METAL_FUNC void load(thread GatedLoader<T, BM, BN, BK, THREADS>& a, Shared stage, uint /* k */,
                     CONSTANT(MatrixParams) p) {
  using Loader = GatedLoader<T, BM, BN, BK, THREADS>;
  constexpr uint COUNT = BM * Loader::ROW_SLOTS / THREADS;
  const bool exists = a.column < p.gemm.conv.group_inputs;
  uint slots[COUNT];
  bool present[COUNT];
  UNROLL for (uint i = 0; i < COUNT; ++i) {
    slots[i] = a.slots[0] + i * THREADS;
    present[i] = exists;
  }
  copy_slots<false>(stage, slots, advance(a.x, a.column), a.pixels, present);
  if (a.tid < MATRIX_GATE_SLOTS) {
    copy_slot<true>(stage, Loader::FIRST_GATE + a.tid, a.gates, a.gate_row + a.column,
                    exists && a.gate_row != ABSENT);
  }
  a.column += BK;
}

METAL_FUNC float4 times(float4 a, float4 b) {
  return float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w);
}

METAL_FUNC Half4 times(Half4 a, Half4 b) { return a * b; }

template <typename T, int BM, int BN, int BK, int THREADS>
METAL_FUNC bool prepare(thread GatedLoader<T, BM, BN, BK, THREADS>& a, Shared stage) {
  using Loader = GatedLoader<T, BM, BN, BK, THREADS>;
  constexpr uint SIZE = Loader::SIZE, COUNT = BM / Loader::ROW_STEP;
  const uint column = a.tid % (BK / 4) * 4;
  const uint first = a_slot<T, BK>(a.tid / (BK / 4), column / SIZE) * SIZE + column % SIZE;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  typename Forms<float4, T>::Held products[COUNT];
  UNROLL for (uint i = 0; i < COUNT; ++i) {
    products[i] = times(read_held(T(), stage, first + i * THREADS * 4),
                        read_held(T(), advance(stage, Loader::FIRST_GATE), a.factors[i]));
  }
  UNROLL for (uint i = 0; i < COUNT; ++i) write_held(stage, first + i * THREADS * 4, products[i]);
  return true;
}
