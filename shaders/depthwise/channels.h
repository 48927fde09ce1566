// What the depthwise kernels share. A thread has a single channel (V = float) or four (V = float4).
#pragma once

#include "convolution/epilogue.h"
#include "vectors.h"

// Stores the first `count` of `values`, at least one, `pitch` apart.
template <typename T, typename V, int COUNT>
METAL_FUNC void store_row(Epilogue<T> e, uint first, uint pitch, int count, uint channel,
                          thread V (&values)[COUNT]) {
  if (e.p.has_extras != 0) {
    UNROLL for (int i = 0; i < COUNT; ++i) {
      values[i] = with_extras(e, first + uint(min(i, count - 1)) * pitch, channel, values[i]);
    }
  }
  UNROLL for (int i = 0; i < COUNT; ++i) {
    if (i == 0 || i < count) write_vector(e.y, first + uint(i) * pitch, raised(values[i], e.p.low));
  }
}

// A depthwise thread's channels. Fours need a multiplier of 1; single ones take any.
struct Channel {
  uint output;
  uint input;
};

template <typename V>
METAL_FUNC Channel channel_of(uint block, CONSTANT(Conv) conv) {
  const bool single = sizeof(V) == sizeof(float);
  const Channel channel = {single ? block : block * 4,
                           single ? divide(block, conv.group_outputs).quotient : block * 4};
  return channel;
}

// Depthwise weights lie as [block of channels][tap][channel in the block]: neighbouring threads
// read neighbouring values, and a thread's taps are a constant distance apart.
template <typename T>
METAL_FUNC Source<T> channel_taps(Source<T> weights, uint channel, CONSTANT(Conv) conv) {
  return advance(weights, channel / TAP_PITCH * conv.weights_size + channel % TAP_PITCH);
}

template <typename T, typename V, int ROWS, int COLUMNS>
METAL_FUNC void read_taps(thread V (&values)[ROWS][COLUMNS], Source<T> weights, uint channel,
                          CONSTANT(Conv) conv) {
  const Source<T> taps = channel_taps(weights, channel, conv);
  UNROLL for (int ky = 0; ky < ROWS; ++ky) {
    UNROLL for (int kx = 0; kx < COLUMNS; ++kx) {
      values[ky][kx] = read_vector<V>(taps, uint(ky * COLUMNS + kx) * TAP_PITCH);
    }
  }
}

// COUNT input coordinates, one dilation apart.
template <int COUNT>
METAL_FUNC void list_inputs(thread int (&indices)[COUNT], int first, CONSTANT(Axis) axis,
                            CONSTANT(Conv) conv) {
  UNROLL for (int i = 0; i < COUNT; ++i) indices[i] = first + i * axis.dilation;
  if (conv.folds != 0) {
    UNROLL for (int i = 0; i < COUNT; ++i) indices[i] = fold(indices[i], axis);
  }
}

// The same for columns, as offsets within a row, or ABSENT.
template <int COUNT>
METAL_FUNC void list_columns(thread uint (&offsets)[COUNT], int first, CONSTANT(Conv) conv) {
  int columns[COUNT];
  list_inputs(columns, first, conv.columns, conv);
  UNROLL for (int i = 0; i < COUNT; ++i) {
    offsets[i] = inside(columns[i], conv.columns.inputs) ? uint(columns[i]) * conv.x_pitch : ABSENT;
  }
}

// Zeros in the padding, and unless `wanted`.
template <typename T, typename V, int COUNT>
METAL_FUNC void read_row(thread V (&values)[COUNT], Source<T> image, int row,
                         thread const uint (&columns)[COUNT], bool wanted, CONSTANT(Conv) conv) {
  const Source<T> line = advance(image, input_offset(conv, 0, row, 0));
  const uint limit = wanted && inside(row, conv.rows.inputs) ? ABSENT : 0;
  UNROLL for (int i = 0; i < COUNT; ++i) {
    values[i] = read_vector<V>(line, columns[i], columns[i] < limit);
  }
}
