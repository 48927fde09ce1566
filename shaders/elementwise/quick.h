// Shorter forms of the long functions, for a result that is stored as float16. They have the same
// special values as those of functions.h, and a relative error of about 2e-5, which grows only
// where a result is out of float16's range.
#pragma once

#include "elementwise/instruction.h"
#include "elementwise/swish.h"

METAL_FUNC float quick_exp(float value) { return rough_exp2(value * LOG2_OF_E); }

// rough_log2's error is absolute, so near 1 this is Taylor's series.
METAL_FUNC float quick_log2(float value) {
  const float d = value - 1.0f;
  const float near = d * fma(fma(LOG2_OF_E / 3.0f, d, -LOG2_OF_E / 2.0f), d, LOG2_OF_E);
  const float far = rough_log2(value);
  return fabs(d) < 0.025f ? near : far;
}

// The standard normal distribution's tail beyond z, for z from 0 to 15, where it gives 0. Its
// logarithm is a minimax fit, with a relative error in the tail of 6e-6 up to 4 and 4e-5 at 6.
METAL_FUNC float quick_normal_tail(float z) {
  float series = fma(6.15664709e-8f, z, -3.25526125e-6f);
  series = fma(series, z, 7.45983846e-5f);
  series = fma(series, z, -9.90511145e-4f);
  series = fma(series, z, 8.65382316e-3f);
  series = fma(series, z, -0.0541356541f);
  series = fma(series, z, -0.458384348f);
  series = fma(series, z, -1.15124767f);
  return rough_exp2(fma(series, z, -1.0f));
}

METAL_FUNC float quick_erf(float value) {
  const float square = value * value;
  const float near = value * fma(fma(0.112837917f, square, -0.376126389f), square, 1.12837917f);
  const float tail = quick_normal_tail(min_or_nan(fabs(value) * 1.41421356f, 15.0f));
  return square < 0.0625f ? near : copysign(fma(-2.0f, tail, 1.0f), value);
}

METAL_FUNC float quick_tanh(float value) {
  const float square = value * value;
  const float far = fma(-2.0f, reciprocal(rough_exp2(value * (2.0f * LOG2_OF_E)) + 1.0f), 1.0f);
  return square < 0.004f ? value * fma(square, -1.0f / 3.0f, 1.0f) : far;
}

METAL_FUNC float quick_elu(float value, float scale) {
  const float near = value * fma(fma(1.0f / 6.0f, value, 0.5f), value, 1.0f);
  const float far = quick_exp(value) - 1.0f, negative = (value > -0.05f ? near : far) * scale;
  return value < 0.0f ? negative : value;
}

// It has no branches, and what depends on the exponent alone is shared where that is one number.
METAL_FUNC float quick_power(float base, float exponent) {
  const bool is_whole = trunc(exponent) == exponent;
  const bool is_odd = is_whole && trunc(0.5f * exponent) != 0.5f * exponent;
  const float size = fabs(base);
  float result = rough_exp2(quick_log2(size) * exponent);
  if (exponent == 0.0f || size == 1.0f) result = 1.0f;
  if (!is_whole && base < 0.0f && size < INFINITY) result = NAN;
  return is_odd ? copysign(result, base) : result;
}

METAL_FUNC constexpr bool has_quick_form(Opcode code) {
  return code == Opcode::pow || code == Opcode::elu ||
         (code >= Opcode::sqrt && code != Opcode::softplus && code != Opcode::hardswish);
}

template <Opcode CODE>
METAL_FUNC float quickly(float a, float b) {
  const float z = min_or_nan(fabs(a), 15.0f);
  // clang-format off
  switch (CODE) {
    case Opcode::pow: return quick_power(a, b);
    case Opcode::elu: return quick_elu(a, b);
    case Opcode::sqrt: return rough_sqrt(a);
    case Opcode::exp: return quick_exp(a);
    case Opcode::log: return quick_log2(a) * (1.0f / LOG2_OF_E);
    case Opcode::erf: return quick_erf(a);
    case Opcode::sigmoid: return logistic<half>(a);
    case Opcode::tanh: return quick_tanh(a);
    case Opcode::silu: return swish<half>(a);
    default: return fma(-z, quick_normal_tail(z), max_or_nan(a, 0.0f));
  }
  // clang-format on
}
