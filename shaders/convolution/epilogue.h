// What follows every kernel's sums: residual, slopes and clamp, in float32, then the store.
// Comparisons rather than min and max let NaN through. Smooth activations are in finish.metal.
#pragma once

#include "convolution/indexing.h"

METAL_FUNC float sloped(float value, float slope) { return value < 0.0f ? value * slope : value; }

METAL_FUNC float raised(float value, float low) { return value < low ? low : value; }

METAL_FUNC float capped(float value, float high) { return value > high ? high : value; }

METAL_FUNC float4 raised(float4 value, float low) {
  return float4(raised(value.x, low), raised(value.y, low), raised(value.z, low),
                raised(value.w, low));
}

// The steps that few layers have. `value` already holds the bias.
template <typename T>
METAL_FUNC float with_extras(Buffers<T, T> b, CONSTANT(ConvParams) p, uint offset, uint channel,
                             float value) {
  if (p.has_residual != 0) value += read(b.residual, offset);
  if (p.slopes != 0) value = sloped(value, read(b.channels, p.slopes + channel));
  return capped(value, p.high);
}

template <typename T>
METAL_FUNC float4 with_extras(Buffers<T, T> b, CONSTANT(ConvParams) p, uint offset, uint channel,
                              float4 value) {
  if (p.has_residual != 0) value += read4(b.residual, offset);
  if (p.slopes != 0) {
    const float4 slope = read4(b.channels, p.slopes + channel);
    value = float4(sloped(value.x, slope.x), sloped(value.y, slope.y), sloped(value.z, slope.z),
                   sloped(value.w, slope.w));
  }
  return float4(capped(value.x, p.high), capped(value.y, p.high), capped(value.z, p.high),
                capped(value.w, p.high));
}

template <typename T>
METAL_FUNC void store(Buffers<T, T> b, CONSTANT(ConvParams) p, uint offset, uint channel,
                      float value) {
  if (p.has_extras != 0) value = with_extras(b, p, offset, channel, value);
  write(b.y, offset, raised(value, p.low));
}

template <typename T>
METAL_FUNC void store(Buffers<T, T> b, CONSTANT(ConvParams) p, uint offset, uint channel,
                      float4 value) {
  if (p.has_extras != 0) value = with_extras(b, p, offset, channel, value);
  write4(b.y, offset, raised(value, p.low));
}

// Brings the next lane to the front, since a run-time lane index would go through memory.
METAL_FUNC float4 rotated(float4 value) { return float4(value.y, value.z, value.w, value.x); }

// Adds the bias to the first `count` of 4 sums (all of them, if outputs are aligned) and stores.
template <typename T>
METAL_FUNC void store_sums(Buffers<T, T> b, CONSTANT(ConvParams) p, uint pixel, uint channel,
                           uint count, float4 sums) {
  if (p.aligned_outputs != 0) {
    store(b, p, pixel + channel, channel, sums + read4(b.channels, channel));
    return;
  }
  ROLLED for (uint c = channel; c < channel + min(count, 4u); ++c) {
    store(b, p, pixel + c, c, sums.x + read(b.channels, c));
    sums = rotated(sums);
  }
}
