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
  // It is 0 for an n of -127, and infinite for 128. No n beyond those is allowed.
  MTLCONV_INLINE Floats power() const { return Floats(Bits(shifted) << 23); }
  // In two factors, so that it can overflow or be subnormal.
  MTLCONV_INLINE Floats value() const {
    const Bits both = Bits(shifted) - Bits(splat(kRounder - 254)), first = both >> 1;
    return mantissa() * Floats(first << 23) * Floats((both - first) << 23);
  }

  Floats shifted, r;
};

MTLCONV_INLINE Floats exponential(Floats x) { return Exponential(clamp(x, -110, 90)).value(); }

// The same for x <= 0, and quicker. Most of what would be subnormal is 0.
constexpr float kLeastExponent = -88;
MTLCONV_INLINE Floats decay(Floats x) {
  const Exponential e(at_least(x, splat(kLeastExponent)));
  return e.mantissa() * e.power();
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
  return ((x > 0) & (x < kInfinity)) ? usual : limit;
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
  Exponential e(clamp(high, -110, 90));
  e.r += magnitude(high) < 110 ? low : Floats{};

  const Ints is_whole = truncated(y) == y, is_odd = is_whole & (truncated(y / 2) != y / 2);
  const Ints is_one = (y == 0) | (x == 1) | ((size == 1) & is_whole);
  const Floats real = with_sign(is_one ? splat(1) : e.value(), Floats(Ints(x) & is_odd));
  return ((x < 0) & (x > -kInfinity) & ~is_whole) ? splat(kNan) : real;
}

// This and the next are cut off where the quotient has just passed 1.
MTLCONV_INLINE Floats error_function(Floats x) {
  const Floats z = clamp(x, -4.2f, 4.2f), s = z * z;
  const Floats p = polynomial(s, 1.12837923f, 0.192935362f, 0.0530194864f, 0.00385641935f,
                              0.000283824163f, 1.98987914e-06f);
  const Floats q =
      polynomial(s, 1.f, 0.504317343f, 0.115096278f, 0.015153938f, 0.00117875962f, 3.74130432e-05f);
  return clamp(z * p / q, -1, 1);
}

MTLCONV_INLINE Floats hyperbolic_tangent(Floats x) {
  const Floats z = clamp(x, -10, 10), s = z * z;
  const Floats p =
      polynomial(s, 1.f, 0.133839801f, 0.00349899614f, 2.0661264e-05f, 1.34198235e-08f);
  const Floats q = polynomial(s, 1.f, 0.46717301f, 0.0258902069f, 0.000329103845f, 7.80472988e-07f);
  return clamp(z * p / q, -1, 1);
}

// max(x, 0), less |x| times the normal distribution's mass beyond |x|.
MTLCONV_INLINE Floats gelu(Floats x) {
  const Floats z = at_most(magnitude(x), splat(13.26f)), square = z * z;  // There e.power() is 0.
  Exponential e(square * -0.5f);
  e.r = multiply_add(square_error(z, square), splat(-0.5f), e.r);
  const Floats t = 1 / multiply_add(z, splat(0.3125f), splat(1));
  const Floats ratio = t * polynomial(t, 0.124665216f, 0.12486174f, 0.109917566f, 0.104637526f,
                                      -0.0031544955f, 0.138944998f, -0.135021135f, 0.0351486877f);
  return at_least(x, Floats{}) - z * ratio * e.mantissa() * e.power();
}

MTLCONV_INLINE Floats softplus(Floats x) {
  return at_least(x, Floats{}) + log_one_plus(decay(-magnitude(x)));
}

// scale / (1 + exp(-x)).
MTLCONV_INLINE Floats sigmoid_times(Floats scale, Floats x) {
  const Exponential e(clamp(-x, kLeastExponent, 89));
  return scale / multiply_add(e.mantissa(), e.power(), splat(1));
}

MTLCONV_INLINE Floats hard_sigmoid(Floats x) { return clamp(x + 3, 0, 6) * (1.f / 6); }

template <Smooth kSmooth>
MTLCONV_INLINE Floats apply(Floats x) {
  // At minus infinity a gate is 0, and the product's limit is 0 too.
  const Floats gated = at_least(x, splat(-__FLT_MAX__));
  if constexpr (kSmooth == Smooth::sigmoid) return sigmoid_times(splat(1), x);
  if constexpr (kSmooth == Smooth::tanh) return hyperbolic_tangent(x);
  if constexpr (kSmooth == Smooth::silu) return sigmoid_times(gated, x);
  if constexpr (kSmooth == Smooth::hardswish) return gated * hard_sigmoid(x);
  if constexpr (kSmooth == Smooth::gelu) return gelu(x);
  return x;
}

}  // namespace
}  // namespace mtlconv::cpu
