// How a kernel on the matrix tile brings each step's BK x BN weights, its operand B, into
// threadgroup memory.
#pragma once

#include "common.h"
#include "tile.h"

// The weights of one product.
template <typename T, int BM, int BN, int BK, int THREADS>
struct WeightLoader {
  // The first COPIERS threads each copy a slot in every STEPth row.
  enum : uint {
    ROW_SLOTS = BN * sizeof(T) / 16,
    ROOM = THREADS / ROW_SLOTS < BK ? THREADS / ROW_SLOTS : BK,
    STEP = ROOM >= 64   ? 64
           : ROOM >= 32 ? 32
           : ROOM >= 16 ? 16
           : ROOM >= 8  ? 8
           : ROOM >= 4  ? 4
                        : 2,
    COPIERS = STEP * ROW_SLOTS,
    PATTERNS = STEP < 8 ? 8 / STEP : 1,
  };
  Source<T> weights;
  uint slots[PATTERNS];  // In its first rows.
  uint column;
  uint pitch;
  uint tid;
};

template <typename T, int BM, int BN, int BK, int THREADS>
METAL_FUNC void start(thread WeightLoader<T, BM, BN, BK, THREADS>& b, Source<T> weights, uint pitch,
                      uint first_column, uint tid) {
  using Loader = WeightLoader<T, BM, BN, BK, THREADS>;
  const uint row = tid / Loader::ROW_SLOTS, chunk = tid % Loader::ROW_SLOTS;
  UNROLL for (uint i = 0; i < Loader::PATTERNS; ++i) {
    b.slots[i] = BM * BK * uint(sizeof(T)) / 16 + b_slot<T, BN>(row + i * Loader::STEP, chunk);
  }
  b.column = first_column + chunk * uint(16 / sizeof(T));
  b.weights = advance(weights, row * pitch + b.column);
  b.pitch = pitch;
  b.tid = tid;
}

template <typename T, int BM, int BN, int BK, int THREADS, typename Params>
METAL_FUNC void load(thread WeightLoader<T, BM, BN, BK, THREADS>& b, Shared stage, uint k,
                     CONSTANT(Params)) {
  using Loader = WeightLoader<T, BM, BN, BK, THREADS>;
  constexpr uint PATTERNS = Loader::PATTERNS, COPIERS = Loader::COPIERS;
  if (COPIERS < THREADS && b.tid >= COPIERS) return;
  constexpr uint COUNT = BK / Loader::STEP;
  uint slots[COUNT];
  uint offsets[COUNT];
  bool present[COUNT];
  UNROLL for (uint i = 0; i < COUNT; ++i) {
    slots[i] = b.slots[i % PATTERNS] + i / PATTERNS * PATTERNS * COPIERS;
    offsets[i] = (k + i * Loader::STEP) * b.pitch;
    present[i] = b.column < b.pitch;
  }
  copy_slots<BN * sizeof(T) <= 96>(stage, slots, b.weights, offsets, present);
}
