// A Copy whose operands are contiguous along different axes. A tile goes through threadgroup
// memory, so that neighbouring threads touch neighbouring elements on both sides.
#include "copy/transpose.h"
#include "vectors.h"

#define TILE_SHIFT TRANSPOSE_SHIFT(ON_apple(true) ON_nvidia(false))

// A square's four indices along one side of the tile. They are neighbours if one access takes them
// all, and otherwise spread out, so that each access of a SIMD group is contiguous.
struct Spread {
  uint first;
  uint step;
};

METAL_FUNC Spread spread_of(uint square, CONSTANT(TransposeSide) side) {
  const Spread spread = {side.aligned != 0 ? 4 * square : square,
                         side.aligned != 0 ? 1u : 1u << side.shift};
  return spread;
}

METAL_FUNC uint slot_of(uint square, uint column) {
  return column * TRANSPOSE_PLANE(TILE_SHIFT) + square + square / 16;
}

template <typename In, typename Out>
METAL_FUNC void transpose_tile(Source<In> x, Sink<Out> y, CONSTANT(TransposeParams) p, Position at,
                               Shared shared) {
  uint rest = at.group, from = p.first, to = 0, rows = p.rows.size, columns = p.columns.size;
  UNROLL for (uint a = 0; a < COPY_AXES; ++a) {
    if (a >= p.rank) break;
    const Division here = divide(rest, p.axes[a].size);
    rest = here.quotient;
    from += here.remainder * p.axes[a].from;
    to += here.remainder * p.axes[a].to;
    if (a == p.rows.axis) rows -= 4 * here.remainder << p.rows.shift;
    if (a == p.columns.axis) columns -= 4 * here.remainder << p.columns.shift;
  }
  await_inputs();

  ROLLED for (uint square = at.tid; square < (1u << TILE_SHIFT); square += at.threads) {
    const uint down = square >> p.columns.shift, across = square - (down << p.columns.shift);
    const Spread row = spread_of(down, p.rows), column = spread_of(across, p.columns);
    uint offsets[4];
    bool wanted[4];
    UNROLL for (uint i = 0; i < 4; ++i) {
      offsets[i] = from + (row.first + i * row.step) * p.rows.stride + column.first;
      wanted[i] = row.first + i * row.step < rows && column.first < columns;
    }
    float4 turned[4];
    if (p.columns.aligned != 0) {
      float4 v[4];
      read_together(v, x, offsets, wanted);
      UNROLL for (int j = 0; j < 4; ++j) turned[j] = float4(v[0][j], v[1][j], v[2][j], v[3][j]);
    } else {
      uint each_offset[16];
      bool each_wanted[16];
      UNROLL for (uint k = 0; k < 16; ++k) {
        each_offset[k] = offsets[k % 4] + k / 4 * column.step;
        each_wanted[k] = wanted[k % 4] && column.first + k / 4 * column.step < columns;
      }
      float v[16];
      read_together(v, x, each_offset, each_wanted);
      UNROLL for (int j = 0; j < 4; ++j) {
        turned[j] = float4(v[4 * j], v[4 * j + 1], v[4 * j + 2], v[4 * j + 3]);
      }
    }
    UNROLL for (uint j = 0; j < 4; ++j) {
      write_slot(shared, slot_of((across << p.rows.shift) + down, j), turned[j]);
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  ROLLED for (uint square = at.tid; square < (1u << TILE_SHIFT); square += at.threads) {
    const uint across = square >> p.rows.shift, down = square - (across << p.rows.shift);
    const Spread row = spread_of(down, p.rows), column = spread_of(across, p.columns);
    UNROLL for (uint j = 0; j < 4; ++j) {
      if (row.first >= rows || column.first + j * column.step >= columns) break;
      const uint offset = to + (column.first + j * column.step) * p.columns.stride + row.first;
      const float4 values = read_slot(shared, slot_of(square, j));
      if (p.rows.aligned != 0) {
        write4(y, offset, values);
        continue;
      }
      UNROLL for (int i = 0; i < 4; ++i) {
        if (row.first + i * row.step < rows) write(y, offset + i * row.step, values[i]);
      }
    }
  }
}

#define INSTANTIATE(types, In, Out)                                                     \
  SHARED_KERNEL(transpose_##types, COPY_BUFFERS, In, Out, TransposeParams, ANY_THREADS, \
                4 * TRANSPOSE_PLANE(TILE_SHIFT), transpose_tile)
COPY_TYPES(INSTANTIATE)
