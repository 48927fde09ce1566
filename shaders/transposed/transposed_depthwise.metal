// Transposed convolution with one input channel a group: learned upsampling.
#include "depthwise/channels.h"
#include "transposed/gather.h"
#include "transposed/transposed_depthwise.h"

// Any kernel, stride and dilation: one output pixel.
template <typename T, typename V>
METAL_FUNC void gather_pixel(Source<T> x, Source<T> weights, Epilogue<T> epilogue,
                             CONSTANT(TransposedDepthwiseParams) p, Pixel out, Channel channel) {
  CONSTANT(Conv) conv = p.conv;
  const Source<T> taps = channel_taps(weights, channel.output, conv);
  const Contribution top = first_contribution<0>(out.row, conv.rows, p.rows);
  const Contribution left = first_contribution<0>(out.column, conv.columns, p.columns);
  V sum = read_vector<V>(epilogue.bias, channel.output);
  await_inputs();
  for (Contribution down = top; remains(down, conv.rows); down = after(down, p.rows)) {
    for (Contribution across = left; remains(across, conv.columns);
         across = after(across, p.columns)) {
      const uint pixel = input_offset(conv, out.image, down.input, across.input);
      sum = fma(read_vector<V>(x, pixel + channel.input, is_input(conv, down.input, across.input)),
                read_vector<V>(taps, uint(down.tap * conv.columns.taps + across.tap) * TAP_PITCH),
                sum);
    }
  }
  store(epilogue, output_offset(conv, out.image, out.row, out.column) + channel.output,
        channel.output, sum);
}

// Stores those of a row's neighbouring outputs that are not cropped away.
template <typename T, typename V, int COUNT>
METAL_FUNC void store_uncropped(Epilogue<T> e, CONSTANT(Conv) conv, Pixel first, uint channel,
                                thread V (&sums)[COUNT]) {
  const uint offset = output_offset(conv, first.image, first.row, first.column) + channel;
  const int end = inside(first.row, conv.rows.outputs) ? conv.columns.outputs : 0;
  if (e.p.has_extras != 0) {
    UNROLL for (int c = 0; c < COUNT; ++c) {
      if (inside(first.column + c, end))
        sums[c] = with_extras(e, offset + uint(c) * conv.y_pitch, channel, sums[c]);
    }
  }
  UNROLL for (int c = 0; c < COUNT; ++c) {
    const V result = raised(sums[c], e.p.low);
    if (inside(first.column + c, end)) write_vector(e.y, offset + uint(c) * conv.y_pitch, result);
  }
}

// Stride 2: position q makes the uncropped outputs 2q and 2q + 1, tap t reading input q - t / 2.
template <typename T, typename V, int TAPS, int ROWS, int COLUMNS>
METAL_FUNC void double_tile(Source<T> x, Source<T> weights, Epilogue<T> epilogue,
                            CONSTANT(TransposedDepthwiseParams) p, Pixel tile, Channel channel) {
  CONSTANT(Conv) conv = p.conv;
  constexpr int BACK = (TAPS - 1) / 2, WIDTH = COLUMNS + BACK;
  const int row = tile.row * ROWS + p.first.row, column = tile.column * COLUMNS + p.first.column;

  V taps[TAPS][TAPS];
  const Source<T> own_taps = channel_taps(weights, channel.output, conv);
  if (PRELOADS_WEIGHTS) read_taps(taps, own_taps);
  const V start = read_vector<V>(epilogue.bias, channel.output);
  const Source<T> image = advance(x, input_offset(conv, tile.image, 0, 0) + channel.input);
  uint columns[WIDTH];
  UNROLL for (int c = 0; c < WIDTH; ++c) {
    const int w = column - BACK + c;
    columns[c] = inside(w, conv.columns.inputs) ? uint(w) * conv.x_pitch : ABSENT;
  }
  await_inputs();

  V inputs[ROWS + BACK][WIDTH];
  UNROLL for (int r = 0; r < ROWS + BACK; ++r) {
    read_row(inputs[r], image, row - BACK + r, columns, true, conv);
  }

  // Without the taps preloaded, even rows come before odd ones, so that half of them are in use.
  UNROLL for (uint turn = 0; turn < 2 * ROWS; ++turn) {
    const int r = int(PRELOADS_WEIGHTS ? turn : turn % ROWS * 2 + turn / ROWS);
    UNROLL for (int ky = r & 1; ky < TAPS; ky += 2) {
      if (!PRELOADS_WEIGHTS && r < 2) read_tap_row(taps[ky], own_taps, ky);
    }
    V sums[2 * COLUMNS];
    UNROLL for (int c = 0; c < 2 * COLUMNS; ++c) {
      sums[c] = start;
      UNROLL for (int ky = r & 1; ky < TAPS; ky += 2) {
        UNROLL for (int kx = c & 1; kx < TAPS; kx += 2) {
          sums[c] =
              fma(inputs[BACK + r / 2 - ky / 2][BACK + c / 2 - kx / 2], taps[ky][kx], sums[c]);
        }
      }
    }
    const Pixel first = {tile.image, 2 * row + r - conv.rows.pad, 2 * column - conv.columns.pad};
    store_uncropped(epilogue, conv, first, channel.output, sums);
  }
}

template <typename V, int TAPS, int ROWS, int COLUMNS, typename T>
METAL_FUNC void transposed(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                           Sink<T> y, CONSTANT(TransposedDepthwiseParams) p, Position at) {
  CONSTANT(Conv) conv = p.conv;
  const Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);
  const Division block = divide(thread_number(at), p.blocks);
  const Pixel tile = tile_at(block.quotient, conv);
  if (tile.image >= conv.batch) return;
  const Channel channel = channel_of<V>(block.remainder, conv);
  if (TAPS == 0) {
    gather_pixel<T, V>(x, weights, epilogue, p, tile, channel);
  } else {
    double_tile<T, V, (TAPS > 0 ? TAPS : 1), ROWS, COLUMNS>(x, weights, epilogue, p, tile, channel);
  }
}

#define INSTANTIATE(name, platforms, ...) \
  ON_##platforms(BOTH_TYPES(name, CONV_BUFFERS, TransposedDepthwiseParams, transposed<__VA_ARGS__>))
TRANSPOSED_DEPTHWISE_VARIANTS(INSTANTIATE)
