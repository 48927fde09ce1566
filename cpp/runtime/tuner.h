// Times an op's choices on the device itself, to find the fastest or to fit the planner's table.
#pragma once

#include "runtime/backend.h"

namespace mtlconv::detail {

// For both, `choices` come ranked, and the least promising are left out when time is short. The
// constants are random too, since kernels need not agree on infinite or extreme ones.

// The fastest of `choices` that passes its first-use check and agrees with `host` on a large part
// of the op, with its measured seconds; nothing if none does. The first stays unless another is
// measurably faster. If the op `is_warm`, its operands stay in the caches.
std::optional<Choice> fastest_choice(Backend& backend, const Operation& op, const Choices& choices,
                                     Backend& host, bool is_warm = false);

// Those that could be timed in about `seconds`, in their order, with their measured seconds. Their
// results are not checked.
Choices timed_choices(Backend& backend, const Operation& op, const Choices& choices,
                      double seconds);

}  // namespace mtlconv::detail
