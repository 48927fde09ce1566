// Resizing. A thread makes 4 elements in each of some lines, so it looks up its columns once.
#include "common.h"
#include "resize/resize.h"

// Where a thread's elements are in a row of the input, and the pixel after each with its weight.
struct Columns {
  uint offsets[4];
  uint next[4];
  float weights[4];
};

template <bool ALIGNED, typename T>
METAL_FUNC float4 read_columns(Source<T> row, thread const uint (&offsets)[4]) {
  if (ALIGNED) return read4(row, offsets[0]);
  float values[4];
  UNROLL for (int i = 0; i < 4; ++i) values[i] = read(row, offsets[i]);
  return float4(values[0], values[1], values[2], values[3]);
}

// With no weight, b is left out, or an infinity would spread.
METAL_FUNC float blend(float a, float b, float weight) {
  const float part = a * (1.0f - weight);
  return weight > 0.0f ? fma(b, weight, part) : part;
}

// A row of the input at the thread's columns.
template <bool ALIGNED, typename T>
METAL_FUNC float4 interpolate(Source<T> row, thread const Columns& c) {
  const float4 a = read_columns<ALIGNED>(row, c.offsets), b = read_columns<ALIGNED>(row, c.next);
  return float4(blend(a.x, b.x, c.weights[0]), blend(a.y, b.y, c.weights[1]),
                blend(a.z, b.z, c.weights[2]), blend(a.w, b.w, c.weights[3]));
}

template <bool ALIGNED, typename T>
METAL_FUNC void store_line(Sink<T> y, CONSTANT(ResizeParams) p, uint line, uint first,
                           float4 values) {
  const uint offset = line * p.line_length + first;
  if (ALIGNED || p.line_length % 4 == 0) return write4(y, offset, values);
  UNROLL for (uint i = 0; i < 4; ++i) {
    const uint further = i * p.blocks.value;
    if (first + further < p.line_length) write(y, offset + further, values[i]);
  }
}

template <bool LINEAR, bool ALIGNED, int LINES, int ROWS, typename T>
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
    c.next[i] = c.offsets[i] + (c.weights[i] > 0.0f ? p.channels.value : 0u);
  }

  if (!LINEAR) {
    float4 values[LINES];
    UNROLL for (uint i = 0; i < LINES; ++i) {
      const Division image = divide(min(top + i, p.lines - 1), p.out_height);
      const uint row = image.quotient * p.in_height + uint(read(rows, image.remainder));
      values[i] = read_columns<ALIGNED>(advance(x, row * p.in_length), c.offsets);
    }
    UNROLL for (uint i = 0; i < LINES; ++i) {
      if (top + i < p.lines) store_line<ALIGNED>(y, p, top + i, first, values[i]);
    }
    return;
  }

  // Neighbouring rows are loaded together, so that they wait for memory once. Each pair of them
  // then gives the lines that lie between the two.
  const uint end = min(top + LINES, p.lines);
  ROLLED for (uint line = top; line < end;) {
    const Division image = divide(line, p.out_height);
    const uint image_top = line - image.remainder, stop = min(end, image_top + p.out_height.value);
    float coordinate = read(rows, image.remainder);
    const uint base = uint(coordinate);
    float4 values[ROWS];
    UNROLL for (uint r = 0; r < ROWS; ++r) {
      const uint row = image.quotient * p.in_height + min(base + r, p.in_height - 1);
      values[r] = interpolate<ALIGNED>(advance(x, row * p.in_length), c);
    }
    float upper = trunc(coordinate);
    UNROLL for (uint r = 0; r < ROWS - 1; ++r, upper += 1.0f) {
      ROLLED while (coordinate >= upper && coordinate - upper < 1.0f) {
        const float4 a = values[r], b = values[r + 1];
        const float weight = coordinate - upper;
        coordinate = line + 1 < stop ? read(rows, line + 1 - image_top) : -1.0f;
        store_line<ALIGNED>(y, p, line++, first,
                            float4(blend(a.x, b.x, weight), blend(a.y, b.y, weight),
                                   blend(a.z, b.z, weight), blend(a.w, b.w, weight)));
      }
    }
  }
}

#define INSTANTIATE(name, ...) BOTH_TYPES(name, RESIZE_BUFFERS, ResizeParams, resize<__VA_ARGS__>)
RESIZE_VARIANTS(INSTANTIATE)
