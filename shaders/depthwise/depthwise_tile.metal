// Depthwise convolution on a register tile: a thread makes ROWS x COLUMNS outputs of its channels
// and loads each input under their windows once. A tile's outputs are one dilation apart, so that
// dilated windows overlap as plain ones do.
#define AWAITS_INPUTS
#include "convolution/variants.h"
#include "depthwise/channels.h"
#include "entry.h"

template <int SIZE>
METAL_FUNC int first_output(int tile, CONSTANT(Axis) axis) {
  if (SIZE == 1) return tile;
  const Division interleaved = divide(uint(tile), axis.step);
  return int(interleaved.quotient * axis.step.value * SIZE + interleaved.remainder);
}

// A thread's view of the input: its image at its channel, and the corner of its first window.
template <typename T>
struct Patch {
  Source<T> image;
  int top;
  int left;
};

// Adds one row of `count` taps to one row of sums.
template <int STRIDE, typename V, int COLUMNS, int SPAN, int TAPS>
METAL_FUNC void add_taps(thread V (&sums)[COLUMNS], thread const V (&inputs)[SPAN],
                         thread const V (&weights)[TAPS], int count) {
  UNROLL for (int kx = 0; kx < TAPS; ++kx) {
    if (kx >= count) continue;
    UNROLL for (int c = 0; c < COLUMNS; ++c) {
      sums[c] = fma(inputs[c * STRIDE + kx], weights[kx], sums[c]);
    }
  }
}

// A small kernel, unrolled, with all its taps in registers.
template <int KERNEL_ROWS, int TAPS, int STRIDE, typename T, typename V, int ROWS, int COLUMNS>
METAL_FUNC void add_window(thread V (&sums)[ROWS][COLUMNS], Patch<T> patch, Source<T> all_weights,
                           uint channel, CONSTANT(ConvParams) p) {
  constexpr int SPAN = (COLUMNS - 1) * STRIDE + TAPS, HEIGHT = (ROWS - 1) * STRIDE + KERNEL_ROWS;
  V weights[KERNEL_ROWS][TAPS];
  read_taps(weights, all_weights, channel, p);
  uint columns[SPAN];
  list_columns(columns, patch.left, p);
  int rows[HEIGHT];
  list_inputs(rows, patch.top, p.rows, p);
  await_inputs();

  UNROLL for (int step = 0; step < HEIGHT; ++step) {
    V inputs[SPAN];
    read_row(inputs, patch.image, rows[step], columns, true, p);
    UNROLL for (int r = 0; r < ROWS; ++r) {
      const int ky = step - r * STRIDE;
      if (inside(ky, KERNEL_ROWS)) add_taps<STRIDE>(sums[r], inputs, weights[ky], TAPS);
    }
  }
}

// A kernel of any height, a row at a time. With STRIPS it has any width, TAPS at a time.
template <int TAPS, bool STRIPS, int STRIDE, typename T, typename V, int ROWS, int COLUMNS>
METAL_FUNC void add_rows(thread V (&sums)[ROWS][COLUMNS], Patch<T> patch, Source<T> all_weights,
                         uint channel, CONSTANT(ConvParams) p) {
  constexpr int SPAN = (COLUMNS - 1) * STRIDE + TAPS;
  const int width = STRIPS ? p.columns.taps : TAPS;
  const Source<T> taps = channel_taps(all_weights, channel, p);
  await_inputs();

  for (int first = 0; first < width; first += TAPS) {
    uint columns[SPAN];
    list_columns(columns, patch.left + first * p.columns.dilation, p);
    UNROLL for (int kx = 1; kx < TAPS; ++kx) {
      if (kx >= width - first) columns[SPAN - TAPS + kx] = ABSENT;
    }
    ROLLED for (int step = 0; step < (ROWS - 1) * STRIDE + p.rows.taps; ++step) {
      const int row = source_index(patch.top + step * p.rows.dilation, p.rows, p);
      if (!inside(row, p.rows.inputs)) continue;
      V inputs[SPAN];
      read_row(inputs, patch.image, row, columns, true, p);
      UNROLL for (int r = 0; r < ROWS; ++r) {
        const int ky = step - r * STRIDE;
        if (ROWS > 1 && !inside(ky, p.rows.taps)) continue;
        const Source<T> line = advance(taps, uint(ky * width + first) * TAP_PITCH);
        V weights[TAPS];
        UNROLL for (int kx = 0; kx < TAPS; ++kx) {
          weights[kx] = read_lanes<V>(line, uint(kx) * TAP_PITCH, kx < width - first);
        }
        add_taps<STRIDE>(sums[r], inputs, weights, width - first);
      }
    }
  }
}

template <typename T, typename V, int KERNEL_ROWS, int TAPS, bool STRIPS, int STRIDE, int ROWS,
          int COLUMNS>
METAL_FUNC void depthwise(Buffers<T, T> b, CONSTANT(ConvParams) p, Position at) {
  const Division block = divide(thread_number(at), p.blocks);
  const Pixel tile = tile_at(block.quotient, p);
  if (tile.image >= p.batch) return;
  const Channel channel = channel_of<V>(block.remainder, p);
  const int out_row = first_output<ROWS>(tile.row, p.rows);
  const int out_column = first_output<COLUMNS>(tile.column, p.columns);
  const Patch<T> patch = {advance(b.x, input_offset(p, tile.image, 0, 0) + channel.input),
                          out_row * p.rows.stride - p.rows.pad,
                          out_column * p.columns.stride - p.columns.pad};

  const V offset = read_lanes<V>(b.channels, channel.output);
  V sums[ROWS][COLUMNS];
  UNROLL for (int r = 0; r < ROWS; ++r) {
    UNROLL for (int c = 0; c < COLUMNS; ++c) sums[r][c] = offset;
  }
  const uint first = output_offset(p, tile.image, out_row, out_column) + channel.output;
  const uint column_step = uint(p.columns.dilation) * p.out_channels;
  const uint row_step = output_offset(p, 0, p.rows.dilation, 0);
  const int count =
      int(divide(uint(p.columns.outputs - 1 - out_column), p.columns.step).quotient) + 1;

  if (KERNEL_ROWS > 0) {
    add_window<(KERNEL_ROWS > 0 ? KERNEL_ROWS : 1), TAPS, STRIDE>(sums, patch, b.weights,
                                                                  channel.output, p);
  } else {
    add_rows<TAPS, STRIPS, STRIDE>(sums, patch, b.weights, channel.output, p);
  }

  UNROLL for (int r = 0; r < ROWS; ++r) {
    if (r > 0 && out_row + r * p.rows.dilation >= p.rows.outputs) continue;
    store_row(b, p, first + uint(r) * row_step, column_step, count, channel.output, sums[r]);
  }
}

#define INSTANTIATE(name, ...) BOTH_TYPES(name, depthwise, __VA_ARGS__)
DEPTHWISE_TILE_VARIANTS(INSTANTIATE)
