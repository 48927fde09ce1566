// Grouped 3x3 convolution at stride 1, with so few inputs in a group that all of an output
// channel's weights fit a thread's registers. The thread walks down a strip of COLUMNS outputs and
// loads each row of inputs once, for the three rows of sums that it reaches.
#include "dense/dense_grouped.h"
#include "dense/dot_products.h"
#include "depthwise/channels.h"

template <int INPUTS, int COLUMNS, bool FAST, typename T>
METAL_FUNC void grouped(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                        Sink<T> y, CONSTANT(GroupedParams) p, Position at) {
  typedef typename Arithmetic<FAST>::Four Four;
  typedef typename Arithmetic<FAST>::Sum Sum;
  constexpr int FOURS = INPUTS / 4, SPAN = COLUMNS + 2;
  static_assert(9 * FOURS <= LONGEST_HALF_RUN, "a sum is a single run");
  CONSTANT(Conv) conv = p.conv;
  const Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);
  const Division number = divide(thread_number(at), p.channels);
  const Pixel tile = tile_at(number.quotient, conv);
  if (tile.image >= conv.batch) return;
  const uint channel = number.remainder;
  const Division group = divide(channel, conv.group_outputs);

  Four taps[9][FOURS];
  const Source<T> own = advance(weights, group.quotient * p.group_pitch + group.remainder);
  UNROLL for (uint i = 0; i < 9 * FOURS; ++i) {
    const uint pitch = conv.weights_pitch, first = 4 * i * pitch;
    set_four(taps[i / FOURS][i % FOURS],
             float4(read(own, first), read(own, first + pitch), read(own, first + 2 * pitch),
                    read(own, first + 3 * pitch)));
  }
  const float start = read(bias, channel);
  const int top = tile.row * p.strip_rows, left = tile.column * COLUMNS;
  const int bottom = min(top + p.strip_rows, conv.rows.outputs);
  uint columns[SPAN];
  list_columns(columns, left - conv.columns.pad, conv);
  const Source<T> image =
      advance(x, input_offset(conv, tile.image, 0, 0) + group.quotient * INPUTS);
  // A row's loads are too few to keep memory busy, so a group's threads prefetch a later row.
  constexpr int AHEAD = 3;
  const int hinted = left + int(channel % 4) * 2;
  await_inputs();

  Sum sums[3][COLUMNS];  // For the outputs whose row of taps 0, 1 and 2 this row of inputs is.
  UNROLL for (int c = 0; c < COLUMNS; ++c) restart(sums[0][c], start), restart(sums[1][c], start);
  ROLLED for (int row = top; row < bottom + 2; ++row) {
    UNROLL for (int c = 0; c < COLUMNS; ++c) {
      sums[2][c] = sums[1][c], sums[1][c] = sums[0][c];
      restart(sums[0][c], start);
    }
    const int source = source_index(row - conv.rows.pad, conv.rows, conv);
    const int later = max(min(row + AHEAD - conv.rows.pad, conv.rows.inputs - 1), 0);
    UNROLL for (int i = 0; i < 2; ++i) {
      prefetch(image, input_offset(conv, 0, later, min(hinted + i, conv.columns.inputs - 1)));
    }
    UNROLL for (int four = 0; four < FOURS; ++four) {
      Four inputs[SPAN];
      read_row(inputs, advance(image, uint(4 * four)), source, columns, true, conv);
      UNROLL for (int ky = 2; ky >= 0; --ky) {
        UNROLL for (int kx = 0; kx < 3; ++kx) {
          UNROLL for (int c = 0; c < COLUMNS; ++c) {
            sums[ky][c] = add_products(sums[ky][c], inputs[c + kx], taps[ky * 3 + kx][four]);
          }
        }
      }
    }
    if (row < top + 2) continue;
    float results[COLUMNS];
    UNROLL for (int c = 0; c < COLUMNS; ++c) results[c] = total(sums[2][c], start);
    store_row(epilogue, output_offset(conv, tile.image, row - 2, left) + channel, conv.y_pitch,
              conv.columns.outputs - left, channel, results);
  }
}

#define ENTRIES_false BOTH_TYPES
#define ENTRIES_true FAST_KERNEL
#define INSTANTIATE(name, platforms, INPUTS, COLUMNS, FAST) \
  ON_##platforms(ENTRIES_##FAST(name, CONV_BUFFERS, GroupedParams, grouped<INPUTS, COLUMNS, FAST>))
DENSE_GROUPED_VARIANTS(INSTANTIATE)
