// Resizing. A thread makes 4 elements in each of some lines, so it looks up its columns once.
#include "common.h"
#include "resize/resize.h"

// Where a thread's elements are in a row of the input, and the weight of the pixel after each.
struct Columns {
  uint offsets[4];
  float weights[4];
};

// With `is_next`, the pixels after them, or 0 where those have no weight.
template <bool ALIGNED, typename T>
METAL_FUNC float4 read_columns(Source<T> x, uint start, thread const Columns& c, bool is_next,
                               bool wanted) {
  const Source<T> row = advance(x, start);
  if (ALIGNED) {
    return read4_if(wanted && (!is_next || c.weights[0] > 0.0f), row, c.offsets[0]);
  }
  float values[4];
  UNROLL for (int i = 0; i < 4; ++i) {
    values[i] = read_if(wanted && (!is_next || c.weights[i] > 0.0f), row, c.offsets[i]);
  }
  return float4(values[0], values[1], values[2], values[3]);
}

METAL_FUNC float blend(float a, float b, float weight) {
  return fma(b, weight, a * (1.0f - weight));
}

// A row of the input at the thread's columns, or zeros unless it is `wanted`.
template <bool ALIGNED, typename T>
METAL_FUNC float4 interpolate(Source<T> x, CONSTANT(ResizeParams) p, thread const Columns& c,
                              uint row, bool wanted) {
  const float4 a = read_columns<ALIGNED>(x, row * p.in_length, c, false, wanted);
  const float4 b = read_columns<ALIGNED>(x, row * p.in_length + p.channels.value, c, true, wanted);
  return float4(blend(a.x, b.x, c.weights[0]), blend(a.y, b.y, c.weights[1]),
                blend(a.z, b.z, c.weights[2]), blend(a.w, b.w, c.weights[3]));
}

// A row of the input, counted over all the images, and the weight of the one after it.
struct Row {
  uint index;
  float weight;
};

METAL_FUNC Row row_of(Source<float> rows, CONSTANT(ResizeParams) p, uint line) {
  const Division image = divide(min(line, p.lines - 1), p.out_height);
  const float coordinate = read(rows, image.remainder);
  const Row row = {image.quotient * p.in_height + uint(coordinate), coordinate - trunc(coordinate)};
  return row;
}

template <bool ALIGNED, typename T>
METAL_FUNC void store_line(Sink<T> y, CONSTANT(ResizeParams) p, uint line, uint first,
                           float4 values) {
  if (line >= p.lines) return;
  const uint offset = line * p.line_length + first;
  if (ALIGNED || p.line_length % 4 == 0) return write4(y, offset, values);
  UNROLL for (uint i = 0; i < 4; ++i) {
    const uint further = i * p.blocks.value;
    if (first + further < p.line_length) write(y, offset + further, values[i]);
  }
}

template <bool LINEAR, bool ALIGNED, int LINES, typename T>
METAL_FUNC void resize(Source<T> x, Sink<T> y, Source<float> rows, Source<float> columns,
                       CONSTANT(ResizeParams) p, Position at) {
  const Division block = divide(thread_number(at), p.blocks);
  const uint top = block.quotient * LINES;
  // Elements that cannot be stored together are a quarter of a line apart, so that each store is
  // next to the next thread's.
  const bool together = ALIGNED || p.line_length % 4 == 0;
  const uint first = block.remainder * (together ? 4 : 1), spacing = together ? 1 : p.blocks.value;
  if (top >= p.lines) return;
  Columns c;
  UNROLL for (uint i = 0; i < 4; ++i) {
    const Division pixel =
        divide(ALIGNED ? first : min(first + i * spacing, p.line_length - 1), p.channels);
    const float coordinate = read(columns, pixel.quotient);
    c.offsets[i] = uint(coordinate) * p.channels.value + pixel.remainder;
    c.weights[i] = coordinate - trunc(coordinate);
  }

  if (!LINEAR) {
    float4 values[LINES];
    UNROLL for (uint i = 0; i < LINES; ++i) {
      const uint start = row_of(rows, p, top + i).index * p.in_length;
      values[i] = read_columns<ALIGNED>(x, start, c, false, true);
    }
    UNROLL for (uint i = 0; i < LINES; ++i) store_line<ALIGNED>(y, p, top + i, first, values[i]);
    return;
  }

  // The last two rows are kept, since an enlargement needs them again.
  uint upper_row = ABSENT, lower_row = ABSENT;
  float4 upper = float4(0.0f), lower = float4(0.0f);
  ROLLED for (uint line = top; line < min(top + LINES, p.lines); ++line) {
    const Row row = row_of(rows, p, line);
    const bool blends = row.weight > 0.0f;
    const uint next = blends ? row.index + 1 : ABSENT;
    if (row.index != upper_row || next != lower_row) {
      if (row.index == lower_row) {
        upper = lower;
        lower = interpolate<ALIGNED>(x, p, c, next, blends);
      } else {
        upper = interpolate<ALIGNED>(x, p, c, row.index, true);
        lower = interpolate<ALIGNED>(x, p, c, next, blends);
      }
      upper_row = row.index, lower_row = next;
    }
    store_line<ALIGNED>(
        y, p, line, first,
        float4(blend(upper.x, lower.x, row.weight), blend(upper.y, lower.y, row.weight),
               blend(upper.z, lower.z, row.weight), blend(upper.w, lower.w, row.weight)));
  }
}

#define INSTANTIATE(name, ...) BOTH_TYPES(name, RESIZE_BUFFERS, ResizeParams, resize<__VA_ARGS__>)
RESIZE_VARIANTS(INSTANTIATE)
