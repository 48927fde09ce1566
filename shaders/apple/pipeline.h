// Apple's order of loads and block products. With no asynchronous copy, a second stage would hide
// nothing and crowd out other threadgroups, so there is one, whatever STAGES says.
//
// A loader is any type with `load(loader, stage, k, params)`, which fills its operand for the
// step from row k of B on. Steps come in order. B may be loaded before await_inputs(), so a caller
// whose B is no constant awaits first.
#pragma once

#include "tile.h"

// A loader may overload this, to change its operand once that has arrived. Returns whether it has.
template <typename Loader>
METAL_FUNC bool prepare(thread Loader&, Shared /* stage */) {
  return false;
}

// Adds `steps` products of A and B to the tile of each SIMD group that is `busy`. A stage holds
// A_SLOTS of A, and then B. Afterwards threadgroup memory is free.
template <int STAGES, uint STAGE_SLOTS, uint A_SLOTS, int BK, int BN, typename Sums, typename A,
          typename B, typename Params>
METAL_FUNC void accumulate(thread Sums& tile, thread A& a, thread B& b, CONSTANT(Params) p,
                           Shared stage, uint first_step, uint steps, bool busy) {
  ROLLED for (uint step = 0; step < steps; ++step) {
    load(a, stage, (first_step + step) * BK, p);
    load(b, stage, (first_step + step) * BK, p);
    prepare(a, stage);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (busy) multiply_add<BK, BN>(tile, stage, advance(stage, A_SLOTS));
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
}

// The same for `units` units of a patch, which is loaded once. A stage holds UNITS units of B, and
// the threadgroup has SLOTS in all.
template <int STAGES, uint SLOTS, int UNITS, int BN, typename Sums, typename A, typename B,
          typename Params>
METAL_FUNC void accumulate_patch(thread Sums& tile, thread A& a, thread B& b, CONSTANT(Params) p,
                                 Shared stage, uint units, bool is_first) {
  if (is_first) threadgroup_barrier(mem_flags::mem_threadgroup);  // For the list of its pixels.
  load(a, p);
  realign(a, p);
  ROLLED for (uint unit = 0; unit < units; unit += UNITS) {
    if (unit > 0) threadgroup_barrier(mem_flags::mem_threadgroup);
    load(b, stage, p);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    multiply_add_pairs<UNITS / 2, BN>(tile, a.patch, a.apart, a.pairs, unit / 2,
                                      (units - unit + 1) / 2, stage);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}
