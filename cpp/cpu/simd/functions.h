// Elementary functions and activations of a vector, each within a few float32 ulps of its result.
// The coefficients that are not fractions are minimax fits of the relative error.
#pragma once

#include "cpu/simd/vector.h"

namespace mtlconv::cpu {
namespace {

constexpr float kInfinity = __builtin_inff(), kNan = __builtin_nanf("");
constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;  // The first has few bits.

MTLCONV_INLINE Floats clamp(Floats x, float low, float high) {
  return at_most(at_least(x, splat(low)), splat(high));
}

MTLCONV_INLINE Floats magnitude(Floats x) { return Floats(Ints(x) & 0x7fffffff); }

// `size` has no sign of its own.
MTLCONV_INLINE Floats with_sign(Floats size, Floats sign) {
  return Floats(Bits(size) | (Bits(sign) & 0x80000000));
}

MTLCONV_INLINE Floats truncated(Floats x) {
  const Floats size = magnitude(x);
  const Ints whole = __builtin_convertvector(size < 0x1p23f ? size : Floats{}, Ints);
  return size < 0x1p23f ? with_sign(__builtin_convertvector(whole, Floats), x) : x;
}

// Coefficients go from the constant term up.
template <typename... Rest>
MTLCONV_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return multiply_add(polynomial(x, rest...), x, splat(first));
  }
}

// exp(x) is 2^n (1 + r * slope()), where r is small. x is within a few hundred of 0.
struct Exponential {
  static constexpr float kRounder = 0x1.8p23f + 127;  // Adding it leaves n + 127 in the low bits.

  MTLCONV_INLINE explicit Exponential(Floats x)
      : shifted(multiply_add(x, splat(1.44269504f), splat(kRounder))) {
    const Floats n = shifted - kRounder;
    r = multiply_add(n, splat(-kLn2Low), multiply_add(n, splat(-kLn2High), x));
  }
  MTLCONV_INLINE Floats slope() const {
    return polynomial(r, 1.f, 0.49999994f, 0.166665211f, 0.041668389f, 0.008368738f,
                      0.00138145697f);
  }
  MTLCONV_INLINE Floats mantissa() const { return multiply_add(r, slope(), splat(1)); }
  MTLCONV_INLINE Floats power() const { return Floats(Bits(shifted) << 23); }  // If it is normal.
  // In two factors, so that it can overflow or be subnormal.
  MTLCONV_INLINE Floats value() const {
    const Bits both = Bits(shifted) - Bits(splat(kRounder - 254)), first = both >> 1;
    return mantissa() * Floats(first << 23) * Floats((both - first) << 23);
  }

  Floats shifted, r;
};

// A term of -0 costs nothing to add.
constexpr Floats kNoTerm = -Floats{};

// exp(x + tiny).
MTLCONV_INLINE Floats exponential(Floats x, Floats tiny = kNoTerm) {
  Exponential e(clamp(x, -110, 90));
  e.r += tiny;
  return e.value();
}

// The same for x <= 0, and quicker. What would be subnormal is 0.
constexpr float kLeastExponent = -87;
MTLCONV_INLINE Floats decay(Floats x, Floats tiny = kNoTerm) {
  Exponential e(at_least(x, splat(kLeastExponent)));
  e.r += tiny;
  return x < kLeastExponent ? Floats{} : e.mantissa() * e.power();
}

// exp(x) - 1 for x <= 0.
MTLCONV_INLINE Floats decay_minus_one(Floats x) {
  const Exponential e(at_least(x, splat(kLeastExponent)));
  return multiply_add(e.r * e.slope(), e.power(), e.power() - 1);
}

// log(1 + x) for x from -1/2 to 1, by the series of atanh.
MTLCONV_INLINE Floats log_one_plus(Floats x) {
  const Floats s = x / (2 + x), square = s * s;
  const Floats rest =
      square * polynomial(square, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9, 2.f / 11, 2.f / 13);
  return multiply_add(s, rest - x, x);
}

// A positive x is 2^exponent (1 + fraction), with the last factor from sqrt(1/2) to sqrt(2).
struct Binade {
  MTLCONV_INLINE explicit Binade(Floats x) {
    constexpr std::uint32_t kRootHalf = 0x3f3504f3;
    const Ints is_subnormal = x < __FLT_MIN__;
    const Bits bits = Bits(is_subnormal ? x * 0x1p23f : x) - kRootHalf;
    exponent = __builtin_convertvector((Ints(bits) >> 23) - (is_subnormal & 23), Floats);
    fraction = Floats((bits & 0x7fffff) + kRootHalf) - 1;
  }
  Floats exponent, fraction;
};

// The logarithm of x, given the one that holds if x is positive and finite.
MTLCONV_INLINE Floats with_log_limits(Floats x, Floats usual) {
  const Floats limit = x == 0 ? splat(-kInfinity) : x < 0 ? splat(kNan) : x;
  return (x > 0) & (x < kInfinity) ? usual : limit;
}

MTLCONV_INLINE Floats logarithm(Floats x) {
  const Binade b(x);
  const Floats low = multiply_add(b.exponent, splat(kLn2Low), log_one_plus(b.fraction));
  return with_log_limits(x, multiply_add(b.exponent, splat(kLn2High), low));
}

// As C's pow. The logarithm is in float64, since the exponent multiplies its error.
[[gnu::noinline]] Floats power(Floats x, Floats y) {
  using Wide = double __attribute__((vector_size(8 * kLanes)));
  const Floats size = magnitude(x);
  const Binade b(size);
  const Wide fraction = __builtin_convertvector(b.fraction, Wide), s = fraction / (2 + fraction);
  const Wide square = s * s;
  const Floats q = __builtin_convertvector(square, Floats);
  const Wide rest =
      __builtin_convertvector(q * polynomial(q, 2.f / 5, 2.f / 7, 2.f / 9, 2.f / 11), Wide);
  const Wide log = __builtin_convertvector(b.exponent, Wide) * 0.6931471805599453 +
                   s * (2 + square * (2. / 3 + rest));
  const Floats high = y * with_log_limits(size, __builtin_convertvector(log, Floats));
  const Floats low = __builtin_convertvector(
      __builtin_convertvector(y, Wide) * log - __builtin_convertvector(high, Wide), Floats);
  const Floats result = exponential(high, magnitude(high) < 110 ? low : Floats{});

  const Ints is_whole = truncated(y) == y, is_odd = is_whole & (truncated(y / 2) != y / 2);
  const Ints is_one = (y == 0) | (x == 1) | ((size == 1) & is_whole);
  const Floats real = with_sign(is_one ? splat(1) : result, Floats(Ints(x) & is_odd));
  return (x < 0) & (x > -kInfinity) & ~is_whole ? splat(kNan) : real;
}

// The standard normal distribution's mass beyond k * x, for x >= 0 and a k whose square is 1 or 2.
template <int kSquare>
MTLCONV_INLINE Floats normal_tail(Floats x) {
  const Floats t = 1 / multiply_add(x, splat(kSquare == 1 ? 0.3125f : 0.441941738f), splat(1));
  const Floats square = x * x;
  return decay(square * (kSquare / -2.f), square_error(x, square) * (kSquare / -2.f)) *
         (t * polynomial(t, 0.124665216f, 0.12486174f, 0.109917566f, 0.104637526f, -0.0031544955f,
                         0.138944998f, -0.135021135f, 0.0351486877f));
}

MTLCONV_INLINE Floats error_function(Floats x) {
  const Floats near = x * polynomial(x * x, 1.12837911f, -0.376119286f, 0.112737343f,
                                     -0.0263602063f, 0.00415878417f);
  return magnitude(x) < 0.75f ? near : with_sign(1 - 2 * normal_tail<2>(magnitude(x)), x);
}

MTLCONV_INLINE Floats normal_distribution(Floats x) {
  const Floats tail = normal_tail<1>(magnitude(x));
  return x < 0 ? tail : 1 - tail;
}

MTLCONV_INLINE Floats softplus(Floats x) {
  return at_least(x, Floats{}) + log_one_plus(decay(-magnitude(x)));
}

MTLCONV_INLINE Floats sigmoid(Floats x) {
  const Floats e = decay(-magnitude(x));
  return (x < 0 ? e : splat(1)) / (1 + e);
}

MTLCONV_INLINE Floats hyperbolic_tangent(Floats x) {
  const Floats e = decay_minus_one(-2 * magnitude(x));
  return with_sign(magnitude(e / (2 + e)), x);
}

MTLCONV_INLINE Floats hard_sigmoid(Floats x) { return clamp(x + 3, 0, 6) * (1.f / 6); }

// At minus infinity the gate is 0, and the product's limit is 0 too.
MTLCONV_INLINE Floats gated(Floats x, Floats gate) {
  return at_least(x, splat(-__FLT_MAX__)) * gate;
}

template <Smooth kSmooth>
MTLCONV_INLINE Floats apply(Floats x) {
  if constexpr (kSmooth == Smooth::sigmoid) return sigmoid(x);
  if constexpr (kSmooth == Smooth::tanh) return hyperbolic_tangent(x);
  if constexpr (kSmooth == Smooth::silu) return gated(x, sigmoid(x));
  if constexpr (kSmooth == Smooth::hardswish) return gated(x, hard_sigmoid(x));
  if constexpr (kSmooth == Smooth::gelu) return gated(x, normal_distribution(x));
  return x;
}

}  // namespace
}  // namespace mtlconv::cpu
