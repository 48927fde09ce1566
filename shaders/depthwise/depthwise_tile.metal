// Depthwise convolution on a register tile: a thread makes ROWS x COLUMNS outputs of its channels
// and loads each input under their windows once. A tile's outputs are one dilation apart, so that
// dilated windows overlap as plain ones do.
#include "depthwise/channels.h"
#include "depthwise/depthwise_tile.h"

template <int SIZE>
METAL_FUNC int first_output(int tile, CONSTANT(Divisor) dilation) {
  if (SIZE == 1) return tile;
  const Division interleaved = divide(uint(tile), dilation);
  return int(interleaved.quotient * dilation.value * SIZE + interleaved.remainder);
}

// A thread's view of the input: its image at its channel, and the corner of its first window.
template <typename T>
struct Patch {
  Source<T> image;
  int top;
  int left;
};

// Adds one row of `count` taps to one row of sums.
template <int STRIDE, typename V, typename In, int COLUMNS, int SPAN, int TAPS>
METAL_FUNC void add_taps(thread V (&sums)[COLUMNS], thread const In (&inputs)[SPAN],
                         thread const V (&weights)[TAPS], int count) {
  UNROLL for (int kx = 0; kx < TAPS; ++kx) {
    if (kx >= count) continue;
    UNROLL for (int c = 0; c < COLUMNS; ++c) {
      sums[c] = fma(converted<V>(inputs[c * STRIDE + kx]), weights[kx], sums[c]);
    }
  }
}

// A small kernel, unrolled, so that each tap is loaded once. In the INTERIOR nothing is checked.
template <typename In, int KERNEL_ROWS, int TAPS, int STRIDE, bool INTERIOR, typename T, typename V,
          int ROWS, int COLUMNS>
METAL_FUNC void add_window(thread V (&sums)[ROWS][COLUMNS], Patch<T> patch, Source<T> taps,
                           CONSTANT(Conv) conv) {
  constexpr int SPAN = (COLUMNS - 1) * STRIDE + TAPS, HEIGHT = (ROWS - 1) * STRIDE + KERNEL_ROWS;
  V weights[KERNEL_ROWS][TAPS];
  if (PRELOADS_WEIGHTS) read_taps(weights, taps);
  uint columns[SPAN];
  list_columns(columns, patch.left, conv);
  int rows[HEIGHT];
  list_inputs(rows, patch.top, conv.rows, conv);
  const Source<T> corner = advance(patch.image, input_offset(conv, 0, patch.top, patch.left));
  await_inputs();

  UNROLL for (int step = 0; step < HEIGHT; ++step) {
    if (!PRELOADS_WEIGHTS && step < KERNEL_ROWS) read_tap_row(weights[step], taps, step);
    In inputs[SPAN];
    if (INTERIOR) {
      UNROLL for (int i = 0; i < SPAN; ++i) {
        inputs[i] = read_vector<In>(
            corner, input_offset(conv, 0, step * conv.rows.dilation, i * conv.columns.dilation));
      }
    } else {
      read_row<PREDICATES_LOADS && STRIDE == 1>(inputs, patch.image, rows[step], columns, true,
                                                conv);
    }
    UNROLL for (int r = 0; r < ROWS; ++r) {
      const int ky = step - r * STRIDE;
      if (inside(ky, KERNEL_ROWS)) add_taps<STRIDE>(sums[r], inputs, weights[ky], TAPS);
    }
  }
}

// Whether `count` inputs from `first` on, one dilation apart, are all inside the image.
METAL_FUNC bool all_inside(int first, int count, CONSTANT(Axis) axis) {
  return inside(first, max(axis.inputs - (count - 1) * axis.dilation, 0));
}

// A kernel of any height, a row at a time. With STRIPS it has any width, TAPS at a time.
template <typename In, int TAPS, bool STRIPS, int STRIDE, typename T, typename V, int ROWS,
          int COLUMNS>
METAL_FUNC void add_rows(thread V (&sums)[ROWS][COLUMNS], Patch<T> patch, Source<T> taps,
                         CONSTANT(Conv) conv) {
  constexpr int SPAN = (COLUMNS - 1) * STRIDE + TAPS;
  const int width = STRIPS ? conv.columns.taps : TAPS;
  await_inputs();

  for (int first = 0; first < width; first += TAPS) {
    uint columns[SPAN];
    list_columns(columns, patch.left + first * conv.columns.dilation, conv);
    UNROLL for (int kx = 1; kx < TAPS; ++kx) {
      if (kx >= width - first) columns[SPAN - TAPS + kx] = ABSENT;
    }
    ROLLED for (int step = 0; step < (ROWS - 1) * STRIDE + conv.rows.taps; ++step) {
      const int row = source_index(patch.top + step * conv.rows.dilation, conv.rows, conv);
      if (!inside(row, conv.rows.inputs)) continue;
      In inputs[SPAN];
      read_row(inputs, patch.image, row, columns, true, conv);
      UNROLL for (int r = 0; r < ROWS; ++r) {
        const int ky = step - r * STRIDE;
        if (ROWS > 1 && !inside(ky, conv.rows.taps)) continue;
        const Source<T> line = advance(taps, uint(ky * width + first) * TAP_PITCH);
        V weights[TAPS];
        UNROLL for (int kx = 0; kx < TAPS; ++kx) {
          weights[kx] = read_vector<V>(line, uint(kx) * TAP_PITCH, kx < width - first);
        }
        add_taps<STRIDE>(sums[r], inputs, weights, width - first);
      }
    }
  }
}

// One plane of taps.
template <typename In, int KERNEL_ROWS, int TAPS, bool STRIPS, int STRIDE, bool HAS_INTERIOR,
          typename T, typename V, int ROWS, int COLUMNS>
METAL_FUNC void add_plane(thread V (&sums)[ROWS][COLUMNS], Patch<T> patch, Source<T> taps,
                          CONSTANT(Conv) conv) {
  constexpr int UNROLLED_ROWS = KERNEL_ROWS > 0 ? KERNEL_ROWS : 1;
  if (KERNEL_ROWS == 0) {
    add_rows<In, TAPS, STRIPS, STRIDE>(sums, patch, taps, conv);
  } else if (HAS_INTERIOR && all_inside(patch.top, (ROWS - 1) * STRIDE + KERNEL_ROWS, conv.rows) &&
             all_inside(patch.left, (COLUMNS - 1) * STRIDE + TAPS, conv.columns)) {
    add_window<In, UNROLLED_ROWS, TAPS, STRIDE, true>(sums, patch, taps, conv);
  } else {
    add_window<In, UNROLLED_ROWS, TAPS, STRIDE, false>(sums, patch, taps, conv);
  }
}

template <bool PLANES, typename V, typename In, int KERNEL_ROWS, int TAPS, bool STRIPS, int STRIDE,
          int ROWS, int COLUMNS, typename T>
METAL_FUNC void depthwise(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                          Sink<T> y, CONSTANT(DepthwiseTileParams) p, Position at) {
  typedef typename Forms<V, T>::Wide Wide;
  CONSTANT(Conv) conv = p.conv;
  const Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);
  const Division block = divide(thread_number(at), p.blocks);
  const Pixel tile = tile_at(block.quotient, conv);
  if (tile.image >= conv.batch) return;
  const Channel channel = channel_of<Wide, typename Forms<In, T>::Wide>(block.remainder, conv);
  const int out_row = first_output<ROWS>(tile.row, p.row_dilation);
  const int out_column = first_output<COLUMNS>(tile.column, p.column_dilation);
  const Patch<T> patch = {advance(x, input_offset(conv, tile.image, 0, 0) + channel.input),
                          out_row * conv.rows.stride - conv.rows.pad,
                          out_column * conv.columns.stride - conv.columns.pad};

  const V shift = converted<V>(read_vector<Wide>(bias, channel.output));
  V sums[ROWS][COLUMNS];
  UNROLL for (int r = 0; r < ROWS; ++r) {
    UNROLL for (int c = 0; c < COLUMNS; ++c) sums[r][c] = first_sum(shift);
  }
  const uint first = output_offset(conv, tile.image, out_row, out_column) + channel.output;
  const uint column_step = uint(conv.columns.dilation) * conv.y_pitch;
  const uint row_step = output_offset(conv, 0, conv.rows.dilation, 0);
  const int count =
      int(divide(uint(conv.columns.outputs - 1 - out_column), p.column_dilation).quotient) + 1;

  const Source<T> taps = channel_taps(weights, channel.output, conv);
  constexpr bool HAS_INTERIOR =
      !PREDICATES_LOADS &&
      DEPTHWISE_FITS_TWICE(sizeof(Wide) / 4, KERNEL_ROWS * TAPS, ROWS * COLUMNS);
  if (PLANES) {
    const Front front = front_of(tile.image, -conv.planes.pad, conv);
    await_inputs();
    ROLLED for (int kz = 0; kz < conv.planes.taps; ++kz) {
      const uint plane = plane_at(front, kz, conv);
      if (plane == ABSENT) continue;
      const Patch<T> own = {advance(x, input_offset(conv, plane, 0, 0) + channel.input), patch.top,
                            patch.left};
      add_plane<In, KERNEL_ROWS, TAPS, STRIPS, STRIDE, HAS_INTERIOR>(
          sums, own, advance(taps, uint(kz * conv.rows.taps * conv.columns.taps) * TAP_PITCH),
          conv);
    }
  } else {
    add_plane<In, KERNEL_ROWS, TAPS, STRIPS, STRIDE, HAS_INTERIOR>(sums, patch, taps, conv);
  }

  UNROLL for (int r = 0; r < ROWS; ++r) {
    if (r > 0 && out_row + r * conv.rows.dilation >= conv.rows.outputs) continue;
    UNROLL for (int c = 0; c < COLUMNS; ++c) sums[r][c] = last_sum(sums[r][c], shift);
    store_row<DEPTHWISE_SWISHES(SAVES_CODE, STRIPS, sizeof(Wide) / 4, ROWS * COLUMNS)>(
        epilogue, first + uint(r) * row_step, column_step, count, channel.output, sums[r]);
  }
}

#define INSTANTIATE(name, platforms, V, ...) \
  ON_##platforms(BOTH_TYPES(name, CONV_BUFFERS, DepthwiseTileParams, depthwise<false, V, V, __VA_ARGS__>))
DEPTHWISE_TILE_VARIANTS(INSTANTIATE)

#define INSTANTIATE_MULTIPLIER(name, platforms, V, ...) \
  ON_##platforms(                                       \
      BOTH_TYPES(name, CONV_BUFFERS, DepthwiseTileParams, depthwise<false, V, float, __VA_ARGS__>))
DEPTHWISE_TILE_MULTIPLIER_VARIANTS(INSTANTIATE_MULTIPLIER)

#define INSTANTIATE_FAST(name, platforms, V, ...) \
  ON_##platforms(FAST_KERNEL(name, CONV_BUFFERS, DepthwiseTileParams, depthwise<false, V, V, __VA_ARGS__>))
DEPTHWISE_TILE_FAST_VARIANTS(INSTANTIATE_FAST)

#define INSTANTIATE_VOLUME(name, platforms, V, ...) \
  ON_##platforms(BOTH_TYPES(name, CONV_BUFFERS, DepthwiseTileParams, depthwise<true, V, V, __VA_ARGS__>))
DEPTHWISE_TILE_VOLUME_VARIANTS(INSTANTIATE_VOLUME)
