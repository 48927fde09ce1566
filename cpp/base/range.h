// Whether weights fit the type that is to store them.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace mtlconv::detail {

constexpr float kHalfOverflow = 65520;  // The least that rounds to infinity.

struct Magnitudes {
  float largest_finite;
  bool all_finite;
};
Magnitudes magnitudes_of(const std::vector<float>& values);

// Refuses finite values that overflow float16, and returns a warning if they all but vanish in it.
// `largest` is their largest finite magnitude.
std::optional<std::string> check_half_range(const char* op, const char* what,
                                            const std::vector<float>& values, float largest);

}  // namespace mtlconv::detail
