// The widest float vector of the instruction set being compiled for, and the few operations that
// the compiler's vector types lack. Nothing else in simd/ names an instruction set.
//
// All of simd/ has internal linkage and calls no inline function from elsewhere: the linker keeps
// one copy of such a function, and might pick one that this processor cannot run.
#pragma once

#include <utility>

#include "cpu/isa.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "The CPU back end needs x86-64 or AArch64"
#endif

#define MTLCONV_INLINE [[gnu::always_inline]] inline
#define MTLCONV_UNROLL _Pragma("GCC unroll 32")

namespace mtlconv::cpu {
namespace {

#if defined(__AVX512BW__) && defined(__AVX512VL__)
#define MTLCONV_AVX512
#define MTLCONV_ISA_NAME "avx512"
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define MTLCONV_AVX2
#define MTLCONV_ISA_NAME "avx2"
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__x86_64__)
#define MTLCONV_SSE2
#define MTLCONV_ISA_NAME "sse2"
constexpr int kLanes = 4, kRegisters = 16;
#else
#define MTLCONV_NEON
#define MTLCONV_ISA_NAME "neon"
constexpr int kLanes = 4, kRegisters = 32;
#endif

// Only old processors run SSE2, so it has few kernels and compiles quickly.
constexpr bool kLean = kLanes == 4 && kRegisters == 16;

using Half = std::uint16_t;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using Pairs = std::uint64_t __attribute__((vector_size(4 * kLanes)));
using Halves = Half __attribute__((vector_size(2 * kLanes)));
using Lanes = std::make_integer_sequence<int, kLanes>;

template <typename T>
MTLCONV_INLINE T read(const void* address) {
  T value;
  __builtin_memcpy(&value, address, sizeof(T));
  return value;
}

template <typename T>
MTLCONV_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

MTLCONV_INLINE Floats splat(float value) { return value - Floats{}; }

MTLCONV_INLINE Ints lane_numbers() {
  static constexpr std::int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return read<Ints>(kNumbers);
}

// Stops the compiler from working out many addresses in advance, and so running out of registers.
template <typename T>
MTLCONV_INLINE T opaque(T value) {
  __asm__("" : "+r"(value));
  return value;
}

// at_least() and at_most() keep a NaN in `x`. Lane i of permute() is x[sources[i]].
// repeat4() fills a vector with copies of four floats.
#if defined(MTLCONV_AVX512)

// The unmasked forms of these make gcc 12 warn about its own headers.
constexpr __mmask16 kAll = 0xffff;
MTLCONV_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm512_fmadd_ps(a, b, c);
}
MTLCONV_INLINE Floats at_least(Floats x, Floats low) { return _mm512_maskz_max_ps(kAll, low, x); }
MTLCONV_INLINE Floats at_most(Floats x, Floats high) { return _mm512_maskz_min_ps(kAll, high, x); }
MTLCONV_INLINE Floats permute(Floats x, Ints sources) {
  return _mm512_maskz_permutexvar_ps(kAll, __m512i(sources), x);
}
MTLCONV_INLINE Floats square_root(Floats x) { return _mm512_maskz_sqrt_ps(kAll, x); }
MTLCONV_INLINE bool has_nan(Floats x) { return _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q); }
MTLCONV_INLINE Floats repeat4(const float* x) {
  return _mm512_maskz_broadcast_f32x4(kAll, _mm_loadu_ps(x));
}
MTLCONV_INLINE Floats widen(Halves x) { return _mm512_maskz_cvtph_ps(kAll, __m256i(x)); }
MTLCONV_INLINE Halves narrow(Floats x) {
  return Halves(_mm512_maskz_cvtps_ph(kAll, x, _MM_FROUND_TO_NEAREST_INT));
}

#elif defined(MTLCONV_AVX2)

MTLCONV_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}
MTLCONV_INLINE Floats at_least(Floats x, Floats low) { return _mm256_max_ps(low, x); }
MTLCONV_INLINE Floats at_most(Floats x, Floats high) { return _mm256_min_ps(high, x); }
MTLCONV_INLINE Floats permute(Floats x, Ints sources) {
  return _mm256_permutevar8x32_ps(x, __m256i(sources));
}
MTLCONV_INLINE Floats square_root(Floats x) { return _mm256_sqrt_ps(x); }
MTLCONV_INLINE bool has_nan(Floats x) { return _mm256_movemask_ps(Floats(x != x)); }
MTLCONV_INLINE Floats repeat4(const float* x) {
  return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(x));  // It needs no alignment.
}
MTLCONV_INLINE Floats widen(Halves x) { return _mm256_cvtph_ps(__m128i(x)); }
MTLCONV_INLINE Halves narrow(Floats x) {
  return Halves(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

#elif defined(MTLCONV_NEON)

MTLCONV_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
MTLCONV_INLINE Floats at_least(Floats x, Floats low) { return vmaxq_f32(x, low); }
MTLCONV_INLINE Floats at_most(Floats x, Floats high) { return vminq_f32(x, high); }
MTLCONV_INLINE Floats permute(Floats x, Ints sources) {
  return Floats(vqtbl1q_u8(uint8x16_t(x), uint8x16_t(sources * 0x04040404 + 0x03020100)));
}
MTLCONV_INLINE Floats square_root(Floats x) { return vsqrtq_f32(x); }
MTLCONV_INLINE bool has_nan(Floats x) { return __builtin_isnan(vmaxvq_f32(x)); }
MTLCONV_INLINE Floats repeat4(const float* x) { return read<Floats>(x); }
MTLCONV_INLINE Floats widen(Halves x) { return vcvt_f32_f16(float16x4_t(x)); }
MTLCONV_INLINE Halves narrow(Floats x) { return Halves(vcvt_f16_f32(x)); }

#else

MTLCONV_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
MTLCONV_INLINE Floats at_least(Floats x, Floats low) { return _mm_max_ps(low, x); }
MTLCONV_INLINE Floats at_most(Floats x, Floats high) { return _mm_min_ps(high, x); }
[[gnu::noinline]] Floats permute(Floats x, Ints sources) {
  return Floats{x[sources[0]], x[sources[1]], x[sources[2]], x[sources[3]]};
}
MTLCONV_INLINE Floats square_root(Floats x) { return _mm_sqrt_ps(x); }
MTLCONV_INLINE bool has_nan(Floats x) { return _mm_movemask_ps(Floats(x != x)); }
MTLCONV_INLINE Floats repeat4(const float* x) { return read<Floats>(x); }
[[gnu::noinline]] Floats widen(Halves x) {
  const Ints bits = __builtin_convertvector(x, Ints), magnitude = bits & 0x7fff;
  const Ints normal = ((magnitude << 13) + (112 << 23)) | ((magnitude >= 0x7c00) & 0x7f800000);
  const Floats subnormal = __builtin_convertvector(magnitude, Floats) * 0x1p-24f;
  const Floats value = magnitude < 0x400 ? subnormal : Floats(normal);
  return bits > 0x7fff ? -value : value;
}
[[gnu::noinline]] Halves narrow(Floats x) {
  const Ints magnitude = Ints(x) & 0x7fffffff;
  const Ints normal = (magnitude - (112 << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  const Ints subnormal = Ints(Floats(magnitude) + 0.5f) - 0x3f000000;
  const Ints beyond = ((magnitude > 0x7f800000) & 0x200) | 0x7c00;
  const Ints half = magnitude < (113 << 23) ? subnormal : magnitude < (143 << 23) ? normal : beyond;
  return __builtin_convertvector(half | ((Ints(x) >> 16) & 0x8000), Halves);
}

#endif

// These give NaN if either is.
#if defined(MTLCONV_NEON)
MTLCONV_INLINE Floats maximum(Floats a, Floats b) { return at_least(a, b); }
MTLCONV_INLINE Floats minimum(Floats a, Floats b) { return at_most(a, b); }
#else
MTLCONV_INLINE Floats maximum(Floats a, Floats b) {
  return Floats(Ints(at_least(a, b)) | (b != b));
}
MTLCONV_INLINE Floats minimum(Floats a, Floats b) { return Floats(Ints(at_most(a, b)) | (b != b)); }
#endif

// What rounding took from `square`, which is x * x.
MTLCONV_INLINE Floats square_error(Floats x, Floats square) {
#if defined(MTLCONV_SSE2)
  const Floats high = Floats(Ints(x) & ~0xfff);  // Its square is exact.
  return (high * high - square) + (x - high) * (x + high);
#else
  return multiply_add(x, x, -square);
#endif
}

// sum += a * b. Left to itself, gcc moves a tile's sums from register to register as it goes.
MTLCONV_INLINE void add_product(Floats& sum, Floats a, Floats b) {
#if defined(__FMA__) && !defined(MTLCONV_SSE2)
  __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum = multiply_add(a, b, sum);
#endif
}

MTLCONV_INLINE Floats load(const float* x) { return read<Floats>(x); }
MTLCONV_INLINE Floats load(const Half* x) { return widen(read<Halves>(x)); }
MTLCONV_INLINE void store(float* y, Floats value) { __builtin_memcpy(y, &value, sizeof(value)); }
MTLCONV_INLINE void store(Half* y, Floats value) {
  const Halves halves = narrow(value);
  __builtin_memcpy(y, &halves, sizeof(halves));
}

// The same for the first `count` lanes, from 1 to kLanes. No other memory is touched.
#if defined(MTLCONV_AVX512)

MTLCONV_INLINE __mmask16 first_lanes(int count) { return __mmask16((1u << count) - 1); }
MTLCONV_INLINE Floats load(const float* x, int count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), x);
}
MTLCONV_INLINE Floats load(const Half* x, int count) {
  return widen(Halves(_mm256_maskz_loadu_epi16(first_lanes(count), x)));
}
MTLCONV_INLINE void store(float* y, Floats value, int count) {
  _mm512_mask_storeu_ps(y, first_lanes(count), value);
}
MTLCONV_INLINE void store(Half* y, Floats value, int count) {
  _mm256_mask_storeu_epi16(y, first_lanes(count), __m256i(narrow(value)));
}

#else

// Copies fewer than kLanes elements, in moves of fixed sizes.
template <typename T>
MTLCONV_INLINE void copy_few(T* to, const T* from, int count) {
  MTLCONV_UNROLL
  for (int size = kLanes / 2; size > 0; size /= 2) {
    if (!(count & size)) continue;
    __builtin_memcpy(to, from, size * sizeof(T));
    to += size;
    from += size;
  }
}

[[gnu::noinline]] Floats load_few(const Half* x, int count) {
  Half elements[kLanes] = {};
  copy_few(elements, x, count);
  return load(elements);
}

// In registers, since a load of what several stores wrote has to wait for them.
[[gnu::noinline]] Floats load_few(const float* x, int count) {
  using Four = float __attribute__((vector_size(16)));
  const float* const rest = x + (count & 4);
  const int few = count & 3;
  const Four last = few == 0   ? Four{}
                    : few == 1 ? Four{rest[0]}
                    : few == 2 ? Four{rest[0], rest[1]}
                               : Four{rest[0], rest[1], rest[2]};
#if defined(MTLCONV_AVX2)
  if (count < 4) return __builtin_shufflevector(last, Four{}, 0, 1, 2, 3, 4, 5, 6, 7);
  return __builtin_shufflevector(read<Four>(x), last, 0, 1, 2, 3, 4, 5, 6, 7);
#else
  return last;
#endif
}

template <typename T>
MTLCONV_INLINE Floats load(const T* x, int count) {
  return count == kLanes ? load(x) : load_few(x, count);
}

template <typename T>
MTLCONV_INLINE void store(T* y, Floats value, int count) {
  if (count == kLanes) return store(y, value);
  T elements[kLanes];
  store(elements, value);
  copy_few(y, elements, count);
}

#endif

// Fills a vector with copies of kCount consecutive floats.
template <int kCount>
MTLCONV_INLINE Floats repeat(const float* x) {
  if constexpr (kCount == 1) return splat(*x);
  if constexpr (kCount == 2) return Floats(Pairs{} | read<std::uint64_t>(x));
  if constexpr (kCount == 4) return repeat4(x);
  return load(x);
}

// join() of neighbouring lanes: those of `a`, then those of `b`.
#if defined(MTLCONV_AVX2)
template <Floats (*join)(Floats, Floats)>
MTLCONV_INLINE Floats join_pairs(Floats a, Floats b, Lanes) {
  // Shuffles are cheap within each half of a vector, so the halves are crossed only once.
  const Pairs joined = Pairs(join(__builtin_shufflevector(a, b, 0, 2, 8, 10, 4, 6, 12, 14),
                                  __builtin_shufflevector(a, b, 1, 3, 9, 11, 5, 7, 13, 15)));
  return Floats(__builtin_shufflevector(joined, joined, 0, 2, 1, 3));
}
#else
template <Floats (*join)(Floats, Floats), int... kLane>
MTLCONV_INLINE Floats join_pairs(Floats a, Floats b, std::integer_sequence<int, kLane...>) {
  return join(__builtin_shufflevector(a, b, (2 * kLane)...),
              __builtin_shufflevector(a, b, (2 * kLane + 1)...));
}
#endif

MTLCONV_INLINE Floats plus(Floats a, Floats b) { return a + b; }

MTLCONV_INLINE Floats add_pairs(Floats a, Floats b) {
#if defined(MTLCONV_NEON)
  return vpaddq_f32(a, b);
#else
  return join_pairs<plus>(a, b, Lanes{});
#endif
}

}  // namespace
}  // namespace mtlconv::cpu
