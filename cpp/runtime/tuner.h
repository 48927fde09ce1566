// Finds the fastest kernel for an op by timing its choices on the device itself.
#pragma once

#include "runtime/backend.h"

namespace mtlconv::detail {

// The fastest of `choices` that passes its first-use check and agrees with `host` on a large part
// of the op, with its measured seconds; nothing if none does. They come ranked, and the least
// promising are left out when time is short. The constants are random too, since kernels need not
// agree on infinite or extreme ones.
std::optional<Choice> fastest_choice(Backend& backend, const Operation& op, const Choices& choices,
                                     Backend& host);

}  // namespace mtlconv::detail
