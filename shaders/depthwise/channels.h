// What the depthwise kernels share. A thread has one of the vectors of channels in vectors.h.
#pragma once

#include "convolution/epilogue.h"
#include "convolution/list_inputs.h"
#include "elementwise/swish.h"
#include "vectors.h"

METAL_FUNC float2 sloped(float2 value, float2 slopes) {
  return float2(sloped(value.x, slopes.x), sloped(value.y, slopes.y));
}

METAL_FUNC float2 capped(float2 value, float high) {
  return float2(capped(value.x, high), capped(value.y, high));
}

METAL_FUNC float2 at_least(float2 value, float low) {
  return float2(at_least(value.x, low), at_least(value.y, low));
}

METAL_FUNC float4 at_least(float4 value, float low) {
  return float4(at_least(value.x, low), at_least(value.y, low), at_least(value.z, low),
                at_least(value.w, low));
}

// Sums in float32 start from the bias. Those in float16 end with it, or it might swamp each
// product.
template <typename V>
METAL_FUNC V first_sum(V bias) {
  return bias;
}
METAL_FUNC Half2 first_sum(Half2) { return narrowed(float2(0.0f)); }
METAL_FUNC Half4 first_sum(Half4) { return narrowed(float4(0.0f)); }

template <typename V>
METAL_FUNC V last_sum(V sum, V) {
  return sum;
}
METAL_FUNC Half2 last_sum(Half2 sum, Half2 bias) { return sum + bias; }
METAL_FUNC Half4 last_sum(Half4 sum, Half4 bias) { return sum + bias; }

// Rounding keeps order, so the lower bound can come after it, where it takes pairs.
template <typename T, typename V>
METAL_FUNC typename Forms<V, T>::Held finished(Epilogue<T> e, V value) {
  return at_least(converted<typename Forms<V, T>::Held>(value), e.p.low);
}

// with_extras() of the first `count` of `values`, at least one, which lie `pitch` apart.
template <bool SWISHES, typename T, typename V, int COUNT>
METAL_FUNC void add_extras(Epilogue<T> e, uint first, uint pitch, int count,
                           thread const uint (&channels)[COUNT], thread V (&values)[COUNT]) {
  typedef typename Forms<V, T>::Wide Wide;
  Wide wide[COUNT];
  UNROLL for (int i = 0; i < COUNT; ++i) assign(wide[i], values[i]);
  if (e.p.has_residual != 0) {
    Wide residuals[COUNT];
    UNROLL for (int i = 0; i < COUNT; ++i) {
      residuals[i] = read_vector<Wide>(e.residual, first + uint(min(i, count - 1)) * pitch);
    }
    UNROLL for (int i = 0; i < COUNT; ++i) wide[i] += residuals[i];
  }
  if (e.p.first_slope != 0) {
    UNROLL for (int i = 0; i < COUNT; ++i) {
      wide[i] = sloped(wide[i], read_vector<Wide>(e.bias, e.p.first_slope + channels[i]));
    }
  }
  if (SWISHES) apply_swish<T>(wide, e.p.smooth);
  UNROLL for (int i = 0; i < COUNT; ++i) assign(values[i], capped(wide[i], e.p.high));
}

// Writes the first `count` of `values`, `pitch` apart.
template <typename T, typename Held, int COUNT>
METAL_FUNC void write_spaced(Sink<T> y, uint first, uint pitch, int count,
                             thread const Held (&values)[COUNT]) {
  if (!PREDICATES_LOADS || COUNT <= 2) {
    UNROLL for (int i = 0; i < COUNT; ++i) {
      if (i < count) write_vector(y, first + uint(i) * pitch, values[i]);
    }
    return;
  }
  // An address that moves on keeps its arithmetic out of the stores' conditions.
  y = advance(y, first);
  UNROLL for (int c = 0; c < COUNT; ++c) {
    if (c < count) write_vector(y, 0, values[c]);
    y = advance(y, pitch);
  }
}

// Stores the first `count` of `values`, at least one, `pitch` apart.
template <bool SWISHES = false, typename T, typename V, int COUNT>
METAL_FUNC void store_row(Epilogue<T> e, uint first, uint pitch, int count, uint channel,
                          thread V (&values)[COUNT]) {
  uint channels[COUNT];
  UNROLL for (int i = 0; i < COUNT; ++i) channels[i] = channel;
  if (e.p.has_extras != 0) add_extras<SWISHES>(e, first, pitch, count, channels, values);
  typename Forms<V, T>::Held results[COUNT];
  UNROLL for (int i = 0; i < COUNT; ++i) results[i] = finished(e, values[i]);
  write_spaced(e.y, first, pitch, max(count, 1), results);
}

// A depthwise thread's channels. A vector of inputs needs a multiplier of 1. A single input serves
// a vector of outputs whose length divides the multiplier.
struct Channel {
  uint output;
  uint input;
};

template <typename Outputs, typename Inputs = Outputs>
METAL_FUNC Channel channel_of(uint block, CONSTANT(Conv) conv) {
  const uint output = block * uint(sizeof(Outputs) / sizeof(float));
  const bool single = sizeof(Inputs) == sizeof(float);
  const Channel channel = {output, single ? divide(output, conv.group_outputs).quotient : output};
  return channel;
}

// Depthwise weights lie as [block of channels][tap][channel in the block]: neighbouring threads
// read neighbouring values, and a thread's taps are a constant distance apart.
template <typename T>
METAL_FUNC Source<T> channel_taps(Source<T> weights, uint channel, CONSTANT(Conv) conv) {
  return advance(weights, channel / TAP_PITCH * conv.weights_size + channel % TAP_PITCH);
}

template <typename T, typename V, int COUNT>
METAL_FUNC void read_tap_row(thread V (&values)[COUNT], Source<T> taps, int ky) {
  UNROLL for (int kx = 0; kx < COUNT; ++kx) {
    values[kx] = read_vector<V>(taps, uint(ky * COUNT + kx) * TAP_PITCH);
  }
}

template <typename T, typename V, int ROWS, int COLUMNS>
METAL_FUNC void read_taps(thread V (&values)[ROWS][COLUMNS], Source<T> taps) {
  UNROLL for (int ky = 0; ky < ROWS; ++ky) read_tap_row(values[ky], taps, ky);
}
