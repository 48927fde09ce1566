// The buffers, parameters and variants of elementwise.metal.
#pragma once

#include "divisor.h"

#define ELEMENTWISE_BUFFERS(READ, WRITE, In, Out) \
  READ(0, In, x0) READ(1, In, x1) READ(2, In, x2) READ(3, In, x3) WRITE(4, Out, y)

// So many neighbouring threads take neighbouring fours, and then the next so many. As a multiple
// of 3, it has each of a thread's fours start at the same channel of an RGB image.
#define CHAIN_LANES 96
// The first-use check has a longer chain than any op.
#define CHAIN_STEPS 64

// How an operand gives the values for 4 neighbouring results. A `periodic` one gives them singly,
// but the same for all of a thread's fours.
enum class ChainRead { together, repeated, singly, periodic };

struct ChainTerm {
  Divisor period;
  uint factor;
};

// Result i reads element i * stride + the sum of i / period * factor, modulo 2^32.
struct ChainOperand {
  uint how;   // A ChainRead.
  uint zero;  // Added to i, or a compiler would keep every i in a register through the whole chain.
  uint stride;
  uint term_count;
  ChainTerm terms[5];
};

struct ChainStep {
  uint action;  // Its Opcode, plus 256 times its source.
  float number;
};
#define FROM_NOWHERE 6  // The source of a step that reads no b.

struct ElementwiseParams {
  uint first_group;
  uint count;
  int width;  // The variant's results a thread.
  uint step_count;
  ChainOperand operands[4];
  ChainStep steps[CHAIN_STEPS];
};

// Its types, results a thread, and whether it is lean, lacking the rarer of the long functions.
#define ELEMENTWISE_VARIANTS(X)                       \
  X(elementwise_4, apple, BOTH_TYPES, 4, false)       \
  X(elementwise_lean_8, apple, BOTH_TYPES, 8, true)   \
  X(elementwise_8, nvidia, BOTH_TYPES, 8, false)      \
  X(elementwise_lean_16, nvidia, HALF_ONLY, 16, true)
