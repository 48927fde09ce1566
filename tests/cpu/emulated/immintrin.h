// The AVX-512 intrinsics that the kernels use, lane by lane. Neither qemu nor many build machines
// can run the real ones, and the 16-lane tiles differ from all others.
#pragma once

#include <cstdint>

#include "base/half.h"

using __m128 = float __attribute__((vector_size(16)));
using __m256i = std::uint16_t __attribute__((vector_size(32)));
using __m512 = float __attribute__((vector_size(64)));
using __m512i = std::int32_t __attribute__((vector_size(64)));
using __mmask16 = std::uint16_t;

constexpr int _CMP_UNORD_Q = 3, _MM_FROUND_TO_NEAREST_INT = 0;

#define FOR_LANES(mask)        \
  for (int i = 0; i < 16; ++i) \
    if ((mask) >> i & 1)

#define MASKED(Result, name, value, ...)                              \
  [[gnu::noinline]] static Result name(__mmask16 mask, __VA_ARGS__) { \
    Result result{};                                                  \
    FOR_LANES(mask) result[i] = value;                                \
    return result;                                                    \
  }

// Like the instructions, max and min give their second operand if either is NaN.
MASKED(__m512, _mm512_maskz_max_ps, a[i] > b[i] ? a[i] : b[i], __m512 a, __m512 b)
MASKED(__m512, _mm512_maskz_min_ps, a[i] < b[i] ? a[i] : b[i], __m512 a, __m512 b)
MASKED(__m512, _mm512_maskz_sqrt_ps, __builtin_sqrtf(a[i]), __m512 a)
MASKED(__m512, _mm512_maskz_permutexvar_ps, a[sources[i] & 15], __m512i sources, __m512 a)
MASKED(__m512, _mm512_maskz_broadcast_f32x4, a[i % 4], __m128 a)
MASKED(__m512, _mm512_maskz_cvtph_ps, mtlconv::detail::from_half(a[i]), __m256i a)
MASKED(__m256i, _mm512_maskz_cvtps_ph, mtlconv::detail::to_half(a[i]), __m512 a, int)
MASKED(__m512, _mm512_maskz_loadu_ps, from[i], const float* from)
MASKED(__m256i, _mm256_maskz_loadu_epi16, from[i], const std::uint16_t* from)

[[gnu::noinline]] static void _mm512_mask_storeu_ps(float* to, __mmask16 mask, __m512 a) {
  FOR_LANES(mask) to[i] = a[i];
}

[[gnu::noinline]] static void _mm256_mask_storeu_epi16(std::uint16_t* to, __mmask16 mask,
                                                       __m256i a) {
  FOR_LANES(mask) to[i] = a[i];
}

[[gnu::noinline]] static __mmask16 _mm512_cmp_ps_mask(__m512 a, __m512 b, int /* unordered */) {
  __mmask16 mask = 0;
  FOR_LANES(0xffff) mask |= __builtin_isunordered(a[i], b[i]) << i;
  return mask;
}

// The product is exact in float64.
[[gnu::noinline]] static __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) {
  using Wide = double __attribute__((vector_size(128)));
  const Wide product = __builtin_convertvector(a, Wide) * __builtin_convertvector(b, Wide);
  return __builtin_convertvector(product + __builtin_convertvector(c, Wide), __m512);
}

static __m128 _mm_loadu_ps(const float* from) { return __m128{from[0], from[1], from[2], from[3]}; }
