// The steps of an elementwise chain, for the host and the shaders alike. Each replaces `a`, the
// value so far, and may read `b`. Saved models store these numbers, so new ones go at the end.
#pragma once

enum class Opcode {
  load,    // b
  save,    // a, which also becomes the saved value
  select,  // saved != 0 ? a : b
  add,
  subtract,
  subtract_from,  // b - a
  multiply,
  divide,
  divide_into,  // b / a
  maximum,      // This and the next give NaN if either is.
  minimum,
  pow,     // As C's: a negative a takes a whole b, and 0 to the 0 is 1.
  pow_of,  // b to the a
  equal,   // This and the next two give 1 or 0.
  less,
  greater,
  leaky_relu,  // a < 0 ? a * b : a
  elu,         // a < 0 ? (exp(a) - 1) * b : a
  abs,         // From here on, b is not read.
  trunc,
  sqrt,
  exp,
  log,
  erf,
  softplus,
  sigmoid,  // These five are in the order of Smooth.
  tanh,
  silu,
  hardswish,
  gelu,
};

// Where b comes from: an operand, counted from 0, or one of these.
#define FROM_NUMBER 4
#define FROM_SAVED 5

#define MOST_INSTRUCTIONS 24
