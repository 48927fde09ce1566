// A row of a grey or RGB picture, taken as one run of values in which the next tap is a pixel's
// channels further on, so that all 4 components of a vector do work. Weights, bias and slopes are
// repeated over 4 pixels, after which vectors and pixels line up again.
#pragma once

#include "vectors.h"

METAL_FUNC float element(float4 value, int index) { return value[index]; }
METAL_FUNC float4 joined(float x, float y, float z, float w) { return float4(x, y, z, w); }

// The 4 values of a run that go with the outputs from `first` on: output i takes value
// i / REPEATS % PERIOD.
template <uint REPEATS, uint PERIOD, typename V, int COUNT>
METAL_FUNC V spread(thread const V (&run)[COUNT], uint first) {
  const uint x = first / REPEATS % PERIOD, y = (first + 1) / REPEATS % PERIOD;
  const uint z = (first + 2) / REPEATS % PERIOD, w = (first + 3) / REPEATS % PERIOD;
  return joined(element(run[x / 4], int(x % 4)), element(run[y / 4], int(y % 4)),
                element(run[z / 4], int(z % 4)), element(run[w / 4], int(w % 4)));
}

METAL_FUNC void write_run(Sink<half> y, uint offset, thread const Half4 (&values)[2]) {
  write_halves(y, offset, values[0], values[1]);
}

template <typename T, typename Held, int COUNT>
METAL_FUNC void write_run(Sink<T> y, uint offset, thread const Held (&values)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; ++i) write_vector(y, offset + uint(i) * 4, values[i]);
}
