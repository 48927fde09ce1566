// The short way from the matrix tile to device memory, for float16 results with nothing but a bias
// and a clamp. The tile finishes its own sums, so only halves pass through threadgroup memory.
// That takes knowing which lane holds which sum, so lean tiles have no such way.
#pragma once

#include "dense/gemm.h"
#include "tile.h"

// Starts to bring the bias of each of the block's columns to `room`.
template <int BN>
METAL_FUNC void load_bias(Shared room, Source<float> bias, Block block, uint tid,
                          CONSTANT(Gemm) gemm) {
  if (tid >= BN / 4) return;
  const uint column = block.first_column + tid * 4;
  copy_slot<true>(room, tid, bias, column_spot(column, block.part, gemm).channel, column < gemm.N);
}

// Like store_tile(). A band's rows have a slot for each 8 results, and then one for their spot.
template <int TM, int TN, int WM, typename Params>
METAL_FUNC void store_packed(thread Tile<half, TM, TN, WM>& tile, Sink<half> y, Shared bias,
                             CONSTANT(Params) p, Shared shared, Block block, uint row, uint column,
                             uint tid) {
  constexpr uint WIDTH = TN % 64 == 0 ? 64 : TN > 96 ? TN / 2 : TN, SLOTS = WIDTH / 8;
  constexpr uint PITCH = (SLOTS + 1) | 1u;  // Odd, so that a column's rows lie in different banks.
  constexpr uint LANES = SLOTS > 8 ? 16 : SLOTS > 4 ? 8 : SLOTS > 2 ? 4 : 2, APART = 32 / LANES;
  const Shared band = advance(shared, tid / 32 * 16 * PITCH);
  const uint simd_lane = tid % 32, slot = min(simd_lane % LANES, SLOTS - 1);
  const Shared rows = advance(band, simd_lane / LANES * PITCH);
  UNROLL for (uint i = 0; i < TM / 16; ++i) {
    const uint position = block.first_position + row + i * 16 * WM + simd_lane;
    const Spot spot = row_spot(position, block.part, p);
    if (simd_lane < 16) {
      write_words(band, simd_lane * PITCH + SLOTS, uint4(spot.offset, spot.cuts, 0u, 0u));
    }
    uint4 spots[16 / APART];
    UNROLL for (uint first = 0; first < TN; first += WIDTH) {
      write_results<WIDTH, PITCH>(tile, i, first, advance(bias, column / 4), p.epilogue.low,
                                  p.epilogue.high, band, simd_lane);
      simdgroup_barrier(mem_flags::mem_threadgroup);
      const uint own = block.first_column + column + first + slot * 8;
      const Spot across = column_spot(own, block.part, p.gemm);
      const bool exists = own < p.gemm.N && (LANES == SLOTS || simd_lane % LANES < SLOTS);
      UNROLL for (uint j = 0; j < 16 / APART; ++j) {
        if (first == 0) spots[j] = read_words(rows, j * APART * PITCH + SLOTS);
        write_if(exists && (spots[j].y & across.cuts) == 0, y, spots[j].x + across.offset,
                 read_words(rows, j * APART * PITCH + slot));
      }
      simdgroup_barrier(mem_flags::mem_threadgroup);
    }
  }
}

template <int TM, int TN, int WM, typename Params>
METAL_FUNC void store_packed(thread Tile<float, TM, TN, WM>&, Sink<float>, Shared, CONSTANT(Params),
                             Shared, Block, uint, uint, uint) {}
