// Direct convolution for products (see gemm.h) with few columns or little depth, which would leave
// much of a matrix tile empty. A threadgroup stages the patch of inputs under a tile of positions,
// and its weights, some fours of channels at a time. Its threads may split those fours among them.
#include "dense/dense_thin.h"
#include "dense/register_tile.h"
#include "vectors.h"

// A threadgroup's part of the work.
struct ThinBlock {
  uint matrix;
  uint first_column;
  uint tap_rows;
  uint tap_columns;
};

// The weights follow the patch, as [four][tap][column lane][channel][slice].
template <int COLUMNS, int CHANNELS, int THREADS, typename T>
METAL_FUNC void stage_taps(Source<T> weights, ThinBlock block, uint first_four,
                           CONSTANT(ThinParams) p, uint tid, Shared shared) {
  constexpr uint SLICES = (COLUMNS + 3) / 4;
  CONSTANT(Conv) conv = p.gemm.conv;
  const uint taps = block.tap_rows * block.tap_columns, lanes = p.column_lanes.value;
  ROLLED for (uint item = tid; item < taps * p.held.value * lanes * SLICES; item += THREADS) {
    const uint slice = item % SLICES;
    const Division lane = divide(item / SLICES, p.column_lanes);
    const Division tap = divide(lane.quotient, p.held);
    const uint channel = (first_four + tap.remainder) * 4;
    const uint column = block.first_column + (slice * lanes + lane.remainder) * 4;
    const uint offset =
        block.matrix + (tap.quotient * conv.group_inputs + channel) * conv.weights_pitch + column;
    const uint slot = p.chunk.value * p.plane + slice +
                      ((tap.remainder * taps + tap.quotient) * lanes + lane.remainder) *
                          THIN_LANE_SLOTS(COLUMNS, CHANNELS);
    float4 rows[CHANNELS];
    UNROLL for (uint c = 0; c < CHANNELS; ++c) {
      rows[c] = read4_if(column < p.gemm.N && channel + c < conv.group_inputs, weights,
                         offset + c * conv.weights_pitch);
    }
    UNROLL for (uint c = 0; c < CHANNELS; ++c) write_slot(shared, slot + c * SLICES, rows[c]);
  }
}

// The first position of tile `number`.
METAL_FUNC Pixel corner_of(uint number, CONSTANT(ThinParams) p) {
  const Pixel tile = tile_at(number, p.gemm.conv);
  const Pixel corner = {tile.image, tile.row * p.tile_rows, tile.column * p.tile_columns};
  return corner;
}

// Where a thread finds its pixels of a tile's patch, from pixel `first` on, or ABSENT.
template <int LOADS>
METAL_FUNC void list_patch(thread uint (&offsets)[LOADS], Pixel corner, uint first, Part part,
                           CONSTANT(ThinParams) p) {
  CONSTANT(Conv) conv = p.gemm.conv;
  const int top = corner.row * conv.rows.stride + p.gemm.rows.phases[part.row_phase].origin;
  const int left =
      corner.column * conv.columns.stride + p.gemm.columns.phases[part.column_phase].origin;
  UNROLL for (uint i = 0; i < LOADS; ++i) {
    const uint pixel = first + i * p.pixel_step;
    const Division place = divide(min(pixel, p.patch_pixels - 1), p.patch_columns);
    const int row = top + int(place.quotient), column = left + int(place.remainder);
    offsets[i] = pixel < p.patch_pixels && is_input(conv, row, column)
                     ? input_offset(conv, corner.image, row, column)
                     : ABSENT;
  }
  // One at a time, to keep the code small.
  ROLLED for (uint turn = 0; turn < conv.folds * LOADS; ++turn) {
    const Division place =
        divide(min(first + turn * p.pixel_step, p.patch_pixels - 1), p.patch_columns);
    const uint folded = input_offset(conv, corner.image, fold(top + int(place.quotient), conv.rows),
                                     fold(left + int(place.remainder), conv.columns));
    UNROLL for (uint i = 0; i < LOADS; ++i) offsets[i] = i == turn ? folded : offsets[i];
  }
}

template <int CHANNELS, int LOADS, typename V, typename T>
METAL_FUNC void load_patch(thread V (&values)[LOADS], Source<T> x,
                           thread const uint (&offsets)[LOADS], uint channel, CONSTANT(Conv) conv) {
  const uint limit = channel < conv.group_inputs ? ABSENT : 0;
  bool wanted[LOADS];
  UNROLL for (int i = 0; i < LOADS; ++i) {
    wanted[i] = offsets[i] < limit;
    if (CHANNELS < 4)
      values[i] = gather4(x, offsets[i], wanted[i] ? min(int(conv.group_inputs), CHANNELS) : 0);
  }
  if (CHANNELS == 4) read_together(values, advance(x, channel), offsets, wanted);
}

// Adds all the taps of one four of channels. The thread's positions are `apart` slots apart.
template <int COLUMNS, int CHANNELS, int PIXELS, int SLICES>
METAL_FUNC void multiply_taps(thread RegisterTile<PIXELS, SLICES>& tile, ThinBlock block,
                              uint patch, uint apart, uint taps, CONSTANT(ThinParams) p,
                              Shared shared) {
  CONSTANT(Conv) conv = p.gemm.conv;
  ROLLED for (uint ky = 0; ky < block.tap_rows; ++ky) {
    uint slot = patch + ky * uint(conv.rows.dilation) * p.patch_columns.value;
    ROLLED for (uint kx = 0; kx < block.tap_columns; ++kx) {
      float4 inputs[PIXELS];
      UNROLL for (int i = 0; i < PIXELS; ++i) inputs[i] = read_slot(shared, slot + uint(i) * apart);
      UNROLL for (int c = 0; c < CHANNELS; ++c) {
        UNROLL for (int s = 0; s < SLICES; ++s) {
          const float4 weight = read_slot(shared, taps + uint(c * SLICES + s));
          const int count = COLUMNS - 4 * s;
          UNROLL for (int i = 0; i < PIXELS; ++i) {
            const float4 sums = fma(float4(inputs[i][c]), weight, tile.sums[i][s]);
            tile.sums[i][s] = float4(sums.x, count > 1 ? sums.y : 0.0f, count > 2 ? sums.z : 0.0f,
                                     count > 3 ? sums.w : 0.0f);
          }
        }
      }
      slot += uint(conv.columns.dilation);
      taps += p.column_lanes.value * THIN_LANE_SLOTS(COLUMNS, CHANNELS);
    }
  }
}

// Where a thread's position `index` goes, if its first is at `place` in tile `number`.
METAL_FUNC Spot thin_spot(uint number, Division place, int index, bool exists, Part part,
                          CONSTANT(ThinParams) p) {
  Pixel position = corner_of(number, p);
  position.row += int(place.quotient) + index * p.down;
  position.column += int(place.remainder) + index * p.across;
  return spot_of(position, exists, part, p.gemm);
}

template <int PIXELS, int COLUMNS, int CHANNELS, int THREADS, int LOADS, bool SPLITS, typename T>
METAL_FUNC void convolve(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                         Sink<T> y, CONSTANT(ThinParams) p, Position at, Shared shared) {
  constexpr int SLICES = (COLUMNS + 3) / 4;
  CONSTANT(Conv) conv = p.gemm.conv;
  const Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);
  const Division number = divide(at.group, p.blocks.all);
  const Division product = divide(number.remainder, p.blocks.in_group);
  const uint lanes = p.column_lanes.value;
  const Part part = part_at(product.quotient, p.gemm);
  const ThinBlock block = {product.quotient * conv.weights_size,
                           product.remainder * lanes * (4 * SLICES),
                           uint(p.gemm.rows.phases[part.row_phase].taps),
                           uint(p.gemm.columns.phases[part.column_phase].taps)};

  const Division lane = divide(at.tid, p.column_lanes);
  const Division split = divide(lane.quotient, p.position_lanes);
  const Division place = divide(split.remainder, p.lanes_across);
  const bool busy = split.quotient < p.splits;
  const uint column = block.first_column + lane.remainder * 4;
  const uint row_slots = uint(conv.rows.stride) * p.patch_columns.value,
             column_slots = uint(conv.columns.stride);
  const uint first_slot = place.quotient * row_slots + place.remainder * column_slots;
  const uint apart = uint(p.down) * row_slots + uint(p.across) * column_slots;
  const RegisterTile<1, SLICES> start =
      biased_tile<1, SLICES>(epilogue, column, lanes * 4, part, p.gemm);
  stage_taps<COLUMNS, CHANNELS, THREADS>(weights, block, 0, p, at.tid, shared);

  // Each step loads a chunk into registers, and meanwhile multiplies the one before it. The patch
  // lies as [four][row][column], and a thread stages the same four of several pixels.
  const Division staged = divide(at.tid, p.chunk);
  const uint fours = CHANNELS < 4 ? 1 : conv.group_inputs / 4;
  const bool holds_all = CHANNELS < 4 || p.held.value == fours;
  const uint end = min((number.quotient + 1) * p.turns, p.tiles);
  uint next_tile = number.quotient * p.turns, next_four = 0, first_four = ABSENT;
  RegisterTile<PIXELS, SLICES> tile = {};
  uint offsets[LOADS];
  float4 values[LOADS];
  ROLLED for (;;) {
    if (next_tile < end) {
      if (next_four == 0) list_patch(offsets, corner_of(next_tile, p), staged.quotient, part, p);
      await_inputs();
      load_patch<CHANNELS>(values, advance(x, part.group * conv.group_inputs), offsets,
                           (next_four + staged.remainder) * 4, conv);
    }
    if (first_four != ABSENT) {
      const uint count = busy ? min(fours - first_four, p.chunk.value) : 0;
      ROLLED for (uint four = SPLITS ? split.quotient : 0; four < count;
                  four += SPLITS ? p.splits : 1) {
        const uint taps =
            ((holds_all ? first_four : 0) + four) * block.tap_rows * block.tap_columns;
        multiply_taps<COLUMNS, CHANNELS>(
            tile, block, four * p.plane + first_slot, apart,
            p.chunk.value * p.plane +
                (taps * lanes + lane.remainder) * THIN_LANE_SLOTS(COLUMNS, CHANNELS),
            p, shared);
      }
      if (!SPLITS && next_four == 0) {
        UNROLL for (int i = 0; i < PIXELS; ++i) {
          tile.pixels[i] = thin_spot(next_tile - 1, place, i, busy, part, p);
        }
        store_registers<false>(tile, epilogue, column, lanes * 4, part, p.gemm, p.columns);
      }
    }
    // The first step needs none, but with a condition on it PoCL gives wrong results.
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (next_tile == end) break;
    if (!holds_all && first_four != ABSENT) {
      stage_taps<COLUMNS, CHANNELS, THREADS>(weights, block, next_four, p, at.tid, shared);
    }
    UNROLL for (uint i = 0; i < LOADS; ++i) {
      const uint pixel = staged.quotient + i * p.pixel_step;
      if (staged.quotient < p.pixel_step && pixel < p.patch_pixels)
        write_slot(shared, staged.remainder * p.plane + pixel, values[i]);
    }
    if (next_four == 0) {
      UNROLL for (int i = 0; i < PIXELS * SLICES; ++i) {
        tile.sums[i / SLICES][uint(i) % SLICES] =
            SPLITS && split.quotient > 0 ? float4(0.0f) : start.sums[0][uint(i) % SLICES];
      }
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    first_four = next_four;
    next_four += p.chunk.value;
    if (CHANNELS < 4 || next_four >= fours) next_four = 0, ++next_tile;
  }
  if (!SPLITS) return;

  // The threads that split the same sums take turns at adding up a slice and storing it.
  UNROLL for (uint i = 0; i < PIXELS * SLICES; ++i) {
    write_slot(shared, i * THREADS + at.tid, tile.sums[i / SLICES][i % SLICES]);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  const uint team = lanes * p.position_lanes.value, leader = at.tid - split.quotient * team;
  ROLLED for (uint turn = split.quotient; busy && turn < PIXELS * SLICES; turn += p.splits) {
    RegisterTile<1, 1> total = {
        {{float4(0.0f)}}, {thin_spot(number.quotient, place, int(turn / SLICES), true, part, p)}};
    for (uint other = 0; other < p.splits; ++other)
      total.sums[0][0] += read_slot(shared, turn * THREADS + other * team + leader);
    store_registers<false>(total, epilogue, column + turn % SLICES * lanes * 4, 0, part, p.gemm,
                           p.columns);
  }
}

#define ENTRY(name, T, PIXELS, COLUMNS, CHANNELS, THREADS, SLOTS, LOADS, SPLITS)                  \
  static_assert(!SPLITS || THREADS * PIXELS * ((COLUMNS + 3) / 4) <= SLOTS, "the sums must fit"); \
  SHARED_KERNEL(name, CONV_BUFFERS, T, T, ThinParams, THREADS, SLOTS,                             \
                convolve<PIXELS, COLUMNS, CHANNELS, THREADS, LOADS, SPLITS>)
#define ENTRIES_nvidia(name, ...) ON_nvidia(ENTRY(name##_f32, float, __VA_ARGS__))
#define ENTRIES_all(name, ...) \
  ENTRY(name##_f32, float, __VA_ARGS__) ENTRY(name##_f16, half, __VA_ARGS__)
#define INSTANTIATE(name, platforms, ...) ENTRIES_##platforms(name, __VA_ARGS__)
DENSE_THIN_VARIANTS(INSTANTIATE)
