// Lets one kernel body work on single channels (V = float) or on fours (V = float4).
#pragma once

#include "convolution/epilogue.h"

// The first argument only selects the overload.
template <typename T>
METAL_FUNC float read_like(float, bool wanted, Source<T> source, uint offset) {
  return read_if(wanted, source, offset);
}

template <typename T>
METAL_FUNC float4 read_like(float4, bool wanted, Source<T> source, uint offset) {
  return read4_if(wanted, source, offset);
}

template <typename V, typename T>
METAL_FUNC V read_lanes(Source<T> source, uint offset, bool wanted = true) {
  return read_like(V(0.0f), wanted, source, offset);
}

template <typename T>
METAL_FUNC void write_lanes(Sink<T> sink, uint offset, float value) {
  write(sink, offset, value);
}

template <typename T>
METAL_FUNC void write_lanes(Sink<T> sink, uint offset, float4 value) {
  write4(sink, offset, value);
}

// Stores `values` at those `offsets` that are not ABSENT, with one test for extras for them all.
template <typename T, typename V, int COUNT>
METAL_FUNC void store_all(Buffers<T, T> b, CONSTANT(ConvParams) p,
                          thread const uint (&offsets)[COUNT], uint channel,
                          thread V (&values)[COUNT]) {
  if (p.has_extras != 0) {
    UNROLL for (int i = 0; i < COUNT; ++i) {
      if (offsets[i] != ABSENT) values[i] = with_extras(b, p, offsets[i], channel, values[i]);
    }
  }
  UNROLL for (int i = 0; i < COUNT; ++i) {
    if (offsets[i] != ABSENT) write_lanes(b.y, offsets[i], raised(values[i], p.low));
  }
}

// The same for the first `count` of them, at least one, `pitch` apart.
template <typename T, typename V, int COUNT>
METAL_FUNC void store_row(Buffers<T, T> b, CONSTANT(ConvParams) p, uint first, uint pitch,
                          int count, uint channel, thread V (&values)[COUNT]) {
  if (p.has_extras != 0) {
    UNROLL for (int i = 0; i < COUNT; ++i) {
      values[i] = with_extras(b, p, first + uint(min(i, count - 1)) * pitch, channel, values[i]);
    }
  }
  UNROLL for (int i = 0; i < COUNT; ++i) {
    if (i == 0 || i < count) write_lanes(b.y, first + uint(i) * pitch, raised(values[i], p.low));
  }
}

// A depthwise thread's channels. Fours need a multiplier of 1; single lanes take any.
struct Channel {
  uint output;
  uint input;
};

template <typename V>
METAL_FUNC Channel channel_of(uint block, CONSTANT(ConvParams) p) {
  const bool single = sizeof(V) == sizeof(float);
  const Channel channel = {single ? block : block * 4,
                           single ? divide(block, p.group_outputs).quotient : block * 4};
  return channel;
}

// Depthwise weights lie as [block of channels][tap][channel in the block]: neighbouring threads
// read neighbouring values, and a thread's taps are a constant distance apart.
template <typename T>
METAL_FUNC Source<T> channel_taps(Source<T> weights, uint channel, CONSTANT(ConvParams) p) {
  return advance(weights, channel / TAP_PITCH * p.matrix_size + channel % TAP_PITCH);
}

template <typename T, typename V, int ROWS, int COLUMNS>
METAL_FUNC void read_taps(thread V (&values)[ROWS][COLUMNS], Source<T> weights, uint channel,
                          CONSTANT(ConvParams) p) {
  const Source<T> taps = channel_taps(weights, channel, p);
  UNROLL for (int ky = 0; ky < ROWS; ++ky) {
    UNROLL for (int kx = 0; kx < COLUMNS; ++kx) {
      values[ky][kx] = read_lanes<V>(taps, uint(ky * COLUMNS + kx) * TAP_PITCH);
    }
  }
}

// COUNT input coordinates, one dilation apart.
template <int COUNT>
METAL_FUNC void list_inputs(thread int (&indices)[COUNT], int first, CONSTANT(Axis) axis,
                            CONSTANT(ConvParams) p) {
  UNROLL for (int i = 0; i < COUNT; ++i) indices[i] = first + i * axis.dilation;
  if (p.folds != 0) {
    UNROLL for (int i = 0; i < COUNT; ++i) indices[i] = fold(indices[i], axis, p);
  }
}

// The same for columns, as offsets within a row, or ABSENT.
template <int COUNT>
METAL_FUNC void list_columns(thread uint (&offsets)[COUNT], int first, CONSTANT(ConvParams) p) {
  int columns[COUNT];
  list_inputs(columns, first, p.columns, p);
  UNROLL for (int i = 0; i < COUNT; ++i) {
    offsets[i] = inside(columns[i], p.columns.inputs) ? uint(columns[i]) * p.in_channels : ABSENT;
  }
}

// Zeros in the padding, and unless `wanted`.
template <typename T, typename V, int COUNT>
METAL_FUNC void read_row(thread V (&values)[COUNT], Source<T> image, int row,
                         thread const uint (&columns)[COUNT], bool wanted, CONSTANT(ConvParams) p) {
  const Source<T> line = advance(image, input_offset(p, 0, row, 0));
  const uint limit = wanted && inside(row, p.rows.inputs) ? ABSENT : 0;
  UNROLL for (int i = 0; i < COUNT; ++i) {
    values[i] = read_lanes<V>(line, columns[i], columns[i] < limit);
  }
}
