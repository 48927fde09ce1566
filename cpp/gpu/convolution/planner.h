// From a problem and a device's limits to ranked candidates, without touching the device.
#pragma once

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

std::vector<detail::Candidate> rank_candidates(const Convolution& conv, const Limits& limits);

// The images of `conv` that one job takes, so that 32-bit offsets and thread numbers suffice;
// 0 if they do not for a single image.
int64_t images_per_job(const Convolution& conv, const Kernel& kernel, int threads, int splits);

// Kernel::launch, with the fields that describe the packed weights filled in.
Launch launch_of(const Convolution& conv, const Kernel& kernel, int threads, int splits);

bool is_available(const Kernel& kernel, const Limits& limits);

}  // namespace mtlconv::gpu
