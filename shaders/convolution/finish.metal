// Passes that may follow a convolution, 4 outputs a thread: the sum of a split reduction, and the
// smooth activations, which are too large to inline for every output of a tile.
#include "convolution/epilogue.h"
#include "convolution/finish.h"
#include "convolution/smooth.h"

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
  store_sums(epilogue_of(bias, residual, y, p.epilogue), block.quotient * p.y_pitch, channel, count,
             sums);
}

// The standard normal distribution function, within 1e-7 (Abramowitz and Stegun, 7.1.26).
METAL_FUNC float normal_cdf(float value) {
  const float z = (value < 0.0f ? -value : value) * 0.70710678f;
  const float t = 1.0f / fma(0.3275911f, z, 1.0f);
  float series = fma(1.061405429f, t, -1.453152027f);
  series = fma(series, t, 1.421413741f);
  series = fma(series, t, -0.284496736f);
  series = fma(series, t, 0.254829592f);
  const float tail = 0.5f * series * t * precise::exp(-z * z);
  return value < 0.0f ? tail : 1.0f - tail;
}

METAL_FUNC float smoothed(float value, Smooth kind) {
  if (kind == Smooth::tanh) return precise::tanh(value);
  float gate;
  if (kind == Smooth::gelu) {
    gate = normal_cdf(value);
  } else if (kind == Smooth::hardswish) {
    gate = value <= -3.0f ? 0.0f : value >= 3.0f ? 1.0f : (value + 3.0f) / 6.0f;
  } else {
    gate = 1.0f / (1.0f + precise::exp(-value));
  }
  // A sum that overflowed to minus infinity still has the limit 0.
  return kind == Smooth::sigmoid || gate == 0.0f ? gate : value * gate;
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
      values.x = smoothed(values.x, Smooth(p.smooth));
      values = rotated(values);
    }
    write4(y, first, values);
    return;
  }
  ROLLED for (uint i = first; i < first + min(p.channels - channel, 4u); ++i) {
    write(y, i, smoothed(read(y, i), Smooth(p.smooth)));
  }
}

BOTH_TYPES(sum_splits, SUM_BUFFERS, FinishParams, sum_splits)
BOTH_TYPES(smooth, SMOOTH_BUFFERS, FinishParams, smooth)
