// Apple's matrix tile, and the staging of its operands. A SIMD group of 32 threads holds ROWS x
// COLUMNS float32 sums in 8x8 simdgroup matrices. Its rows are every DOWNth band of 16.
#pragma once

#include <metal_simdgroup_matrix>

#include "access.h"

METAL_FUNC Staging advance(Staging staging, uint slots) {
  staging.slots += slots;
  return staging;
}

// Elsewhere this keeps a value in a register, where it would be worked out again in every step.
template <typename Value>
METAL_FUNC Value pinned(Value value) {
  return value;
}

template <typename T>
METAL_FUNC threadgroup T* elements(Staging staging) {
  return reinterpret_cast<threadgroup T*>(staging.slots);
}

METAL_FUNC float read_staged(Staging staging, uint element) {
  return elements<float>(staging)[element];
}

METAL_FUNC uint4 read_words(Staging staging, uint slot) { return elements<uint4>(staging)[slot]; }

METAL_FUNC void write_words(Staging staging, uint slot, uint4 words) {
  elements<uint4>(staging)[slot] = words;
}

METAL_FUNC uint read_word(Staging staging, uint word) { return elements<uint>(staging)[word]; }

METAL_FUNC void write_word(Staging staging, uint word, uint value) {
  elements<uint>(staging)[word] = value;
}

// Operands lie in blocks of 8x8, so that each matrix load reads one unbroken run.
template <typename T, int WIDTH>
METAL_FUNC uint block_slot(uint row, uint chunk) {
  constexpr uint SLOTS = 8 * sizeof(T) / 16;  // In one row of a block.
  return ((row / 8 * (WIDTH / 8) + chunk / SLOTS) * 8 + row % 8) * SLOTS + chunk % SLOTS;
}

// The slot for the `chunk`th 16 bytes of a row of the left operand, or of the right one. Rows 8
// apart are 8 rows' worth of slots apart.
template <typename T, int DEPTH>
METAL_FUNC uint left_slot(uint row, uint chunk) {
  return block_slot<T, DEPTH>(row, chunk);
}

template <typename T, int WIDTH>
METAL_FUNC uint right_slot(uint row, uint chunk) {
  return block_slot<T, WIDTH>(row, chunk);
}

// Fills a slot with 16 aligned bytes if `wanted`, else with zeros. REREAD is a hint that the
// threadgroup will soon want them again.
template <bool REREAD, typename T>
METAL_FUNC void stage_slot(Staging staging, uint slot, Source<T> source, uint offset, bool wanted) {
  uint4 bits = uint4(0u);
  if (wanted) bits = *reinterpret_cast<device const uint4*>(source.data + offset);
  elements<uint4>(staging)[slot] = bits;
}

template <typename T>
METAL_FUNC Source<uint> as_words(Source<T> source) {
  const Source<uint> words = {reinterpret_cast<device const uint*>(source.data)};
  return words;
}

// One element on its way to threadgroup memory: many are fetched, and then staged.
template <typename T>
struct Fetched {
  T value;
};

template <typename T>
METAL_FUNC Fetched<T> fetch(bool wanted, Source<T> source, uint offset) {
  Fetched<T> fetched = {T(0)};
  if (wanted) fetched.value = source.data[offset];
  return fetched;
}

template <typename T>
METAL_FUNC void stage_element(Staging staging, uint element, Fetched<T> fetched) {
  elements<T>(staging)[element] = fetched.value;
}

template <typename T>
METAL_FUNC void write_if(bool wanted, Sink<T> sink, uint offset, float value) {
  if (wanted) write(sink, offset, value);
}

template <typename T>
METAL_FUNC void write_if(bool wanted, Sink<T> sink, uint offset, float4 value) {
  if (wanted) write4(sink, offset, value);
}

// Elsewhere staging runs in the background, in stages that are awaited until PENDING are left.
METAL_FUNC void end_stage() {}

template <int PENDING, typename Consumer>
METAL_FUNC void await_stages(thread Consumer&) {}

template <typename T, int ROWS, int COLUMNS, int DOWN>
struct Tile {
  simdgroup_matrix<float, 8, 8> sums[ROWS / 8][COLUMNS / 8];
  uint left;  // Where its operands start, in elements.
  uint right;
};

// Clears the sums, which are for the left operand's rows from `row` on and the right one's columns
// from `column` on. The right operand is WIDTH wide.
template <int DEPTH, int WIDTH, typename T, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void start(thread Tile<T, ROWS, COLUMNS, DOWN>& tile, uint row, uint column,
                      uint /* lane */) {
  tile.left = row * DEPTH;
  tile.right = column * 8;
  UNROLL for (int i = 0; i < ROWS / 8; ++i) {
    UNROLL for (int j = 0; j < COLUMNS / 8; ++j) {
      tile.sums[i][j] = make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
    }
  }
}

// Adds the product of 8 columns on the left, where bands of 8 rows are BAND elements apart, and a
// row of 8x8 blocks on the right.
template <int BAND, typename T, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void multiply_add_eight(thread Tile<T, ROWS, COLUMNS, DOWN>& tile,
                                   threadgroup const T* left, threadgroup const T* right) {
  simdgroup_matrix<T, 8, 8> lefts[ROWS / 8];
  simdgroup_matrix<T, 8, 8> rights[COLUMNS / 8];
  UNROLL for (int i = 0; i < ROWS / 8; ++i) {
    simdgroup_load(lefts[i], left + (i / 2 * 2 * DOWN + (i & 1)) * BAND, 8);
  }
  UNROLL for (int j = 0; j < COLUMNS / 8; ++j) simdgroup_load(rights[j], right + j * 64, 8);
  UNROLL for (int i = 0; i < ROWS / 8; ++i) {
    UNROLL for (int j = 0; j < COLUMNS / 8; ++j) {
      simdgroup_multiply_accumulate(tile.sums[i][j], lefts[i], rights[j], tile.sums[i][j]);
    }
  }
}

template <int DEPTH, int WIDTH, typename T, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void multiply_add(thread Tile<T, ROWS, COLUMNS, DOWN>& tile, Staging left,
                             Staging right) {
  ROLLED for (int k = 0; k < DEPTH / 8; ++k) {
    multiply_add_eight<DEPTH * 8>(tile, elements<T>(left) + tile.left + k * 64,
                                  elements<T>(right) + tile.right + k * WIDTH * 8);
  }
}

// The same two for a patch, where the 8 columns of a unit have a slot for each row.
template <int WIDTH, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void start_on_patch(thread Tile<half, ROWS, COLUMNS, DOWN>& tile, uint row, uint column,
                               uint lane) {
  start<8, WIDTH>(tile, row, column, lane);
}

// Takes `count` pairs of units, or MOST if that is fewer, from the `first` in the list `pairs` on.
// The right operand has a row of 8x8 blocks for each unit.
template <uint MOST, int WIDTH, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void multiply_add_pairs(thread Tile<half, ROWS, COLUMNS, DOWN>& tile, Staging patch,
                                   Staging pairs, uint first, uint count, Staging right) {
  ROLLED for (uint unit = 0; unit < 2 * min(count, MOST); ++unit) {
    const uint pair = read_word(pairs, first + unit / 2);
    const uint slot = (pair & 0xffffu) + unit % 2 * (pair >> 16);
    multiply_add_eight<64>(tile, elements<half>(patch) + tile.left + slot * 8,
                           elements<half>(right) + tile.right + unit * WIDTH * 8);
  }
}

// Writes the `index`th band of 16 x WIDTH sums, counting along rows, with its rows PITCH slots
// apart.
template <int WIDTH, uint PITCH, typename T, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void store_band(thread Tile<T, ROWS, COLUMNS, DOWN>& tile, uint index, Staging band,
                           uint /* lane */) {
  UNROLL for (uint i = 0; i < ROWS / 8; ++i) {
    UNROLL for (uint j = 0; j < COLUMNS / 8; ++j) {
      if (i / 2 * (COLUMNS / WIDTH) + j * 8 / WIDTH != index) continue;
      const uint first = i % 2 * 8 * PITCH * 4 + j * 8 % WIDTH;
      simdgroup_store(tile.sums[i][j], elements<float>(band) + first, PITCH * 4);
    }
  }
}
