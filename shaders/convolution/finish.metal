// Passes that may follow a convolution, 4 outputs a thread: the sum of a split reduction, and the
// smooth activations, which are too large to inline for every output of a tile.
#define AWAITS_INPUTS
#include "convolution/epilogue.h"
#include "convolution/variants.h"
#include "entry.h"

// Always in the same order, so that results repeat.
template <typename T, bool ALIGNED>
METAL_FUNC void add_parts(Buffers<T, T> b, CONSTANT(ConvParams) p, Position at) {
  const Division block = divide(thread_number(at), p.blocks);
  if (block.quotient >= p.positions) return;
  const uint pixel = block.quotient * p.out_channels, channel = block.remainder * 4;
  const uint count = p.out_channels - channel;
  constexpr uint AT_ONCE = 8;  // Loads that wait for memory together.
  float4 sums = float4(0.0f);
  await_inputs();
  ROLLED for (uint first = 0; first < p.splits.value; first += AT_ONCE) {
    float4 parts[AT_ONCE];
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      const uint offset = min(first + i, p.splits.value - 1) * p.total_outputs + pixel + channel;
      const uint last = min(count, 4u) - 1;
      parts[i] =
          ALIGNED ? read4(b.scratch, offset)
                  : float4(read(b.scratch, offset), read(b.scratch, offset + min(1u, last)),
                           read(b.scratch, offset + min(2u, last)), read(b.scratch, offset + last));
    }
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      if (first + i < p.splits.value) sums += parts[i];
    }
  }
  store_sums(b, p, pixel, channel, count, sums);
}

template <typename T>
METAL_FUNC void sum_splits(Buffers<T, T> b, CONSTANT(ConvParams) p, Position at) {
  if (p.aligned_outputs != 0) {
    add_parts<T, true>(b, p, at);
  } else {
    add_parts<T, false>(b, p, at);
  }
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

METAL_FUNC float smoothed(float value, uint kind) {
  if (kind == SMOOTH_TANH) return precise::tanh(value);
  float gate;
  if (kind == SMOOTH_GELU) {
    gate = normal_cdf(value);
  } else if (kind == SMOOTH_HARDSWISH) {
    gate = value <= -3.0f ? 0.0f : value >= 3.0f ? 1.0f : (value + 3.0f) / 6.0f;
  } else {
    gate = 1.0f / (1.0f + precise::exp(-value));
  }
  // A sum that overflowed to minus infinity still has the limit 0.
  return kind == SMOOTH_SIGMOID || gate == 0.0f ? gate : value * gate;
}

template <typename T>
METAL_FUNC void smooth(Buffers<T, T> b, CONSTANT(ConvParams) p, Position at) {
  const uint first = thread_number(at) * 4;
  if (first >= p.total_outputs) return;
  await_inputs();
  if (p.aligned_outputs != 0) {
    float4 values = read4(b.y, first);
    ROLLED for (int lane = 0; lane < 4; ++lane) {
      values.x = smoothed(values.x, p.smooth);
      values = rotated(values);
    }
    write4(b.y, first, values);
    return;
  }
  ROLLED for (uint i = first; i < min(first + 4, p.total_outputs); ++i) {
    write(b.y, i, smoothed(read(b.y, i), p.smooth));
  }
}

KERNEL(sum_splits_f32, float, float, ConvParams, ANY_THREADS, sum_splits<float>)
KERNEL(sum_splits_f16, half, half, ConvParams, ANY_THREADS, sum_splits<half>)
KERNEL(smooth_f32, float, float, ConvParams, ANY_THREADS, smooth<float>)
KERNEL(smooth_f16, half, half, ConvParams, ANY_THREADS, smooth<half>)
