// Apple's matrix tile. A SIMD group of 32 threads holds TM x TN float32 sums in 8x8 simdgroup
// matrices. Its rows are every WMth band of 16.
#pragma once

#include <metal_simdgroup_matrix>

#include "shared.h"

#define LEAN_TILES true  // See LEAN_SLOTS.

template <typename T, int TM, int TN, int WM>
struct Tile {
  simdgroup_matrix<float, 8, 8> sums[TM / 8][TN / 8];
  uint a;  // Where its operands start, in elements.
  uint b;
};

// Clears the sums, which are for A's rows from `row` on and B's columns
// from `column` on. B is BN wide.
template <int BK, int BN, typename T, int TM, int TN, int WM>
METAL_FUNC void start(thread Tile<T, TM, TN, WM>& tile, uint row, uint column,
                      uint /* simd_lane */) {
  tile.a = row * BK;
  tile.b = column * 8;
  UNROLL for (int i = 0; i < TM / 8; ++i) {
    UNROLL for (int j = 0; j < TN / 8; ++j) {
      tile.sums[i][j] = make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
    }
  }
}

// Sets each row's first `columns` sums, a multiple of 8, to those of `row`.
template <typename T, int TM, int TN, int WM>
METAL_FUNC void start_from_row(thread Tile<T, TM, TN, WM>& tile, Source<float> row, uint columns) {
  UNROLL for (uint j = 0; j < TN / 8; ++j) {
    if (j * 8 >= columns) continue;
    simdgroup_load(tile.sums[0][j], row.data + (row.first + j * 8), /*elements_per_row=*/0);
    UNROLL for (uint i = 1; i < TM / 8; ++i) tile.sums[i][j] = tile.sums[0][j];
  }
}

// Adds the product of 8 of A's columns, where bands of 8 rows are `band` elements apart, and a
// row of 8x8 blocks of B.
template <typename T, int TM, int TN, int WM>
METAL_FUNC void multiply_add_eight(thread Tile<T, TM, TN, WM>& tile, threadgroup const T* a,
                                   uint band, threadgroup const T* b) {
  simdgroup_matrix<T, 8, 8> a_parts[TM / 8];
  simdgroup_matrix<T, 8, 8> b_parts[TN / 8];
  UNROLL for (int i = 0; i < TM / 8; ++i) {
    simdgroup_load(a_parts[i], a + uint(i / 2 * 2 * WM + (i & 1)) * band, 8);
  }
  UNROLL for (int j = 0; j < TN / 8; ++j) simdgroup_load(b_parts[j], b + j * 64, 8);
  UNROLL for (int i = 0; i < TM / 8; ++i) {
    UNROLL for (int j = 0; j < TN / 8; ++j) {
      simdgroup_multiply_accumulate(tile.sums[i][j], a_parts[i], b_parts[j], tile.sums[i][j]);
    }
  }
}

template <int BK, int BN, typename T, int TM, int TN, int WM>
METAL_FUNC void multiply_add(thread Tile<T, TM, TN, WM>& tile, Shared a, Shared b) {
  ROLLED for (int k = 0; k < BK / 8; ++k) {
    multiply_add_eight(tile, elements<T>(a) + tile.a + k * 64, BK * 8,
                       elements<T>(b) + tile.b + k * BN * 8);
  }
}

// The same two for a patch, where the 8 columns of a unit have a slot for each row, and each 8 rows
// are `apart` slots from the next.
template <int BN, int TM, int TN, int WM>
METAL_FUNC void start_on_patch(thread Tile<half, TM, TN, WM>& tile, uint apart, uint row,
                               uint column, uint simd_lane) {
  start<8, BN>(tile, row / 8 * apart, column, simd_lane);
}

// Takes `count` pairs of units, or MOST if that is fewer, from the `first` in the list `pairs` on.
// B has a row of 8x8 blocks for each unit.
template <uint MOST, int BN, int TM, int TN, int WM>
METAL_FUNC void multiply_add_pairs(thread Tile<half, TM, TN, WM>& tile, Shared patch, uint apart,
                                   Shared pairs, uint first, uint count, Shared b) {
  ROLLED for (uint unit = 0; unit < 2 * min(count, MOST); ++unit) {
    const uint pair = read_word(pairs, first + unit / 2);
    const uint slot = (pair & 0xffffu) + unit % 2 * (pair >> 16);
    multiply_add_eight(tile, elements<half>(patch) + tile.a + slot * 8, apart * 8,
                       elements<half>(b) + tile.b + unit * BN * 8);
  }
}

// Writes each row's first `columns` sums, a multiple of 8, straight to device memory.
template <typename T, int TM, int TN, int WM>
METAL_FUNC void write_tile(thread Tile<T, TM, TN, WM>& tile, Sink<float> sink, uint first,
                           uint pitch, uint columns) {
  UNROLL for (uint j = 0; j < TN / 8; ++j) {
    if (j * 8 >= columns) continue;
    UNROLL for (uint i = 0; i < TM / 8; ++i) {
      const uint row = i / 2 * 16 * WM + i % 2 * 8;
      simdgroup_store(tile.sums[i][j], sink.data + (first + row * pitch + j * 8), pitch);
    }
  }
}

// Writes the `index`th band of 16 x WIDTH sums, counting along rows, with its rows PITCH slots
// apart.
template <int WIDTH, uint PITCH, typename T, int TM, int TN, int WM>
METAL_FUNC void write_band(thread Tile<T, TM, TN, WM>& tile, uint index, Shared band,
                           uint /* simd_lane */) {
  UNROLL for (uint i = 0; i < TM / 8; ++i) {
    UNROLL for (uint j = 0; j < TN / 8; ++j) {
      if (i / 2 * (TN / WIDTH) + j * 8 / WIDTH != index) continue;
      const uint first = i % 2 * 8 * PITCH * 4 + j * 8 % WIDTH;
      simdgroup_store(tile.sums[i][j], elements<float>(band) + first, PITCH * 4);
    }
  }
}

// Calls visit(visitor, row, column, sums) for each run of neighbouring sums that a lane has, with
// its place counted from the tile's first, after adding column_start(like, visitor, column). `room`
// is 32 slots of the SIMD group's own. It ends with a barrier of that group.
template <typename T, int TM, int TN, int WM, typename Visitor>
METAL_FUNC void visit_sums(thread Tile<T, TM, TN, WM>& tile, Visitor visitor, Shared room,
                           uint simd_lane) {
  ROLLED for (uint index = 0; index < TM / 16 * (TN / 8); ++index) {
    write_band<8, 2>(tile, index, room, simd_lane);
    simdgroup_barrier(mem_flags::mem_threadgroup);
    const uint column = index % (TN / 8) * 8 + simd_lane % 2 * 4;
    visit(visitor, index / (TN / 8) * 16 * WM + simd_lane / 2, column,
          read_slot(room, simd_lane) + column_start(float4(0.0f), visitor, column));
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }
}
