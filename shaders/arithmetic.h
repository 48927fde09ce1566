// Steps for which a platform may have one instruction. Its own arithmetic.h then hides this file.
#pragma once

#include "access.h"

METAL_FUNC float max_or_nan(float a, float b) { return a < b || isnan(b) ? b : a; }

METAL_FUNC float min_or_nan(float a, float b) { return a > b || isnan(b) ? b : a; }

// max_or_nan() for a bound that is not NaN.
METAL_FUNC float at_least(float value, float low) { return value < low ? low : value; }

// For a value of at least 1. It may be an ulp off, and 0 in place of a subnormal number.
METAL_FUNC float reciprocal(float value) { return 1.0f / value; }

// For float16 results. The logarithm may be 2^-22 off near 1, and exp2 may flush subnormal numbers.
METAL_FUNC float rough_exp2(float value) { return precise::exp(value * 0.693147181f); }

METAL_FUNC float rough_log2(float value) { return precise::log(value) * 1.44269504f; }

METAL_FUNC float rough_sqrt(float value) { return precise::sqrt(value); }
