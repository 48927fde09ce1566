// The register tile of a signal that lies in one piece: kVectors vectors of neighbouring outputs.
#pragma once

#include "cpu/simd/functions.h"

namespace mtlconv::cpu {
namespace {

template <int kVectors>
MTLCONV_INLINE void add_tap(Floats (&sums)[kVectors], const float* x, float tap) {
  const Floats weight = splat(tap);
  MTLCONV_UNROLL
  for (int v = 0; v < kVectors; ++v) sums[v] = multiply_add(load(x + v * kLanes), weight, sums[v]);
}

// Most loads span two cache lines, so two taps that are a vector apart share theirs.
template <int kVectors>
MTLCONV_INLINE void add_pair(Floats (&sums)[kVectors], const float* x, const float* taps) {
  const Floats weight = splat(taps[0]), later = splat(taps[kLanes]);
  MTLCONV_UNROLL
  for (int v = 0; v <= kVectors; ++v) {
    const Floats input = load(x + v * kLanes);
    if (v < kVectors) add_product(sums[v], input, weight);
    if (v > 0) add_product(sums[v - 1], input, later);
  }
}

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
  Index tap = 0;
  for (; a.adjacent && tap + kLanes < a.taps; tap += 2 * kLanes) {
    const Index paired = lesser<Index>(tap + kLanes, a.taps - kLanes);
    for (Index i = tap; i < paired; ++i) add_pair(sums, a.x + (i + first), a.weights + i);
    for (Index i = paired; i < tap + kLanes; ++i) add_tap(sums, a.x + (i + first), a.weights[i]);
  }
  for (; tap < a.taps; ++tap) add_tap(sums, a.x + (a.offsets[tap] + first), a.weights[tap]);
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
