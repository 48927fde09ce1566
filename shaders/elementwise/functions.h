// What Metal's library lacks, or defines otherwise than C's. Each is within a few ulps unless its
// result is nearly subnormal, passes NaN on, and has its limits at the infinities.
#pragma once

#include "elementwise/swish.h"

// `scale` times the standard normal distribution's tail beyond z, for z from 0 to 15. The
// polynomial is a minimax fit, with a relative error of 2e-7.
METAL_FUNC float normal_tail(float z, float scale) {
  const float t = reciprocal(fma(0.3125f, z, 1.0f));
  float series = fma(0.0352618583f, t, -0.135514706f);
  series = fma(series, t, 0.139838576f);
  series = fma(series, t, -0.00402185321f);
  series = fma(series, t, 0.105123103f);
  series = fma(series, t, 0.109761439f);
  series = fma(series, t, 0.124888316f);
  series = fma(series, t, 0.124663375f);
  // exp() would magnify the square's rounding error, so that is a factor of its own.
  const float slope = -0.5f * z, exponent = slope * z, tail = scale * t * series;
  return fma(tail, fma(slope, z, -exponent), tail) * precise::exp(exponent);
}

// A library's may be several times as long. Below 0.6 it is a minimax fit.
METAL_FUNC float hyperbolic_tangent(float value) {
  const float square = value * value;
  float series = fma(-0.00626834994f, square, 0.0211103465f);
  series = fma(series, square, -0.0538737848f);
  series = fma(series, square, 0.133329138f);
  series = fma(series, square, -0.333333313f);
  const float far = fma(-2.0f, reciprocal(precise::exp(2.0f * fabs(value)) + 1.0f), 1.0f);
  return copysign(square < 0.36f ? fma(series * square, value, value) : far, value);
}

METAL_FUNC float smoothed(float value, Smooth kind) {
  if (kind == Smooth::tanh) return hyperbolic_tangent(value);
  if (kind == Smooth::gelu) {
    const float z = min_or_nan(fabs(value), 15.0f);
    return max_or_nan(value, 0.0f) - normal_tail(z, z);
  }
  if (kind == Smooth::hardswish) return hard_swish(value);
  const float gate = logistic<float>(value);
  return kind == Smooth::sigmoid ? gate : at_least(value, -128.0f) * gate;
}

// Below 1 it is a minimax fit.
METAL_FUNC float error_function(float value) {
  const float square = value * value;
  float series = fma(7.85368757e-5f, square, -8.01014714e-4f);
  series = fma(series, square, 5.18832309e-3f);
  series = fma(series, square, -0.0268538091f);
  series = fma(series, square, 0.112835854f);
  series = fma(series, square, -0.376126260f);
  series = fma(series, square, 1.12837911f);
  const float far = 1.0f - normal_tail(min_or_nan(fabs(value) * 1.41421356f, 15.0f), 2.0f);
  return square < 1.0f ? series * value : copysign(far, value);
}

// For a negative value. Near 0 it is Taylor's series.
METAL_FUNC float exp_minus_one(float value) {
  float series = 1.0f;
  UNROLL for (int n = 8; n > 1; --n) series = fma(series * (1.0f / float(n)), value, 1.0f);
  return value > -0.5f ? series * value : precise::exp(value) - 1.0f;
}

// log(1 + e) is 2 atanh(e / (2 + e)), whose series is short for e up to 1.
METAL_FUNC float softplus(float value) {
  const float e = precise::exp(-fabs(value)), ratio = e * reciprocal(2.0f + e);
  float series = 0.0f;
  UNROLL for (int n = 13; n > 0; n -= 2) series = fma(series, ratio * ratio, 2.0f / float(n));
  return fma(series, ratio, max_or_nan(value, 0.0f));
}

// As C's pow. The library sees only a positive base and finite arguments.
METAL_FUNC float power(float base, float exponent) {
  if (exponent == 2.0f) return base * base;
  if (exponent == 3.0f) return base * base * base;
  if (exponent == 1.0f) return base;
  if (exponent == 0.0f || base == 1.0f) return 1.0f;
  if (isnan(base) || isnan(exponent)) return NAN;
  const float size = fabs(base);
  const bool is_whole = trunc(exponent) == exponent;
  float result = size == 1.0f ? 1.0f : (size > 1.0f) == (exponent > 0.0f) ? INFINITY : 0.0f;
  if (size > 0.0f && size < INFINITY && fabs(exponent) < INFINITY) {
    result = base < 0.0f && !is_whole ? NAN : precise::pow(size, exponent);
  }
  return is_whole && trunc(0.5f * exponent) != 0.5f * exponent ? copysign(result, base) : result;
}
