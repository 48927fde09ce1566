// The arithmetic that every kernel of normalize.metal shares.
#pragma once

#include "normalize/normalize.h"
#include "reduce/member.h"

// Where a softmax's largest value starts. It is finite, so that -infinity weighs nothing.
#define LOWEST_FLOAT -3.402823466e38f

// exp(x) for x up to 0. The exact function is too long to have 16 copies, and the fast one promises
// nothing for infinity or NaN. A platform on which it does overloads this.
template <typename F>
METAL_FUNC F power_of(F x) {
  return either(x > -87.0f, fast::exp2(x * 1.44269504f), either(x < 0.0f, 0.0f, x));
}

// A group has a center and a spread. For a softmax they are its largest value and the sum of
// exp(x - center). Otherwise they are its mean and the sum of (x - center)^2, which unlike a sum of
// squares cannot cancel.
//
// Adds `centered`, which is x - center, to the spread, and returns what the result is made of.
template <bool SOFTMAX>
METAL_FUNC float add_to_spread(thread float& spread, float centered, CONSTANT(Formula) f) {
  const float power = SOFTMAX ? power_of(centered) : 0.0f;
  spread = SOFTMAX ? spread + power : fma(centered, centered, spread);
  return either(SOFTMAX && f.takes_log == 0, power, centered);
}

// What takes that to the result, before any scale and shift.
template <int GROUPS>
struct Finish {
  float factor[GROUPS];
  float term[GROUPS];
};

template <bool SOFTMAX, int GROUPS>
METAL_FUNC Finish<GROUPS> finish_for(thread const float (&spread)[GROUPS], CONSTANT(Formula) f) {
  Finish<GROUPS> finish;
  UNROLL for (int g = 0; g < GROUPS; ++g) {
    finish.factor[g] = SOFTMAX ? 1.0f / spread[g] : precise::rsqrt(fma(spread[g], f.share, f.eps));
    finish.term[g] = 0.0f;
  }
  if (!SOFTMAX) return finish;
  IF_RARE (f.takes_log) {
    UNROLL for (int g = 0; g < GROUPS; ++g) {
      finish.factor[g] = 1.0f;
      finish.term[g] = -precise::log(spread[g]);
    }
  }
  return finish;
}

template <int GROUPS>
METAL_FUNC float finished(float value, thread const Finish<GROUPS>& finish, uint g) {
  return fma(value, finish.factor[g], finish.term[g]);
}
