// What every kernel does with its sums, which already hold the bias. A tile does a light
// epilogue in its registers; all else goes through the rolled loops behind finish().
#pragma once

#include "cpu/simd/functions.h"

namespace mtlconv::cpu {
namespace {

template <int kCount>
MTLCONV_INLINE void clamp_all(Floats (&sums)[kCount], const Epilogue& epilogue) {
  if (!epilogue.clamps) return;
  MTLCONV_UNROLL
  for (int i = 0; i < kCount; ++i) sums[i] = clamp(sums[i], epilogue.low, epilogue.high);
}

// The activation of a light epilogue. slopes(i) gives those of sum i.
template <int kCount, typename Slopes>
MTLCONV_INLINE void activate_all(Floats (&sums)[kCount], const Epilogue& epilogue, Slopes slopes) {
  const bool only_clamps = __builtin_expect(epilogue.only_clamps, 1);
  if (!only_clamps && epilogue.has_slopes) {
    MTLCONV_UNROLL
    for (int i = 0; i < kCount; ++i) sums[i] = sums[i] < 0 ? sums[i] * load(slopes(i)) : sums[i];
  }
  clamp_all(sums, epilogue);
  if (only_clamps || epilogue.smooth == Smooth::none) return;
  MTLCONV_UNROLL
  for (int i = 0; i < kCount; ++i) sums[i] = apply<Smooth::hardswish>(sums[i]);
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
