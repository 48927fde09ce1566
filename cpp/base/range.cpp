#include "base/range.h"

#include <cmath>

#include "base/half.h"
#include "base/report.h"

namespace mtlconv::detail {

// Magnitudes are ordered as their bits are, and compilers vectorize a maximum of integers.
Magnitudes magnitudes_of(const std::vector<float>& values) {
  constexpr std::int32_t kInfinity = 0x7f800000;
  std::int32_t largest = 0, largest_finite = 0;
  for (const float value : values) {
    const std::int32_t bits = bit_cast<std::int32_t>(value) & 0x7fffffff;
    largest = std::max(largest, bits);
    largest_finite = std::max(largest_finite, bits & -(bits < kInfinity));
  }
  return {bit_cast<float>(largest_finite), largest < kInfinity};
}

std::optional<std::string> check_half_range(const char* op, const char* what,
                                            const std::vector<float>& values, float largest) {
  if (largest >= kHalfOverflow) {
    refuse(op, what, " holds a magnitude of ", largest,
           ", which overflows float16 (at most 65504)");
  }
  // They are judged whole, since trained networks often have a few dead channels.
  const float noticeable = largest / 100;
  const auto spoiled = [&](float value) {
    return std::abs(from_half(to_half(value)) - value) > noticeable;
  };
  if (noticeable >= kSmallestHalf / 2 || std::none_of(values.begin(), values.end(), spoiled))
    return {};
  return join(op, ": ", what, " underflows float16: its largest magnitude, ", largest, ", becomes ",
              from_half(to_half(largest)), ". Scale it up, or use float32");
}

}  // namespace mtlconv::detail
