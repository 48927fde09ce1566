// Apple's order of loads and block products. Threadgroup memory has STAGES stages, at least two, so
// a step's loads do not disturb the product before it, and one barrier a step is enough.
//
// A loader is any type with `load(loader, stage, k, params)`, which fills its operand for the
// step from row k of B on. Steps come in order.
#pragma once

#include "tile.h"

// Adds `steps` products of A and B to the tile of each SIMD group that is `busy`. A stage holds
// A_SLOTS of A, and then B. Afterwards threadgroup memory is free.
template <int STAGES, uint STAGE_SLOTS, uint A_SLOTS, int BK, int BN, typename Sums, typename A,
          typename B, typename Params>
METAL_FUNC void accumulate(thread Sums& tile, thread A& a, thread B& b, CONSTANT(Params) p,
                           Shared stages, uint first_step, uint steps, bool busy) {
  ROLLED for (uint step = 0; step < steps; ++step) {
    const Shared stage = advance(stages, step % STAGES * STAGE_SLOTS);
    load(a, stage, (first_step + step) * BK, p);
    load(b, stage, (first_step + step) * BK, p);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (busy) multiply_add<BK, BN>(tile, stage, advance(stage, A_SLOTS));
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

// The same for `units` units of a patch, which is loaded once. A stage holds UNITS units of B.
template <int STAGES, int UNITS, int BN, typename Sums, typename A, typename B, typename Params>
METAL_FUNC void accumulate_patch(thread Sums& tile, thread A& a, thread B& b, CONSTANT(Params) p,
                                 Shared stages, uint units, bool is_first) {
  if (is_first) threadgroup_barrier(mem_flags::mem_threadgroup);  // For the list of its pixels.
  load(a, p);
  realign(a, p);
  ROLLED for (uint unit = 0; unit < units; unit += UNITS) {
    const Shared stage = advance(stages, unit / UNITS % STAGES * UNITS * BN);
    load(b, stage, p);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    multiply_add_pairs<UNITS / 2, BN>(tile, a.patch, a.pairs, unit / 2, (units - unit + 1) / 2,
                                      stage);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}
