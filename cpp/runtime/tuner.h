// Finds the fastest kernel for a problem by timing candidates on the device itself.
#pragma once

#include "runtime/backend.h"

namespace mtlconv::detail {

// The fastest of `candidates` that agrees with the CPU, with its measured seconds; nothing if
// none does. They come ranked, and the least promising are left out when time is short.
// The weights are random too, since kernels need not agree on infinite or extreme ones.
std::optional<Candidate> fastest_candidate(Backend& backend, const Convolution& conv,
                                           const std::vector<Candidate>& candidates);

}  // namespace mtlconv::detail
