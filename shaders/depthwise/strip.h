// What the depthwise kernels that walk down a strip of outputs share.
#pragma once

#include "depthwise/channels.h"
#include "depthwise/runs.h"

// A strip's columns are pixels, or with CHANNELS the vectors of a picture's run.
template <typename V, int TAPS, int STRIDE, int COLUMNS, int CHANNELS, int MULTIPLIER>
struct Strip {
  enum {
    REACH = TAPS / 2 * CHANNELS,  // In values, to each side.
    SIDE = (REACH + 3) / 4,       // In vectors.
    SPAN = CHANNELS > 0 ? 2 * SIDE + COLUMNS / MULTIPLIER : (COLUMNS - 1) * STRIDE + TAPS,
    OUTPUTS = CHANNELS > 0 ? CHANNELS* MULTIPLIER : 1,
    // After this many values the weights repeat, in whole pairs if they are float16.
    PERIOD = OUTPUTS * (CHANNELS > 0 && sizeof(V) < sizeof(float4) ? 2 : 1),
    TAP_VECTORS = (PERIOD + 3) / 4
  };
};

template <typename V, int TAPS, int STRIDE, int COLUMNS, int SPAN>
METAL_FUNC V add_tap(Strip<V, TAPS, STRIDE, COLUMNS, 0, 1>, V sum, thread const V (&inputs)[SPAN],
                     thread const V (&tap)[1], int c, int kx) {
  return fma(inputs[c * STRIDE + kx], tap[0], sum);
}

template <typename V, int TAPS, int STRIDE, int COLUMNS, int CHANNELS, int MULTIPLIER, int SPAN,
          int VECTORS>
METAL_FUNC V add_tap(Strip<V, TAPS, STRIDE, COLUMNS, CHANNELS, MULTIPLIER>, V sum,
                     thread const V (&inputs)[SPAN], thread const V (&tap)[VECTORS], int c,
                     int kx) {
  typedef Strip<V, TAPS, STRIDE, COLUMNS, CHANNELS, MULTIPLIER> Shape;
  const int first = (4 * Shape::SIDE - Shape::REACH + kx * CHANNELS) * MULTIPLIER + 4 * c;
  return fma(spread<MULTIPLIER, 4 * SPAN>(inputs, uint(first)),
             spread<1, Shape::PERIOD>(tap, uint(4 * c)), sum);
}

template <bool IS_RUN, typename T, typename V, int COLUMNS>
METAL_FUNC void write_results(Epilogue<T> e, uint first, uint pitch, int count,
                              thread const V (&values)[COLUMNS]) {
  typename Forms<V, T>::Held results[COLUMNS];
  UNROLL for (int c = 0; c < COLUMNS; ++c) results[c] = finished(e, values[c]);
  if (!IS_RUN) return write_spaced(e.y, first, pitch, count, results);
  if (count > 0) write_run(e.y, first, results);
}
