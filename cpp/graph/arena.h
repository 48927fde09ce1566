// Places blocks in one buffer, so that those which are alive together do not overlap.
#pragma once

#include <cstddef>
#include <vector>

namespace mtlconv::detail {

// A cache line, which also suits every vector.
constexpr std::size_t kArenaAlignment = 128;

struct Lifetime {
  std::size_t bytes;
  int first, last;  // The steps that use it.
};

struct Arena {
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
  std::size_t live_bytes =
      0;  // The most that is alive at one step, which no arena is smaller than.
};

// Throws OutOfMemory if the sizes could not be counted.
Arena place(std::vector<Lifetime> blocks);

}  // namespace mtlconv::detail
