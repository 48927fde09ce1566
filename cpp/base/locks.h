// Locks for objects that a forked child may go on using.
#pragma once

#include <mutex>

namespace mtlconv::detail {

// One of a few that objects share, so that fork can take them all: a child must not inherit one
// that is held. Nothing that takes another lock, such as freeing a program, may happen under it.
std::mutex& fork_safe_mutex();

}  // namespace mtlconv::detail
