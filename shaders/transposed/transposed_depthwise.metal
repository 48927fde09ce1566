// Transposed convolution with one input channel a group: learned upsampling.
#define AWAITS_INPUTS
#include "convolution/variants.h"
#include "depthwise/channels.h"
#include "entry.h"
#include "transposed/gather.h"

// Any kernel, stride and dilation: one output pixel.
template <typename T, typename V>
METAL_FUNC void gather_pixel(Buffers<T, T> b, CONSTANT(ConvParams) p, Pixel out, Channel channel) {
  const Source<T> taps = channel_taps(b.weights, channel.output, p);
  const Contribution top = first_contribution<0>(out.row, p.rows);
  const Contribution left = first_contribution<0>(out.column, p.columns);
  V sum = read_lanes<V>(b.channels, channel.output);
  await_inputs();
  for (Contribution y = top; remains(y, p.rows); y = after(y, p.rows)) {
    for (Contribution x = left; remains(x, p.columns); x = after(x, p.columns)) {
      const uint pixel = input_offset(p, out.image, y.input, x.input);
      sum = fma(read_lanes<V>(b.x, pixel + channel.input, is_input(p, y.input, x.input)),
                read_lanes<V>(taps, uint(y.tap * p.columns.taps + x.tap) * TAP_PITCH), sum);
    }
  }
  store(b, p, output_offset(p, out.image, out.row, out.column) + channel.output, channel.output,
        sum);
}

// Stride 2: position q makes the uncropped outputs 2q and 2q + 1, tap t reading input q - t / 2.
template <typename T, typename V, int TAPS, int ROWS, int COLUMNS>
METAL_FUNC void double_tile(Buffers<T, T> b, CONSTANT(ConvParams) p, Pixel tile, Channel channel) {
  constexpr int BACK = (TAPS - 1) / 2;
  const int row = tile.row * ROWS + p.rows.first, column = tile.column * COLUMNS + p.columns.first;

  V weights[TAPS][TAPS];
  read_taps(weights, b.weights, channel.output, p);
  const V offset = read_lanes<V>(b.channels, channel.output);
  await_inputs();

  V inputs[ROWS + BACK][COLUMNS + BACK];
  UNROLL for (int r = 0; r < ROWS + BACK; ++r) {
    UNROLL for (int c = 0; c < COLUMNS + BACK; ++c) {
      const int y = row - BACK + r, x = column - BACK + c;
      inputs[r][c] =
          read_lanes<V>(b.x, input_offset(p, tile.image, y, x) + channel.input, is_input(p, y, x));
    }
  }

  UNROLL for (int r = 0; r < 2 * ROWS; ++r) {
    UNROLL for (int c = 0; c < 2 * COLUMNS; ++c) {
      V sum = offset;
      UNROLL for (int ky = r & 1; ky < TAPS; ky += 2) {
        UNROLL for (int kx = c & 1; kx < TAPS; kx += 2) {
          sum = fma(inputs[BACK + r / 2 - ky / 2][BACK + c / 2 - kx / 2], weights[ky][kx], sum);
        }
      }
      const int y = 2 * row + r - p.rows.pad, x = 2 * column + c - p.columns.pad;
      if (!is_output(p, y, x)) continue;
      store(b, p, output_offset(p, tile.image, y, x) + channel.output, channel.output, sum);
    }
  }
}

template <typename T, typename V, int TAPS, int ROWS, int COLUMNS>
METAL_FUNC void transposed(Buffers<T, T> b, CONSTANT(ConvParams) p, Position at) {
  const Division block = divide(thread_number(at), p.blocks);
  const Pixel tile = tile_at(block.quotient, p);
  if (tile.image >= p.batch) return;
  const Channel channel = channel_of<V>(block.remainder, p);
  if (TAPS == 0) {
    gather_pixel<T, V>(b, p, tile, channel);
  } else {
    double_tile<T, V, (TAPS > 0 ? TAPS : 1), ROWS, COLUMNS>(b, p, tile, channel);
  }
}

#define INSTANTIATE(name, ...) BOTH_TYPES(name, transposed, __VA_ARGS__)
TRANSPOSED_DEPTHWISE_VARIANTS(INSTANTIATE)
