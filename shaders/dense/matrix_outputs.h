// Which sums a threadgroup of a matrix kernel makes, and how they reach device memory.
#pragma once

#include "convolution/variants.h"
#include "dense/lowered.h"
#include "depthwise/channels.h"
#include "tile.h"

struct Block {
  uint first_position;
  uint first_column;
  uint product;
  uint split;
  Part part;
};

// Threadgroups that read the same inputs are neighbours, so that they meet in the cache.
template <int ROWS, int COLUMNS>
METAL_FUNC Block block_at(uint group, CONSTANT(ConvParams) p) {
  const Division across = divide(group, p.group_blocks);
  const Division product = divide(across.quotient, p.parts);
  const Division split = divide(product.quotient, p.splits);
  const Block block = {split.quotient * ROWS, across.remainder * COLUMNS, product.remainder,
                       split.remainder, part_at(product.remainder, p)};
  return block;
}

// The first argument only selects the overload.
METAL_FUNC float staged_like(float, Staging staging, uint slot, uint index) {
  return read_staged(staging, slot * 4 + index);
}

METAL_FUNC float4 staged_like(float4, Staging staging, uint slot, uint index) {
  return read_slot(staging, slot + index);
}

// Stores COUNT rows of a band, DOWN apart, at the `index`th vector V.
template <int COLUMNS, uint COUNT, uint DOWN, typename T, typename V>
METAL_FUNC void emit_rows(Buffers<T, T> b, CONSTANT(ConvParams) p, Staging band, uint split,
                          uint row, uint index, Spot column, V shift) {
  constexpr uint PITCH = MATRIX_BAND_PITCH(COLUMNS);
  uint offsets[COUNT];
  bool wanted[COUNT];
  V sums[COUNT];
  UNROLL for (uint i = 0; i < COUNT; ++i) {
    const uint slot = (row + i * DOWN) * PITCH;
    const uint4 spot = read_words(band, slot + COLUMNS / 4);
    offsets[i] = spot.x + column.offset;
    wanted[i] = (spot.y & column.cuts) == 0;
    sums[i] = staged_like(shift, band, slot, index) + shift;
  }
  if (p.splits.value > 1) {
    UNROLL for (uint i = 0; i < COUNT; ++i) {
      write_if(wanted[i], b.scratch, split * p.total_outputs + offsets[i], sums[i]);
    }
    return;
  }
  if (p.has_extras != 0) {
    UNROLL for (uint i = 0; i < COUNT; ++i) {
      if (wanted[i]) sums[i] = with_extras(b, p, offsets[i], column.channel, sums[i]);
    }
  }
  UNROLL for (uint i = 0; i < COUNT; ++i)
      write_if(wanted[i], b.y, offsets[i], raised(sums[i], p.low));
}

// Stores a band: 16 rows of COLUMNS sums, each followed by its position's spot. They are finished,
// or the partial sums of a split. Neighbouring lanes take neighbouring columns, in vectors V, and
// several rows where few columns are left.
template <typename T, typename V, int COLUMNS>
METAL_FUNC void emit_band(Buffers<T, T> b, CONSTANT(ConvParams) p, Staging band, Block block,
                          uint first_column, uint lane) {
  constexpr uint LANES = sizeof(V) / sizeof(float), VECTORS = COLUMNS / LANES;
  constexpr uint FEWEST = VECTORS <= 4 ? 2 : 3, DOWN = 32 >> FEWEST;
  const uint vectors = min(p.matrix_columns - first_column, uint(COLUMNS)) / LANES;
  ROLLED for (uint done = 0; done < VECTORS && done < vectors; done += 32) {
    const uint left = vectors - done;
    const uint bits = VECTORS > 16 && left > 16 ? 5 : VECTORS > 8 && left > 8 ? 4 : FEWEST;
    const uint index = done + (lane & ((1u << bits) - 1));
    if (index >= vectors) return;
    const Spot column = column_spot(first_column + index * LANES, block.part, p);
    const V shift = read_lanes<V>(b.channels, column.channel, p.splits.value == 1);
    ROLLED for (uint row = lane >> bits; row < DOWN; row += 32 >> bits) {
      emit_rows<COLUMNS, 16 / DOWN, DOWN>(b, p, band, block.split, row, index, column, shift);
    }
  }
}

// Stores the tile of one of GROUPS SIMD groups, which starts at `row` and `column` of the block.
// Which lane holds which sum is the platform's secret, so they pass through threadgroup memory, a
// band at a time.
template <int GROUPS, bool IN_STRIPS, typename T, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void emit_tile(Buffers<T, T> b, CONSTANT(ConvParams) p,
                          thread Tile<T, ROWS, COLUMNS, DOWN>& tile, Staging staging, Block block,
                          uint row, uint column, Position at) {
  constexpr int WIDTH = MATRIX_BAND_COLUMNS(COLUMNS, GROUPS);
  constexpr uint BANDS = COLUMNS / WIDTH, PITCH = MATRIX_BAND_PITCH(WIDTH);
  const Staging band = advance(staging, at.lane / 32 * 16 * PITCH);
  const uint lane = at.lane % 32;
  ROLLED for (uint index = 0; index < ROWS / 16 * BANDS; ++index) {
    const uint first_column = block.first_column + column + index % BANDS * WIDTH;
    if (BANDS > 1 && first_column >= p.matrix_columns) continue;
    store_band<WIDTH, PITCH>(tile, index, band, lane);
    if (index % BANDS == 0) {
      const uint position = block.first_position + row + index / BANDS * 16 * DOWN + lane;
      const Spot spot =
          IN_STRIPS ? strip_spot(position, block.part, p) : position_spot(position, block.part, p);
      if (lane < 16) {
        write_words(band, lane * PITCH + WIDTH / 4, uint4(spot.offset, spot.cuts, 0u, 0u));
      }
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
    if (p.aligned_outputs != 0) {
      emit_band<T, float4, WIDTH>(b, p, band, block, first_column, lane);
    } else {
      emit_band<T, float, WIDTH>(b, p, band, block, first_column, lane);
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }
}
