// Which kernel runs each of a model's ops, and what a rewrite would gain: by the tuner's times
// where it has them, and otherwise by the estimates.
#pragma once

#include <typeindex>

#include "graph/passes/passes.h"
#include "runtime/backend.h"

namespace mtlconv::detail {

// What the tuner chose for a model's ops on one device, whether or not its cache could keep that.
using Tunings = std::map<std::pair<std::type_index, std::vector<std::int64_t>>, Choice>;

Choice choose(Backend& backend, const Encoder& encoder, const Operation& op,
              const Tunings& tunings);

// Both arguments must outlive it.
Gain gain_on(Backend& backend, const Tunings& tunings);

// Times each op's kernels, and those of each rewrite that is considered. Keeps the fastest that
// agrees with `host`, here and in the cache.
Tunings tune(Backend& backend, const Graph& graph, Backend& host);

}  // namespace mtlconv::detail
