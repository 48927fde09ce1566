// What follows every kernel's sums: residual, slopes and clamp, in float32, then the store.
// Comparisons rather than min and max let NaN through. Smooth activations are up to each family.
#pragma once

#include "convolution/indexing.h"

METAL_FUNC float sloped(float value, float slope) { return value < 0.0f ? value * slope : value; }

METAL_FUNC float raised(float value, float low) { return value < low ? low : value; }

METAL_FUNC float capped(float value, float high) { return value > high ? high : value; }

METAL_FUNC float4 sloped(float4 value, float4 slopes) {
  return float4(sloped(value.x, slopes.x), sloped(value.y, slopes.y), sloped(value.z, slopes.z),
                sloped(value.w, slopes.w));
}

METAL_FUNC float4 capped(float4 value, float high) {
  return float4(capped(value.x, high), capped(value.y, high), capped(value.z, high),
                capped(value.w, high));
}

METAL_FUNC float4 raised(float4 value, float low) {
  return float4(raised(value.x, low), raised(value.y, low), raised(value.z, low),
                raised(value.w, low));
}

template <typename T>
struct Epilogue {
  Source<float> bias;
  Source<T> residual;
  Sink<T> y;
  EpilogueParams p;
};

template <typename T>
METAL_FUNC Epilogue<T> epilogue_of(Source<float> bias, Source<T> residual, Sink<T> y,
                                   CONSTANT(EpilogueParams) p) {
  const Epilogue<T> epilogue = {bias,
                                residual,
                                y,
                                {p.has_extras, p.has_residual, p.first_slope, p.aligned, p.low,
                                 p.high, p.smooth, p.first_place}};
  return epilogue;
}

// The steps that few layers have. `value` already holds the bias.
template <typename T>
METAL_FUNC float with_extras(Epilogue<T> e, uint offset, uint channel, float value) {
  if (e.p.has_residual != 0) value += read(e.residual, offset);
  if (e.p.first_slope != 0) value = sloped(value, read(e.bias, e.p.first_slope + channel));
  return capped(value, e.p.high);
}

template <typename T>
METAL_FUNC float4 with_extras(Epilogue<T> e, uint offset, uint channel, float4 value) {
  if (e.p.has_residual != 0) value += read4(e.residual, offset);
  if (e.p.first_slope != 0) value = sloped(value, read4(e.bias, e.p.first_slope + channel));
  return capped(value, e.p.high);
}

template <typename T>
METAL_FUNC void store(Epilogue<T> e, uint offset, uint channel, float value) {
  if (e.p.has_extras != 0) value = with_extras(e, offset, channel, value);
  write(e.y, offset, raised(value, e.p.low));
}

template <typename T>
METAL_FUNC void store(Epilogue<T> e, uint offset, uint channel, float4 value) {
  if (e.p.has_extras != 0) value = with_extras(e, offset, channel, value);
  write4(e.y, offset, raised(value, e.p.low));
}

// Adds the bias to the first `count` of 4 sums (all of them, if outputs are aligned) and stores.
template <typename T>
METAL_FUNC void store_sums(Epilogue<T> e, uint pixel, uint channel, uint count, float4 sums) {
  if (e.p.aligned != 0) {
    store(e, pixel + channel, channel, sums + read4(e.bias, channel));
    return;
  }
  ROLLED for (uint c = channel; c < channel + min(count, 4u); ++c) {
    store(e, pixel + c, c, sums.x + read(e.bias, c));
    sums = rotated(sums);
  }
}
