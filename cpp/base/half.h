// IEEE binary16 on the host, one value at a time: for weights and checks, not for hot loops.
#pragma once

#include <cstdint>
#include <cstring>

namespace mtlconv::detail {

constexpr float kSmallestHalf = 0x1p-24f;

template <typename To, typename From>
To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

inline float from_half(std::uint16_t half) {
  const std::uint32_t sign = std::uint32_t{half & 0x8000u} << 16;
  const std::uint32_t magnitude = half & 0x7fffu;
  std::uint32_t bits = (magnitude << 13) + (112u << 23);
  if (magnitude >= 0x7c00u) bits |= 0x7f800000u;
  if (magnitude < 0x400u) bits = bit_cast<std::uint32_t>(float(magnitude) * kSmallestHalf);
  return bit_cast<float>(sign | bits);
}

// Rounds to nearest, ties to even.
inline std::uint16_t to_half(float value) {
  const auto bits = bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7fffffffu;
  std::uint32_t half = (magnitude - (112u << 23) + 0xfffu + ((magnitude >> 13) & 1u)) >> 13;
  // Adding 0.5 leaves a subnormal's rounded bits at the bottom of the sum.
  if (magnitude < (113u << 23)) {
    half = bit_cast<std::uint32_t>(bit_cast<float>(magnitude) + 0.5f) - 0x3f000000u;
  }
  if (magnitude >= (143u << 23)) half = magnitude > 0x7f800000u ? 0x7e00u : 0x7c00u;
  return std::uint16_t(half | ((bits >> 16) & 0x8000u));
}

}  // namespace mtlconv::detail
