// The sums of the direct kernels, which keep PIXELS x SLICES fours of a product in registers.
#pragma once

#include "dense/gemm.h"

template <int PIXELS, int SLICES>
struct RegisterTile {
  float4 sums[PIXELS][SLICES];
  Spot pixels[PIXELS];
};

// The bias of 4 columns from `first` on. Those past the end take some other column's.
template <typename T>
METAL_FUNC float4 bias_at(Epilogue<T> e, uint first, Part part, CONSTANT(Gemm) gemm) {
  const uint outputs = gemm.conv.group_outputs.value;
  const Source<float> bias = advance(e.bias, part.group * outputs);
  const uint a = divide(first, gemm.conv.group_outputs).remainder;
  if (e.p.aligned != 0) return read4(bias, a);
  const uint b = a + 1 < outputs ? a + 1 : 0, c = b + 1 < outputs ? b + 1 : 0;
  return float4(read(bias, a), read(bias, b), read(bias, c),
                read(bias, c + 1 < outputs ? c + 1 : 0));
}

// Sums that start as their bias. The slices start at column `first`, and are `apart` columns apart.
template <int PIXELS, int SLICES, typename T>
METAL_FUNC RegisterTile<PIXELS, SLICES> biased_tile(Epilogue<T> e, uint first, uint apart,
                                                    Part part, CONSTANT(Gemm) gemm) {
  RegisterTile<PIXELS, SLICES> tile = {};
  UNROLL for (int s = 0; s < SLICES; ++s) {
    const float4 start = bias_at(e, first + uint(s) * apart, part, gemm);
    UNROLL for (int i = 0; i < PIXELS; ++i) tile.sums[i][s] = start;
  }
  return tile;
}

// LISTED says that the layer is known to have one product, and a list of its columns.
template <bool LISTED>
METAL_FUNC Spot listed_spot(uint column, Part part, CONSTANT(Gemm) gemm,
                            CONSTANT(ColumnList) list) {
  if (!LISTED && list.count == 0) return column_spot(column, part, gemm);
  const uint product =
      uint(part.row_phase) * gemm.columns.phase_count.value + uint(part.column_phase);
  const uint index = product * gemm.N + column;
  const Spot spot = {list.spots[index].offset, list.spots[index].cuts, list.spots[index].channel};
  return spot;
}

// One column's stores are in a loop, with the rest moving up, to keep the code small.
template <bool LISTED, int PIXELS, int SLICES, typename T>
METAL_FUNC void store_registers(RegisterTile<PIXELS, SLICES> tile, Epilogue<T> e, uint first,
                                uint apart, Part part, CONSTANT(Gemm) gemm,
                                CONSTANT(ColumnList) list) {
  ROLLED for (uint turn = 0; turn < uint(SLICES); ++turn) {
    const uint slice = first + turn * apart;
    if (slice >= gemm.N) break;
    if (e.p.aligned != 0) {
      const Spot column = listed_spot<LISTED>(slice, part, gemm, list);
      if (e.p.has_extras != 0) {
        UNROLL for (int i = 0; i < PIXELS; ++i) {
          if ((tile.pixels[i].cuts & column.cuts) == 0) {
            tile.sums[i][0] = with_extras(e, tile.pixels[i].offset + column.offset, column.channel,
                                          tile.sums[i][0]);
          }
        }
      }
      UNROLL for (int i = 0; i < PIXELS; ++i) {
        const float4 result = raised(tile.sums[i][0], e.p.low);
        if ((tile.pixels[i].cuts & column.cuts) == 0)
          write4(e.y, tile.pixels[i].offset + column.offset, result);
      }
    } else if (!SAVES_CODE && PIXELS * SLICES <= 4 && (LISTED || list.count != 0) &&
               e.p.has_extras == 0) {
      UNROLL for (int c = 0; c < 4; ++c) {
        const bool exists = c == 0 || slice + uint(c) < gemm.N;
        const Spot column =
            listed_spot<true>(exists || LISTED ? slice + uint(c) : slice, part, gemm, list);
        UNROLL for (int i = 0; i < PIXELS; ++i) {
          const float result = raised(tile.sums[i][0][c], e.p.low);
          if (exists && (tile.pixels[i].cuts & column.cuts) == 0)
            write(e.y, tile.pixels[i].offset + column.offset, result);
        }
      }
    } else {
      ROLLED for (uint next = slice; next < min(slice + 4, gemm.N); ++next) {
        const Spot column = listed_spot<LISTED>(next, part, gemm, list);
        if (e.p.has_extras != 0) {
          UNROLL for (int i = 0; i < PIXELS; ++i) {
            const float sum = tile.sums[i][0].x;
            if ((tile.pixels[i].cuts & column.cuts) == 0) {
              tile.sums[i][0].x =
                  with_extras(e, tile.pixels[i].offset + column.offset, column.channel, sum);
            }
          }
        }
        UNROLL for (int i = 0; i < PIXELS; ++i) {
          const float result = raised(tile.sums[i][0].x, e.p.low);
          if ((tile.pixels[i].cuts & column.cuts) == 0)
            write(e.y, tile.pixels[i].offset + column.offset, result);
          tile.sums[i][0] = rotated(tile.sums[i][0]);
        }
      }
    }
    UNROLL for (int i = 0; i < PIXELS; ++i) {
      float4 next = float4(0.0f);  // A plain shift would become a memmove, through the stack.
      UNROLL for (int s = SLICES - 1; s >= 0; --s) {
        const float4 moved = tile.sums[i][s];
        tile.sums[i][s] = next;
        next = moved;
      }
    }
  }
}
