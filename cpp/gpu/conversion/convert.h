// The host's half of shaders/conversion/convert.metal.
#pragma once

#include "gpu/queue.h"

namespace mtlconv::gpu {

// The kernel that `conversion` runs on.
std::string conversion_kernel(const detail::Conversion& conversion);

void enqueue_conversion(Queue& queue, const detail::Conversion& conversion,
                        const detail::Buffer& from, detail::Buffer& to);

}  // namespace mtlconv::gpu
