// How the sums of the kernels on the matrix tile reach device memory. `Params` is any family's.
#pragma once

#include "convolution/smoothing.h"
#include "dense/gemm.h"
#include "packed.h"
#include "vectors.h"

// The first argument only selects the overload.
METAL_FUNC float read_like(float, Shared shared, uint slot, uint index) {
  return read_float(shared, slot * 4 + index);
}

METAL_FUNC float4 read_like(float4, Shared shared, uint slot, uint index) {
  return read_slot(shared, slot + index);
}

// For outputs that each have their own place in a pixel.
template <typename T>
METAL_FUNC Spot placed(Spot column, Epilogue<T> e) {
  if (e.p.first_place != 0) column.offset = uint(read(e.bias, e.p.first_place + column.channel));
  return column;
}

// The residual's offset for a band's row, which has these words of its spot, or ABSENT where it is
// zero. A family whose residual does not lie as its output does overloads this.
template <typename Params>
METAL_FUNC uint residual_at(uint4 row, Spot column, CONSTANT(Params)) {
  return row.x + column.offset;
}

// Stores COUNT rows of a band, APART apart, at the `index`th vector V.
template <int WIDTH, uint COUNT, uint APART, typename T, typename V, typename Params>
METAL_FUNC void store_rows(Epilogue<T> e, Sink<float> partials, CONSTANT(Params) p, Shared band,
                           uint split, uint row, uint index, Spot column, V bias) {
  uint offsets[COUNT], residual_offsets[COUNT];
  bool wanted[COUNT], adds[COUNT];
  V sums[COUNT];
  UNROLL for (uint i = 0; i < COUNT; ++i) {
    const uint slot = (row + i * APART) * MATRIX_BAND_PITCH(WIDTH);
    const uint4 spot = read_words(band, slot + WIDTH / 4);
    offsets[i] = spot.x + column.offset;
    wanted[i] = (spot.y & column.cuts) == 0;
    residual_offsets[i] = residual_at(spot, column, p);
    adds[i] = wanted[i] && residual_offsets[i] != ABSENT;
    sums[i] = read_like(bias, band, slot, index) + bias;
  }
  if (p.grid.splits.value > 1) {
    UNROLL for (uint i = 0; i < COUNT; ++i) {
      write_if(wanted[i], partials, split * p.grid.split_size + offsets[i], sums[i]);
    }
    return;
  }
  // The steps of with_extras(), but the residual's loads go together.
  if (e.p.has_residual != 0) {
    V residuals[COUNT];
    read_together(residuals, e.residual, residual_offsets, adds);
    UNROLL for (uint i = 0; i < COUNT; ++i) sums[i] += residuals[i];
  }
  if (e.p.first_slope != 0) {
    const V slopes = read_vector<V>(e.bias, e.p.first_slope + column.channel);
    UNROLL for (uint i = 0; i < COUNT; ++i) sums[i] = sloped(sums[i], slopes);
  }
  if (e.p.has_extras != 0) {
    UNROLL for (uint i = 0; i < COUNT; ++i) sums[i] = capped(sums[i], e.p.high);
  }
  UNROLL for (uint i = 0; i < COUNT; ++i) {
    write_if(wanted[i], e.y, offsets[i], raised(sums[i], e.p.low));
  }
}

// The same for a single row, with a smooth activation. Only aligned outputs have one.
template <int WIDTH, typename T, typename Params>
METAL_FUNC void store_smoothed_row(Epilogue<T> e, CONSTANT(Params) p, Shared band, uint row,
                                   uint index, Spot column, float4 bias) {
  const uint slot = row * MATRIX_BAND_PITCH(WIDTH);
  const uint4 spot = read_words(band, slot + WIDTH / 4);
  if ((spot.y & column.cuts) != 0) return;
  store_smoothed(e, spot.x + column.offset, residual_at(spot, column, p),
                 read_slot(band, slot + index) + bias);
}

template <int WIDTH, typename T, typename Params>
METAL_FUNC void store_smoothed_row(Epilogue<T>, CONSTANT(Params), Shared, uint, uint, Spot, float) {
}

// Stores a band: 16 rows of WIDTH sums, each followed by its position's spot. They are finished,
// or the partial sums of a split. Neighbouring lanes take neighbouring columns, in vectors V, and
// several rows where few columns are left.
template <typename V, int WIDTH, bool SMOOTHS, typename T, typename Params>
METAL_FUNC void store_band(Epilogue<T> e, Sink<float> partials, CONSTANT(Params) p, Shared band,
                           Block block, uint first_column, uint simd_lane, bool adds_bias) {
  constexpr uint SIZE = sizeof(V) / sizeof(float), VECTORS = WIDTH / SIZE;
  constexpr uint FEWEST = VECTORS <= 4 ? 2 : 3, APART = 32 >> FEWEST;
  const uint vectors = min(p.gemm.N - first_column, uint(WIDTH)) / SIZE;
  ROLLED for (uint done = 0; done < VECTORS && done < vectors; done += 32) {
    const uint rest = vectors - done;
    const uint bits = VECTORS > 16 && rest > 16 ? 5 : VECTORS > 8 && rest > 8 ? 4 : FEWEST;
    const uint index = done + (simd_lane & ((1u << bits) - 1));
    if (index >= vectors) return;
    Spot column = column_spot(first_column + index * SIZE, block.part, p.gemm);
    if (SIZE == 1) column = placed(column, e);
    const V bias = read_vector<V>(e.bias, column.channel, adds_bias && p.grid.splits.value == 1);
    if (SMOOTHS && e.p.smooth != 0 && p.grid.splits.value == 1) {
      ROLLED for (uint row = simd_lane >> bits; row < 16; row += 32 >> bits) {
        store_smoothed_row<WIDTH>(e, p, band, row, index, column, bias);
      }
      continue;
    }
    ROLLED for (uint row = simd_lane >> bits; row < APART; row += 32 >> bits) {
      store_rows<WIDTH, 16 / APART, APART>(e, partials, p, band, block.split, row, index, column,
                                           bias);
    }
  }
}

// Starts to bring the bias of each of the block's columns to `room`, if store_packed() will want
// it.
template <typename T, int BN, int THREADS, typename Params>
METAL_FUNC void load_bias(Shared room, Source<float> bias, Block block, uint tid,
                          CONSTANT(Params) p) {
  if (MATRIX_BIAS_SLOTS(LEAN_TILES, sizeof(T), BN) == 0 || p.grid.packed_size == 0) return;
  UNROLL for (uint first = 0; first < BN; first += THREADS) {
    if (first + tid >= BN) continue;
    const uint column = block.first_column + first + tid;
    write_element(room, first + tid,
                  fetch(column < p.gemm.N, bias, column_spot(column, block.part, p.gemm).channel));
  }
}

// What store_packed() needs to know of a SIMD group's tile.
template <typename T>
struct PackedStore {
  Epilogue<T> e;
  Shared bias;
  uint size;  // These two are MatrixGrid's.
  bool in_runs;
  uint columns;  // That exist, from its first on.
  uint first_position;
  uint first_column;
  Part part;
};

template <typename T>
METAL_FUNC float4 smoothed(PackedStore<T> store, float4 value) {
  return smoothed_as<T>(value, store.e.p.smooth);
}

template <typename T, typename Params>
METAL_FUNC Spot row_spot(PackedStore<T> store, uint row, CONSTANT(Params) p) {
  return row_spot(store.first_position + row, store.part, p);
}

template <typename T, typename Params>
METAL_FUNC Spot column_spot(PackedStore<T> store, uint column, CONSTANT(Params) p) {
  return column_spot(store.first_column + column, store.part, p.gemm);
}

// Stores the tile of one of GROUPS SIMD groups, which starts at `row` and `column` of the block.
// Which lane holds which sum is the platform's secret, so they pass through threadgroup memory, a
// band at a time. The family's own row_spot() says where a position goes. If it IS_SHORT of room
// for code, it takes only aligned outputs with no smooth activation.
template <int GROUPS, bool IS_SHORT = false, typename T, int TM, int TN, int WM, typename Params>
METAL_FUNC void store_tile(thread Tile<T, TM, TN, WM>& tile, Epilogue<T> e, Sink<float> partials,
                           CONSTANT(Params) p, Shared shared, Shared own_bias, Block block,
                           uint row, uint column, uint tid, bool adds_bias) {
  const uint left = block.first_column + column;
  const PackedStore<T> packed = {e,
                                 advance(own_bias, column / 4),
                                 p.grid.packed_size,
                                 TN <= WIDEST_RUNS && p.grid.in_runs != 0,
                                 p.gemm.N - left,
                                 block.first_position + row,
                                 left,
                                 block.part};
  if (store_packed(tile, packed, shared, p)) return;

  constexpr int WIDTH = MATRIX_BAND_COLUMNS(LEAN_TILES, TN, GROUPS);
  constexpr uint BANDS = TN / WIDTH, PITCH = MATRIX_BAND_PITCH(WIDTH);
  static_assert(WIDTH % 8 == 0, "a band is made of whole matrices");
  const Shared band = advance(shared, tid / 32 * 16 * PITCH);
  const uint simd_lane = tid % 32;
  ROLLED for (uint index = 0; index < TM / 16 * BANDS; ++index) {
    const uint first_column = left + index % BANDS * WIDTH;
    if (BANDS > 1 && first_column >= p.gemm.N) continue;
    write_band<WIDTH, PITCH>(tile, index, band, simd_lane);
    if (index % BANDS == 0) {
      const uint position = block.first_position + row + index / BANDS * 16 * WM + simd_lane;
      const Spot spot = row_spot(position, block.part, p);
      if (simd_lane < 16) {
        write_words(band, simd_lane * PITCH + WIDTH / 4,
                    uint4(spot.offset, spot.cuts, spot.channel, 0u));
      }
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
    if (IS_SHORT || e.p.aligned != 0) {
      store_band<float4, WIDTH, !IS_SHORT>(e, partials, p, band, block, first_column, simd_lane,
                                           adds_bias);
    } else {
      store_band<float, WIDTH, false>(e, partials, p, band, block, first_column, simd_lane,
                                      adds_bias);
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }
}
