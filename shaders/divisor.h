// What every family's header builds on. The host includes those too, so a parameter struct holds
// only 32-bit fields. Its first is `uint first_group`, which the queue sets.
#pragma once

// The largest threadgroup of a kernel that runs in groups of any size.
#define ANY_THREADS 256

// Division by multiplication: see divide().
struct Divisor {
  uint value;
  uint multiplier;
  uint shift;
};
