// A block of one pointwise layer with gates, run by a kernel that applies them as it loads.
#pragma once

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

// `layer` plans it as if it had no gates, but its code has GATED_BUFFERS.
void add_gated(GpuBackend& backend, std::shared_ptr<ConvolutionShader> layer);

template <typename Family>
void add_gated_family(GpuBackend& backend, const char* stem,
                      std::initializer_list<Family> variants) {
  for (const Family& variant : variants) {
    add_gated(backend, std::make_shared<VariantShader<Family>>(stem, suited(variant, backend),
                                                               backend.limits().architecture));
  }
}

}  // namespace mtlconv::gpu
