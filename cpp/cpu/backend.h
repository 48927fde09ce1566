// The CPU as a device, and what its kernels share.
#pragma once

#include "cpu/isa.h"
#include "runtime/backend.h"

namespace mtlconv::cpu {

// The one CPU back end, named "cpu".
const std::shared_ptr<Backend>& backend();

// Estimates count cycles of a core that does two vector multiply-adds in each.
constexpr double kSecondsPerCycle = 1 / 3.5e9;

// Those of a step's bindings, in their order.
using Addresses = std::array<void*, kMostBindings>;

// A program of one step, which calls `routine`. Any scratch is its threads' own, within the cache.
Program program_of(const Choice& choice, std::vector<Binding> bindings,
                   std::function<void(const Addresses&)> routine);

// Each adds an op's kernels. The instruction sets are those of this processor, widest first.
using Kernels = decltype(Backend::kernels);
void add_convolution(Kernels& kernels, const std::vector<const Isa*>& isas);
void add_block(Kernels& kernels, const std::vector<const Isa*>& isas);  // After add_convolution.
void add_elementwise(Kernels& kernels, const std::vector<const Isa*>& isas);
void add_reduce(Kernels& kernels, const std::vector<const Isa*>& isas);
void add_normalize(Kernels& kernels, const std::vector<const Isa*>& isas);
void add_pooling(Kernels& kernels, const std::vector<const Isa*>& isas);
void add_resize(Kernels& kernels, const std::vector<const Isa*>& isas);
void add_matmul(Kernels& kernels, const std::vector<const Isa*>& isas);
void add_conversion(Kernels& kernels, const std::vector<const Isa*>& isas);
void add_stream(Kernels& kernels);
void add_frame(Kernels& kernels);
void add_copy(Kernels& kernels, const std::vector<const Isa*>& isas);

}  // namespace mtlconv::cpu
