// The passes of a norm or a softmax that set each element against its group's statistics.
#pragma once

#include "cpu/simd/functions.h"

namespace mtlconv::cpu {
namespace {

enum class Rescaling { linear, scaled, exponential };

template <bool kByRow, Rescaling kRescaling>
MTLCONV_INLINE void rescale_rows(const RescaleArguments a) {
  const int lanes = int(lesser<Index>(a.width, kLanes));
  const Index last = a.width - lanes;
  constexpr bool kLinear = kRescaling != Rescaling::exponential;
  for (Index row = 0; row < a.rows; ++row) {
    const float* const x = a.x + row * a.pitch;
    float* const y = a.y + row * a.pitch;
    Floats center = {}, gain = {}, offset = {};
    if constexpr (kByRow) center = splat(a.centers[row]);
    if constexpr (kByRow && kLinear) gain = splat(a.gains[row]), offset = splat(a.offsets[row]);
    const auto result = [&](Index i, int count) __attribute__((always_inline)) {
      const auto at = [&](const float* from) { return load(from + i, count); };
      const Floats distance = at(x) - (kByRow ? center : at(a.centers));
      if constexpr (!kLinear) return decay(distance);
      if constexpr (!kByRow) return multiply_add(distance, at(a.gains), at(a.offsets));
      const Floats value = multiply_add(distance, gain, offset);
      if constexpr (kRescaling == Rescaling::linear) return value;
      return multiply_add(value, at(a.scale), at(a.shift));
    };
    const Floats tail = result(last, lanes);  // Before its neighbour is stored, as y may be x.
    Index i = 0;
    for (; i + kLanes < last; i += 2 * kLanes) {
      const Floats first = result(i, kLanes), second = result(i + kLanes, kLanes);
      store(y + i, first);
      store(y + i + kLanes, second);
    }
    if (i < last) store(y + i, result(i, kLanes));
    store(y + last, tail, lanes);
  }
}

template <bool kByRow>
void rescale(const RescaleArguments& a) {
  if (!a.gains) return rescale_rows<kByRow, Rescaling::exponential>(a);
  if constexpr (kByRow) {
    if (a.scale) return rescale_rows<kByRow, Rescaling::scaled>(a);
  }
  rescale_rows<kByRow, Rescaling::linear>(a);
}

}  // namespace
}  // namespace mtlconv::cpu
