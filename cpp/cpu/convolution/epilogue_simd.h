// What every kernel does with its sums, which already hold the bias. A kernel that only has to
// clamp does that in its registers; all else goes through the rolled loops behind finish().
#pragma once

#include "cpu/simd/vector.h"

namespace mtlconv::cpu {
namespace {

MTLCONV_INLINE Floats clamp(Floats x, float low, float high) {
  return at_most(at_least(x, splat(low)), splat(high));
}

template <int kCount>
MTLCONV_INLINE void clamp_all(Floats (&sums)[kCount], const Epilogue& epilogue) {
  if (!epilogue.clamps) return;
  MTLCONV_UNROLL
  for (int i = 0; i < kCount; ++i) sums[i] = clamp(sums[i], epilogue.low, epilogue.high);
}

MTLCONV_INLINE Floats magnitude(Floats x) { return Floats(Ints(x) & 0x7fffffff); }

// Coefficients go from the constant term up.
template <typename... Rest>
MTLCONV_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return multiply_add(polynomial(x, rest...), x, splat(first));
  }
}

// exp(-x) for x >= 0, as 2^n exp(r) with a small r. What would be subnormal is 0.
MTLCONV_INLINE Floats decay(Floats x) {
  constexpr float kLimit = 87,
                  kRounder = 0x1.8p23f;  // Adding it leaves an integer in the low bits.
  const Floats bounded = at_most(x, splat(kLimit));
  const Floats shifted = multiply_add(bounded, splat(-1.44269504f), splat(kRounder));
  const Floats n = shifted - kRounder;
  const Floats r =
      multiply_add(n, splat(2.12194440e-4f), multiply_add(n, splat(-0.693359375f), -bounded));
  const Floats power = Floats(((Ints(shifted) + 127) & 0xff) << 23);
  const Floats series =
      polynomial(r, 1.f, 1.f, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040);
  return x > kLimit ? Floats{} : series * power;
}

MTLCONV_INLINE Floats sigmoid(Floats x) {
  const Floats e = decay(magnitude(x));
  return (x < 0 ? e : splat(1)) / (1 + e);
}

MTLCONV_INLINE Floats hyperbolic_tangent(Floats x) {
  const Floats e = decay(2 * magnitude(x));
  const Floats far = (1 - e) / (1 + e);  // It cancels near 0, where the series takes over.
  const Floats near = x * polynomial(x * x, 1.f, -1.f / 3, 2.f / 15, -17.f / 315, 62.f / 2835);
  return magnitude(x) < 0.25f ? near : x < 0 ? -far : far;
}

// By Abramowitz and Stegun's formula 7.1.26 for erfc, which is good to 1.5e-7.
MTLCONV_INLINE Floats normal_distribution(Floats x) {
  const Floats z = magnitude(x) * 0.70710678f;
  const Floats t = 1 / (1 + 0.3275911f * z);
  const Floats tail =
      0.5f * t * decay(z * z) *
      polynomial(t, 0.254829592f, -0.284496736f, 1.421413741f, -1.453152027f, 1.061405429f);
  return x < 0 ? tail : 1 - tail;
}

MTLCONV_INLINE Floats hard_sigmoid(Floats x) { return clamp(x + 3, 0, 6) * (1.f / 6); }

// At minus infinity the gate is 0, and the product's limit is 0 too.
MTLCONV_INLINE Floats gated(Floats x, Floats gate) {
  return at_least(x, splat(-__FLT_MAX__)) * gate;
}

template <Smooth kSmooth>
MTLCONV_INLINE Floats apply(Floats x) {
  if constexpr (kSmooth == Smooth::sigmoid) return sigmoid(x);
  if constexpr (kSmooth == Smooth::tanh) return hyperbolic_tangent(x);
  if constexpr (kSmooth == Smooth::silu) return gated(x, sigmoid(x));
  if constexpr (kSmooth == Smooth::hardswish) return gated(x, hard_sigmoid(x));
  if constexpr (kSmooth == Smooth::gelu) return gated(x, normal_distribution(x));
  return x;
}

template <typename T, Smooth kSmooth, bool kWhole>
[[gnu::noinline]] void finish_vectors(const Epilogue& epilogue, const Spill& a, Index pixels,
                                      Index channels) {
  // Copies, which no store can change.
  const T* const residual = static_cast<const T*>(epilogue.residual);
  T* const y = static_cast<T*>(epilogue.y);
  const float *const slopes = epilogue.has_slopes ? a.slopes : nullptr, *from = a.sums;
  const bool clamps = epilogue.clamps;
  const float low = epilogue.low, high = epilogue.high;
  const Index pitch = a.pitch, shift = a.shift, last = kWhole ? channels - kLanes : 0;
  const int lanes = kWhole ? kLanes : int(channels);
  for (const Index *next = a.y_offsets, *end = next + pixels; next != end; from += pitch) {
    const Index offset = *next++ + shift;
    // Loaded before its neighbour is stored, as the sums may lie in y.
    const Floats tail = load(from + last);
    for (Index channel = 0;; channel += kLanes) {
      const bool is_tail = channel >= last;
      if (is_tail) channel = last;
      Floats value = is_tail ? tail : load(from + channel);
      if (residual) value += load(residual + offset + channel, lanes);
      if (slopes) value = value < 0 ? value * load(slopes + channel) : value;
      if (clamps) value = clamp(value, low, high);
      store(y + offset + channel, apply<kSmooth>(value), lanes);
      if (is_tail) break;
    }
  }
}

template <typename T, Smooth kSmooth>
void finish_any(const Epilogue& epilogue, const Spill& a, Index pixels, Index channels) {
  if (channels < kLanes) return finish_vectors<T, kSmooth, false>(epilogue, a, pixels, channels);
  finish_vectors<T, kSmooth, true>(epilogue, a, pixels, channels);
}

template <typename T, int... kSmooth>
constexpr decltype(&finish_any<T, Smooth::none>) kFinishers[sizeof...(kSmooth)] = {
    finish_any<T, Smooth(kSmooth)>...};

// Thin layers spend much of their time here, so each pixel takes the widest moves that fit in it.
template <int kSize = kLanes>
MTLCONV_INLINE void finish_clamped(const Epilogue& epilogue, const Spill& a, Index pixels,
                                   Index channels) {
  if constexpr (kSize > 1) {
    if (channels < kSize) return finish_clamped<kSize / 2>(epilogue, a, pixels, channels);
  }
  typedef float Part __attribute__((vector_size(4 * kSize)));
  const Part low = epilogue.low - Part{}, high = epilogue.high - Part{};
  const bool clamps = epilogue.clamps;
  const auto move = [&](const float* from, float* to) __attribute__((always_inline)) {
    Part value;
    __builtin_memcpy(&value, from, sizeof(value));
    if (clamps) value = value < low ? low : value, value = high < value ? high : value;
    __builtin_memcpy(to, &value, sizeof(value));
  };
  float* const y = static_cast<float*>(epilogue.y);
  const Index pitch = a.pitch, shift = a.shift, last = channels - kSize;
  const float* from = a.sums;
  for (const Index *offset = a.y_offsets, *end = offset + pixels; offset != end; from += pitch) {
    float* const to = y + (*offset++ + shift);
    if constexpr (kSize == kLanes) {
      for (Index i = 0; i < last; i += kSize) move(from + i, to + i);
    } else if constexpr (kSize > 1) {
      move(from, to);  // Repeating a move costs less than a branch around it.
    }
    move(from + last, to + last);
  }
}

[[gnu::noinline]] void finish(const Epilogue& epilogue, const Spill& a) {
  Index pixels = a.pixels, channels = a.channels;
  if (channels == a.pitch && !epilogue.has_slopes &&
      a.y_offsets[pixels - 1] - a.y_offsets[0] == (pixels - 1) * channels) {
    channels *= pixels;  // Neighbours make one run.
    pixels = 1;
  }
  if (epilogue.only_clamps && !epilogue.half) return finish_clamped(epilogue, a, pixels, channels);
  const auto& finishers =
      epilogue.half ? kFinishers<Half, 0, 1, 2, 3, 4, 5> : kFinishers<float, 0, 1, 2, 3, 4, 5>;
  finishers[int(epilogue.smooth)](epilogue, a, pixels, channels);
}

}  // namespace
}  // namespace mtlconv::cpu
