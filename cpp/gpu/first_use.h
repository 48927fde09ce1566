// Runs a kernel on a small input and compares it with the CPU, before it is trusted with a user's
// data: the shader compiler on this machine may be one that the library has never met.
#pragma once

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

// Both throw DeviceError if the kernel does not build or run, or if it disagrees. The first also
// checks the passes that `conv` and `candidate` need after the kernel.
void check_convolution(detail::Backend& backend, const Convolution& conv,
                       detail::Candidate candidate);
void check_conversion(detail::Backend& backend, detail::Conversion conversion,
                      const std::function<void(const detail::Conversion&, const detail::Buffer&,
                                               detail::Buffer&)>& run);

}  // namespace mtlconv::gpu
