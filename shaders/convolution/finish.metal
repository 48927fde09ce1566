// Passes that may follow a convolution, 4 outputs a thread: the sum of a split reduction, and the
// smooth activations, for a kernel that has no room for them.
#include "convolution/finish.h"
#include "convolution/smoothing.h"

// Always in the same order, so that results repeat.
template <bool ALIGNED>
METAL_FUNC float4 add_splits(Source<float> partials, uint start, uint count,
                             CONSTANT(FinishParams) p) {
  constexpr uint AT_ONCE = 8;  // Loads that wait for memory together.
  const uint last = min(count, 4u) - 1;
  float4 sums = float4(0.0f);
  ROLLED for (uint first = 0; first < p.splits; first += AT_ONCE) {
    float4 parts[AT_ONCE];
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      const uint offset = min(first + i, p.splits - 1) * (p.pixels * p.channels) + start;
      parts[i] =
          ALIGNED ? read4(partials, offset)
                  : float4(read(partials, offset), read(partials, offset + min(1u, last)),
                           read(partials, offset + min(2u, last)), read(partials, offset + last));
    }
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      if (first + i < p.splits) sums += parts[i];
    }
  }
  return sums;
}

template <typename T>
METAL_FUNC void sum_splits(Source<float> partials, Source<float> bias, Source<T> residual,
                           Sink<T> y, CONSTANT(FinishParams) p, Position at) {
  const Division block = divide(thread_number(at), p.blocks);
  if (block.quotient >= p.pixels) return;
  const uint channel = block.remainder * 4, count = p.channels - channel;
  const uint start = block.quotient * p.channels + channel;
  await_inputs();
  const float4 sums = p.epilogue.aligned != 0 ? add_splits<true>(partials, start, count, p)
                                              : add_splits<false>(partials, start, count, p);
  const Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);
  const uint pixel = block.quotient * p.y_pitch;
  if (p.epilogue.smooth != 0) {
    return store_smoothed(epilogue, pixel + channel, pixel + channel, sums + read4(bias, channel));
  }
  store_sums(epilogue, pixel, channel, count, sums);
}

template <typename T>
METAL_FUNC void smooth(Sink<T> y, CONSTANT(FinishParams) p, Position at) {
  const Division block = divide(thread_number(at), p.blocks);
  if (block.quotient >= p.pixels) return;
  const uint channel = block.remainder * 4, first = block.quotient * p.y_pitch + channel;
  await_inputs();
  if (p.epilogue.aligned != 0) {
    float4 values = read4(y, first);
    ROLLED for (int c = 0; c < 4; ++c) {
      values.x = smoothed(values.x, Smooth(p.epilogue.smooth));
      values = rotated(values);
    }
    write4(y, first, values);
    return;
  }
  ROLLED for (uint i = first; i < first + min(p.channels - channel, 4u); ++i) {
    write(y, i, smoothed(read(y, i), Smooth(p.epilogue.smooth)));
  }
}

BOTH_TYPES(sum_splits, SUM_BUFFERS, FinishParams, sum_splits)
BOTH_TYPES(smooth, SMOOTH_BUFFERS, FinishParams, smooth)
