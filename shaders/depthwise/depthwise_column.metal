// Depthwise convolution by a thread that keeps all its taps in registers and walks down a strip of
// COLUMNS outputs. Each input row is loaded once and added to every output row that is still open,
// so the loop is short, and almost all multiplications.
#define AWAITS_INPUTS
#include "convolution/variants.h"
#include "depthwise/channels.h"
#include "entry.h"

// One beat of the walk adds STRIDE input rows. An output row is finished after OPEN beats, and its
// sums move on by one place in each.
template <int TAPS, int STRIDE, typename V, int OPEN, int COLUMNS, int SPAN>
METAL_FUNC void add_beat(thread V (&sums)[OPEN][COLUMNS], thread const V (&inputs)[STRIDE][SPAN],
                         thread const V (&weights)[TAPS][TAPS], V offset, int beat, int rows) {
  // At a strip's ends some open rows lie outside it. Only a long row is worth a branch.
  constexpr bool SKIPS = COLUMNS * TAPS * sizeof(V) >= 80;
  UNROLL for (int age = OPEN - 1; age >= 0; --age) {
    if (SKIPS && !inside(beat - age, rows)) continue;
    UNROLL for (int c = 0; c < COLUMNS; ++c) {
      V sum = age > 0 ? sums[age > 0 ? age - 1 : 0][c] : offset;
      UNROLL for (int j = 0; j < STRIDE; ++j) {
        if (age * STRIDE + j >= TAPS) continue;
        UNROLL for (int kx = 0; kx < TAPS; ++kx) {
          sum = fma(inputs[j][c * STRIDE + kx], weights[age * STRIDE + j][kx], sum);
        }
      }
      sums[age][c] = sum;
    }
  }
}

// The inputs of BEATS beats are loaded together, so that they wait for memory only once.
template <typename T, typename V, int TAPS, int STRIDE, int COLUMNS, int BEATS>
METAL_FUNC void depthwise(Buffers<T, T> b, CONSTANT(ConvParams) p, Position at) {
  constexpr int SPAN = (COLUMNS - 1) * STRIDE + TAPS, OPEN = (TAPS + STRIDE - 1) / STRIDE;

  const Division block = divide(thread_number(at), p.blocks);
  const Pixel tile = tile_at(block.quotient, p);
  if (tile.image >= p.batch) return;
  const Channel channel = channel_of<V>(block.remainder, p);
  const int out_row = tile.row * p.rows.patch, out_column = tile.column * COLUMNS;
  const int rows = min(p.rows.patch, p.rows.outputs - out_row);
  const int top = out_row * STRIDE - p.rows.pad, height = (rows - 1) * STRIDE + TAPS;

  V weights[TAPS][TAPS];
  read_taps(weights, b.weights, channel.output, p);
  const V offset = read_lanes<V>(b.channels, channel.output);
  uint columns[SPAN];
  list_columns(columns, out_column * STRIDE - p.columns.pad, p);
  const Source<T> image = advance(b.x, input_offset(p, tile.image, 0, 0) + channel.input);
  V sums[OPEN][COLUMNS];
  UNROLL for (int age = 0; age < OPEN; ++age) {
    UNROLL for (int c = 0; c < COLUMNS; ++c) sums[age][c] = offset;
  }
  await_inputs();

  ROLLED for (int first = 0; first < rows + OPEN - 1; first += BEATS) {
    int sources[BEATS * STRIDE];
    list_inputs(sources, top + first * STRIDE, p.rows, p);
    V inputs[BEATS][STRIDE][SPAN];
    UNROLL for (int i = 0; i < BEATS * STRIDE; ++i) {
      read_row(inputs[i / STRIDE][uint(i) % STRIDE], image, sources[i], columns,
               first * STRIDE + i < height, p);
    }
    UNROLL for (int i = 0; i < BEATS; ++i) {
      add_beat<TAPS, STRIDE>(sums, inputs[i], weights, offset, first + i, rows);
      const int row = first + i - (OPEN - 1);
      if (!inside(row, rows)) continue;
      store_row(b, p, output_offset(p, tile.image, out_row + row, out_column) + channel.output,
                p.out_channels, p.columns.outputs - out_column, channel.output, sums[OPEN - 1]);
    }
  }
}

#define INSTANTIATE(name, ...) BOTH_TYPES(name, depthwise, __VA_ARGS__)
DEPTHWISE_COLUMN_VARIANTS(INSTANTIATE)
