// Arrays of any element type on the host: for weights and checks, not for hot loops.
#pragma once

#include <mtlconv/types.h>

#include <random>

#include "base/half.h"

namespace mtlconv::detail {

inline float element(const void* data, DType dtype, std::int64_t index) {
  return dtype == DType::float32 ? static_cast<const float*>(data)[index]
                                 : from_half(static_cast<const std::uint16_t*>(data)[index]);
}

inline void set_element(void* data, DType dtype, std::int64_t index, float value) {
  if (dtype == DType::float32) {
    static_cast<float*>(data)[index] = value;
  } else if (dtype == DType::uint8) {
    static_cast<std::uint8_t*>(data)[index] = std::uint8_t(value);
  } else {
    static_cast<std::uint16_t*>(data)[index] = to_half(value);
  }
}

inline float rounded(float value, DType dtype) {
  return dtype == DType::float32 ? value : from_half(to_half(value));
}

inline std::vector<std::byte> stored_as(const std::vector<float>& values, DType dtype) {
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  for (std::size_t i = 0; i < values.size(); ++i) set_element(bytes.data(), dtype, i, values[i]);
  return bytes;
}

// A prime, which no row or image is likely to share.
constexpr std::size_t kRandomPeriod = 65521;

// Seeded values within `scale` of 0 that `dtype` holds exactly, or any bytes. They repeat with
// kRandomPeriod.
inline std::vector<float> random_values(std::size_t count, DType dtype, int seed, float scale = 1) {
  std::minstd_rand engine(1'000'003 * seed + 1);
  std::uniform_real_distribution<float> uniform(-scale, scale);
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    values[i] = i >= kRandomPeriod      ? values[i - kRandomPeriod]
                : dtype == DType::uint8 ? float(engine() % 256)
                                        : rounded(uniform(engine), dtype);
  }
  return values;
}

}  // namespace mtlconv::detail
