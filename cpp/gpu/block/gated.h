// A block of one pointwise layer with gates, run by a matrix kernel whose loader applies them.
#pragma once

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

// `layer` plans it as if it had no gates, but its code has MATRIX_GATED_BUFFERS.
void add_gated(GpuBackend& backend, std::shared_ptr<ConvolutionShader> layer);

}  // namespace mtlconv::gpu
