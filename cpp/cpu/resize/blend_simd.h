// Linear interpolation between listed pixels.
#pragma once

#include "cpu/simd/vector.h"

namespace mtlconv::cpu {
namespace {

// Each pixel takes the widest vectors that fit in it, of which the last reaches back.
template <int kSize = kLanes>
MTLCONV_INLINE void blend_in_parts(const BlendArguments a) {
  if constexpr (kSize > 1) {
    if (a.width < kSize) return blend_in_parts<kSize / 2>(a);
  }
  typedef float Part __attribute__((vector_size(4 * kSize), aligned(4), may_alias));
  const Index last = a.width - kSize;
  float* y = a.y;
  for (Index pixel = 0; pixel < a.pixels; ++pixel, y += a.width) {
    const float* const low = a.low + a.lows[pixel] * a.pitch;
    const float* const high = a.high + a.highs[pixel] * a.pitch;
    const float weight = a.weights[pixel], rest = 1 - weight;
    const auto put = [&](Index i) __attribute__((always_inline)) {
      if constexpr (kSize == 1) {
        y[i] = low[i] * rest + high[i] * weight;
      } else {
        *reinterpret_cast<Part*>(y + i) = *reinterpret_cast<const Part*>(low + i) * rest +
                                          *reinterpret_cast<const Part*>(high + i) * weight;
      }
    };
    if constexpr (kSize == kLanes) {
      for (Index i = 0; i < last; i += kSize) put(i);
    } else if constexpr (kSize > 1) {
      if (last > 0) put(0);
    }
    put(last);
  }
}

void blend(const BlendArguments& a) { blend_in_parts(a); }

}  // namespace
}  // namespace mtlconv::cpu
