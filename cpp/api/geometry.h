// A layer's options for each axis, whatever its rank, as those of a volume.
#pragma once

#include <mtlconv/options.h>

namespace mtlconv::detail {

// The axes that a layer lacks have a stride of 1 and no padding.
struct Geometry {
  // Refuses options for another rank, or out of range. `taps` is the kernel's width.
  Geometry(Op op, const Options& options, std::int64_t taps);

  Sizes stride, dilation, output_padding;
  Padding padding;  // Never causal.
};

}  // namespace mtlconv::detail
