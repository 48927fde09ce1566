// Checks a kernel before it is trusted with a user's data, since the shader compiler on this
// machine may be one that the library has never met. The real op is shrunk for as long as the
// kernel takes the same paths through its code, and that sample is compared with the op's
// reference.
#pragma once

#include "runtime/backend.h"

namespace mtlconv::detail {

// Equal for the runs that one check stands for; nothing if `choice` cannot run `op`.
std::optional<Paths> paths_of(const Operation& op, const Choice& choice);

// A small op with the same paths, or failing that one that the kernel can run. It may also reduce
// the splits of `choice`.
std::unique_ptr<Operation> sample_of(const Operation& op, Choice& choice);

// Builds the chosen kernel and, if it `may_check` and has no verdict on these paths yet, checks it.
// Returns why it cannot be used, or nothing. With `warn`, a faulty kernel is reported, once.
std::optional<std::string> obstacle(Backend& backend, const Operation& op, const Choice& choice,
                                    bool may_check, bool warn);

}  // namespace mtlconv::detail
