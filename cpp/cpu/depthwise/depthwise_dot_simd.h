// The register tile of depthwise_dot: neighbouring vectors of one output's sums.
#pragma once

#include "cpu/simd/vector.h"

namespace mtlconv::cpu {
namespace {

// `fetch` loads a vector, or a part of one. The last vector starts at `last`.
template <int kVectors, typename T, typename Fetch>
MTLCONV_INLINE void dot_tile(const DotArguments& a, Index first, Index last, Fetch fetch) {
  Floats sums[kVectors] = {};
  const auto place = [&](int v) { return v + 1 < kVectors ? v * kLanes : last - first; };
  for (Index row = 0; row < a.rows.count; ++row) {
    const T* const x = static_cast<const T*>(a.x) + row * a.rows.x_step + first;
    const float* const weights = a.weights + row * a.rows.weight_step + first;
    for (Index step = 0; step < a.steps.count; ++step) {
      MTLCONV_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        add_product(sums[v], fetch(x + step * a.steps.x_step + place(v)),
                    fetch(weights + step * a.steps.weight_step + place(v)));
      }
    }
  }
  MTLCONV_UNROLL
  for (int v = 0; v < kVectors; ++v) store(a.sums + first + place(v), sums[v]);
}

// Covers the sums from `first` on with the largest tiles that they fill.
template <typename T, int kVectors = kDotVectors>
void dot(const DotArguments& a, Index first) {
  const auto whole = [](const auto* from) __attribute__((always_inline)) { return load(from); };
  for (; a.width - first > (kVectors - 1) * kLanes; first += kVectors * kLanes) {
    const Index last = lesser(first + kVectors * kLanes, a.width) - kLanes;
    dot_tile<kVectors, T>(a, lesser(first, last), last, whole);
  }
  if constexpr (kVectors > 1) dot<T, kVectors / 2>(a, first);
}

template <typename T>
void dot(const DotArguments& a) {
  if (a.width >= kLanes) return dot<T>(a, 0);
  dot_tile<1, T>(a, 0, 0, [&](const auto* from) { return load(from, int(a.width)); });
}

}  // namespace
}  // namespace mtlconv::cpu
