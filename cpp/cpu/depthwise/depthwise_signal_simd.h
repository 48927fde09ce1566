// The register tile of a signal that lies in one piece: kVectors vectors of neighbouring outputs.
#pragma once

#include "cpu/simd/functions.h"

namespace mtlconv::cpu {
namespace {

template <int kVectors>
MTLCONV_INLINE void filter_vectors(const SignalArguments& a, Index first, int lanes = kLanes) {
  Floats sums[kVectors];
  MTLCONV_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    sums[v] = splat(a.bias);
    if (v * kLanes % 16) continue;
    __builtin_prefetch(
        reinterpret_cast<const void*>(a.next + (first + v * kLanes) * sizeof(float)));
  }
  for (Index tap = 0; tap < a.taps; ++tap) {
    const float* const x = a.x + (a.offsets[tap] + first);
    const Floats weight = splat(a.weights[tap]);
    MTLCONV_UNROLL
    for (int v = 0; v < kVectors; ++v)
      sums[v] = multiply_add(load(x + v * kLanes), weight, sums[v]);
  }
  MTLCONV_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const Floats result = clamp(sums[v], a.low, a.high);
    float* const y = a.y + first + v * kLanes;
    kVectors > 1 ? store(y, result) : store(y, result, lanes);
  }
}

template <int kVectors = 8>
MTLCONV_INLINE void filter_from(const SignalArguments& a, Index first) {
  constexpr Index kWidth = kVectors * kLanes;
  for (; first + kWidth <= a.count; first += kWidth) filter_vectors<kVectors>(a, first);
  if (first == a.count) return;
  // A last tile that reaches back takes no longer than a lone vector, whose sums wait for each
  // other.
  if (a.count >= kWidth && 2 * (a.count - first) > kWidth) {
    filter_vectors<kVectors>(a, a.count - kWidth);
  } else if constexpr (kVectors > 1) {
    filter_from<kVectors / 2>(a, first);
  } else {
    filter_vectors<1>(a, first, int(a.count - first));
  }
}

void filter_signal(const SignalArguments& shared) {
  const SignalArguments a = shared;  // A copy, which no store can change.
  filter_from(a, 0);
}

}  // namespace
}  // namespace mtlconv::cpu
