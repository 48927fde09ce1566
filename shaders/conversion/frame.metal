// A picture's bytes through a table for each channel, 4 outputs a thread.
#include "common.h"
#include "conversion/frame.h"

template <typename T>
METAL_FUNC void frame(Source<uint> x, Sink<T> y, Source<float> table, CONSTANT(FrameParams) p,
                      Position at) {
  const uint first = thread_number(at) * 4;
  if (first >= p.count) return;
  uint entries[4];
  UNROLL for (uint i = 0; i < 4; ++i) {
    const Division inner = divide(min(first + i, p.count - 1), p.inner);
    const Division outer = divide(inner.quotient, p.outer);
    const uint byte = p.first + outer.quotient * p.image_step + outer.remainder * p.outer_step +
                      inner.remainder * p.inner_step;
    entries[i] = (p.to_planes != 0 ? outer.remainder : inner.remainder) * 256 +
                 (read_bits(x, byte / 4) >> byte % 4 * 8 & 255u);
  }
  float4 values = float4(read(table, entries[0]), read(table, entries[1]), read(table, entries[2]),
                         read(table, entries[3]));
  if (first + 4 <= p.count) return write4(y, first, values);
  ROLLED for (uint i = first; i < p.count; ++i) {
    write(y, i, values.x);
    values = rotated(values);
  }
}

BOTH_TYPES(frame, FRAME_BUFFERS, FrameParams, frame)
