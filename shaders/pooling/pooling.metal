// Max and average pooling. A thread makes a tile of outputs, for one channel (V = float) or four.
// Windows are reduced along each row, and then down.
#include "arithmetic.h"
#include "pooling/pooling.h"
#include "vectors.h"

template <bool MAX>
METAL_FUNC float pooled(float a, float b) {
  return MAX ? max_or_nan(a, b) : a + b;
}

template <bool MAX>
METAL_FUNC float4 pooled(float4 a, float4 b) {
  return float4(pooled<MAX>(a.x, b.x), pooled<MAX>(a.y, b.y), pooled<MAX>(a.z, b.z),
                pooled<MAX>(a.w, b.w));
}

METAL_FUNC float scaled(float value, float factor) { return value * factor; }

METAL_FUNC float4 scaled(float4 value, float factor) {
  return float4(value.x * factor, value.y * factor, value.z * factor, value.w * factor);
}

// A tile's first output, and the first tap of that output.
struct Corner {
  uint image;
  uint channel;
  int row;
  int column;
  int top;
  int left;
};

template <typename T>
METAL_FUNC Source<T> input_row(Source<T> x, CONSTANT(PoolingParams) p, Corner c, int row) {
  const uint line = c.image * uint(p.rows.inputs) + uint(row);
  return advance(x, line * (uint(p.columns.inputs) * p.channels) + c.channel);
}

METAL_FUNC uint output_offset(CONSTANT(PoolingParams) p, Corner c, int down, int across) {
  const uint line = c.image * uint(p.rows.outputs) + uint(c.row), width = uint(p.columns.outputs);
  const uint first = (line * width + uint(c.column + across)) * p.channels + c.channel;
  return first + uint(down) * (width * p.channels);
}

// How many of the taps from `start` on are before `end`.
METAL_FUNC int taps_before(CONSTANT(PoolingAxis) axis, int start, int end) {
  if (end <= start) return 0;
  return min(int(divide(uint(end - start - 1), axis.dilation).quotient) + 1, axis.size);
}

METAL_FUNC float counted_taps(CONSTANT(PoolingAxis) axis, int start) {
  const int skipped = taps_before(axis, start, axis.first_counted);
  return float(max(taps_before(axis, start, axis.end_counted) - skipped, 1));
}

// Any window, of which it visits only the taps inside the image.
template <bool MAX, typename V, typename T>
METAL_FUNC void pool_general(Source<T> x, Sink<T> y, CONSTANT(PoolingParams) p, Corner c) {
  constexpr int AT_ONCE = 4;  // Loads that wait for memory together.
  const int first = taps_before(p.columns, c.left, 0);
  const int end = taps_before(p.columns, c.left, p.columns.inputs);
  const int end_row = taps_before(p.rows, c.top, p.rows.inputs);
  V result = V(MAX ? -INFINITY : 0.0f);
  ROLLED for (int r = taps_before(p.rows, c.top, 0); r < end_row; ++r) {
    const Source<T> row = input_row(x, p, c, c.top + r * int(p.rows.dilation.value));
    V line = V(MAX ? -INFINITY : 0.0f);
    ROLLED for (int done = 0; done < end - first; done += AT_ONCE) {
      uint offsets[AT_ONCE];
      bool wanted[AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE; ++i) {
        const int tap = first + min(done + i, end - first - 1);
        offsets[i] = uint(c.left + tap * int(p.columns.dilation.value)) * p.channels;
        wanted[i] = MAX || done + i < end - first;
      }
      V values[AT_ONCE];
      read_together(values, row, offsets, wanted);
      UNROLL for (int i = 0; i < AT_ONCE; ++i) line = pooled<MAX>(line, values[i]);
    }
    result = pooled<MAX>(result, line);
  }
  if (!MAX) {
    const float count = counted_taps(p.rows, c.top) * counted_taps(p.columns, c.left);
    result = scaled(result, reciprocal(count));
  }
  write_vector(y, output_offset(p, c, 0, 0), result);
}

// The rest is for windows without dilation, each of which reaches into the image.

// COUNT neighbouring taps. Outside the image, or past the first `most`, a sum takes 0 and a maximum
// takes the nearest tap again.
template <bool MAX, typename V, typename T, int COUNT>
METAL_FUNC void read_taps(thread V (&values)[COUNT], Source<T> x, CONSTANT(PoolingParams) p,
                          Corner c, int row, int column, int most = COUNT) {
  uint offsets[COUNT];
  bool wanted[COUNT];
  UNROLL for (int i = 0; i < COUNT; ++i) {
    const int nearest = min(max(column + min(i, most - 1), 0), p.columns.inputs - 1);
    offsets[i] = uint(MAX ? nearest : column + i) * p.channels;
    wanted[i] =
        MAX || (i < most && inside(row, p.rows.inputs) && inside(column + i, p.columns.inputs));
  }
  read_together(values, input_row(x, p, c, min(max(row, 0), p.rows.inputs - 1)), offsets, wanted);
}

METAL_FUNC float share(CONSTANT(PoolingAxis) axis, int start) {
  const int count = min(start + axis.size, axis.end_counted) - max(start, axis.first_counted);
  return reciprocal(float(count));
}

template <bool MAX, typename V, typename T, int ROWS>
METAL_FUNC void store_column(Sink<T> y, CONSTANT(PoolingParams) p, Corner c, int across,
                             thread const V (&results)[ROWS]) {
  if (c.column + across >= p.columns.outputs) return;
  const float factor = share(p.columns, c.left + across * p.columns.stride);
  UNROLL for (int i = 0; i < ROWS; ++i) {
    V result = results[i];
    if (!MAX) result = scaled(result, factor * share(p.rows, c.top + i * p.rows.stride));
    if (i == 0 || c.row + i < p.rows.outputs) {
      write_vector(y, output_offset(p, c, i, across), result);
    }
  }
}

// A small window, unrolled, so that all of a thread's loads wait together.
template <bool MAX, typename V, int ROWS, int SIZE, int STRIDE, typename T>
METAL_FUNC void pool_square(Source<T> x, Sink<T> y, CONSTANT(PoolingParams) p, Corner c) {
  V lines[(ROWS - 1) * STRIDE + SIZE], results[ROWS];
  UNROLL for (int r = 0; r < (ROWS - 1) * STRIDE + SIZE; ++r) {
    V taps[SIZE];
    read_taps<MAX>(taps, x, p, c, c.top + r, c.left);
    lines[r] = taps[0];
    UNROLL for (int i = 1; i < SIZE; ++i) lines[r] = pooled<MAX>(lines[r], taps[i]);
  }
  UNROLL for (int r = 0; r < ROWS; ++r) {
    results[r] = lines[r * STRIDE];
    UNROLL for (int i = 1; i < SIZE; ++i) results[r] =
        pooled<MAX>(results[r], lines[r * STRIDE + i]);
  }
  store_column<MAX>(y, p, c, 0, results);
}

// Four neighbouring windows of at least 4 columns, at stride 1. They share all but the first and
// the last 3 columns of a row, so those are reduced once.
template <bool MAX, typename V, int ROWS, typename T>
METAL_FUNC void pool_sliding(Source<T> x, Sink<T> y, CONSTANT(PoolingParams) p, Corner c) {
  V results[4][ROWS];
  UNROLL for (int i = 0; i < 4; ++i) {
    UNROLL for (int r = 0; r < ROWS; ++r) results[i][r] = V(MAX ? -INFINITY : 0.0f);
  }
  const int size = p.columns.size, end = min(p.rows.size + ROWS - 1, p.rows.inputs - c.top);
  ROLLED for (int down = max(-c.top, 0); down < end; ++down) {
    V head[4], tail[4];
    read_taps<MAX>(head, x, p, c, c.top + down, c.left);
    read_taps<MAX>(tail, x, p, c, c.top + down, c.left + size - 1);
    V middle = size > 4 ? pooled<MAX>(head[3], tail[0]) : head[3];
    ROLLED for (int done = 4; done < size - 1; done += 4) {
      V taps[4];
      read_taps<MAX>(taps, x, p, c, c.top + down, c.left + done, size - 1 - done);
      UNROLL for (int i = 0; i < 4; ++i) middle = pooled<MAX>(middle, taps[i]);
    }
    head[1] = pooled<MAX>(head[1], head[2]);
    tail[1] = pooled<MAX>(tail[1], middle), tail[2] = pooled<MAX>(tail[2], tail[1]);
    const V lines[4] = {pooled<MAX>(pooled<MAX>(head[0], head[1]), middle),
                        pooled<MAX>(head[1], tail[1]), pooled<MAX>(head[2], tail[2]),
                        pooled<MAX>(tail[2], tail[3])};
    UNROLL for (int r = 0; r < ROWS; ++r) {
      if (!inside(down - r, p.rows.size)) continue;
      UNROLL for (int i = 0; i < 4; ++i) results[i][r] = pooled<MAX>(results[i][r], lines[i]);
    }
  }
  UNROLL for (int i = 0; i < 4; ++i) store_column<MAX>(y, p, c, i, results[i]);
}

template <bool MAX, PoolingMethod METHOD, typename V, int ROWS, int COLUMNS, int SIZE, int STRIDE,
          typename T>
METAL_FUNC void pool(Source<T> x, Sink<T> y, CONSTANT(PoolingParams) p, Position at) {
  const Division block = divide(thread_number(at), p.blocks);
  const Division across = divide(block.quotient, p.columns.tiles);
  const Division down = divide(across.quotient, p.rows.tiles);
  if (down.quotient >= p.batch) return;
  const int row = int(down.remainder) * ROWS, column = int(across.remainder) * COLUMNS;
  const Corner c = {down.quotient,
                    block.remainder * uint(sizeof(V) / sizeof(float)),
                    row,
                    column,
                    row * p.rows.stride - p.rows.before,
                    column * p.columns.stride - p.columns.before};
  if (METHOD == PoolingMethod::general) pool_general<MAX, V>(x, y, p, c);
  if (METHOD == PoolingMethod::square) pool_square<MAX, V, ROWS, SIZE, STRIDE>(x, y, p, c);
  if (METHOD == PoolingMethod::sliding) pool_sliding<MAX, V, ROWS>(x, y, p, c);
}

#define KIND(name, MAX, method, ...) \
  BOTH_TYPES(name, POOLING_BUFFERS, PoolingParams, pool<MAX, PoolingMethod::method, __VA_ARGS__>)
#define INSTANTIATE(name, platforms, ...) \
  ON_##platforms(KIND(max_##name, true, __VA_ARGS__) KIND(average_##name, false, __VA_ARGS__))
POOLING_VARIANTS(INSTANTIATE)
