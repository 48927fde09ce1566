// The host's half of shaders/dense/lowered.h: a dense or transposed problem as matrix products.
#pragma once

#include "gpu/convolution/packing.h"

namespace mtlconv::gpu {

// How the problem's weights become matrices; nothing if it belongs to the depthwise kernels, or
// has more phases than the parameters hold and they cannot be merged.
std::optional<Packing> lowering_of(const Convolution& conv);

struct Lowered {
  ConvParams params;
  int64_t parts;
  // Rows of weights in a part.
  double mean_depth;
  int64_t most_depth;
  // Each position reads its own input pixel, and no other.
  bool pointwise;
};

Lowered lower(const Convolution& conv);

// Of any phase of a lowered axis.
int most_taps(const Axis& axis);
// From the first of those taps' inputs to the last.
int64_t reach_of(const Axis& axis);

}  // namespace mtlconv::gpu
