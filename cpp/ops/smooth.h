// The smooth activations by their definitions.
#pragma once

#include <algorithm>
#include <cmath>

namespace mtlconv::detail {

#include "../../shaders/convolution/smooth.h"

inline double smoothed(Smooth smooth, double x) {
  if (smooth == Smooth::none) return x;
  if (smooth == Smooth::sigmoid) return 1 / (1 + std::exp(-x));
  if (smooth == Smooth::tanh) return std::tanh(x);
  if (x == -INFINITY) return 0;
  if (smooth == Smooth::silu) return x / (1 + std::exp(-x));
  if (smooth == Smooth::hardswish) return x * std::clamp(x + 3, 0.0, 6.0) / 6;
  return x * std::erfc(-x / std::sqrt(2.0)) / 2;
}

}  // namespace mtlconv::detail
