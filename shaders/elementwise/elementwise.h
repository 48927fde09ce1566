// The buffers, parameters and variants of elementwise.metal.
#pragma once

#include "divisor.h"

#define ELEMENTWISE_BUFFERS(READ, WRITE, In, Out) \
  READ(0, In, x0) READ(1, In, x1) READ(2, In, x2) READ(3, In, x3) WRITE(4, Out, y)

// The first-use check has a longer chain than any op.
#define CHAIN_STEPS 68

// How an operand gives the values for 4 neighbouring results.
enum class ChainRead { together, repeated, singly };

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

// Where a step's b comes from. The first three give the same 4 values to each of a thread's fours.
// `bounds` is the number of a maximum that may be joined with the next step, a minimum with one.
enum class ChainSource { periodic, periodic_singly, number, bounds, none, operand, saved };

struct ChainStep {
  uint action;  // A byte each, from the lowest: its Opcode, its ChainSource and its operand.
  float number;
};

struct ElementwiseParams {
  uint first_group;
  uint count;
  Divisor
      lanes;  // So many neighbouring threads take neighbouring fours, and then the next so many.
  uint whole_threads;  // Those before it have no result past `count`.
  uint leading;        // The first step's operand if that is whole, or else FROM_NUMBER.
  int width;           // The variant's results a thread.
  uint step_count;
  ChainOperand operands[4];
  ChainStep steps[CHAIN_STEPS + 1];  // A save follows the last.
};

// `common` lacks the rarer of the long functions, and `quick` has those of quick.h.
enum class ChainFunctions { all, common, quick };

// Its types, results a thread, and functions.
#define ELEMENTWISE_VARIANTS(X)                       \
  X(elementwise_4, apple, BOTH_TYPES, 4, all)         \
  X(elementwise_lean_8, apple, BOTH_TYPES, 8, common) \
  X(elementwise_8, nvidia, BOTH_TYPES, 8, all)        \
  X(elementwise_quick_16, nvidia, HALF_ONLY, 16, quick)
