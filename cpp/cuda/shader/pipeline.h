// NVIDIA's order of loads and block products: the counterpart of shaders/apple/pipeline.h. Loads
// run in the background, STAGES - 1 steps ahead of the product.
#pragma once

#include "tile.h"

METAL_FUNC void end_stage() { asm volatile("cp.async.commit_group;"); }

// Until at most PENDING stages are still being loaded.
template <int PENDING, typename Consumer>
METAL_FUNC void await_stages(Consumer&) {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
  if constexpr (Consumer::BY_WARPGROUP) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// For a loader that copies whole slots.
template <typename Loader>
METAL_FUNC void pin(Loader& loader) {
  for (uint& slot : loader.slots) slot = pinned(slot);
  loader.column = pinned(loader.column);
}

template <int STAGES, uint STAGE_SLOTS, uint A_SLOTS, int BK, int BN, typename Sums, typename A,
          typename B, typename Params>
METAL_FUNC void accumulate(Sums& tile, A& a, B& b, const Params& p, Shared stages, uint first_step,
                           uint steps, bool busy) {
  pin(b);
  if constexpr (!A::GATHERS) pin(a);
  // Each turn loads one step and multiplies the one loaded STAGES - 1 turns before, which lies in
  // the stage that the next turn refills.
  uint stage = 0;
  ROLLED for (uint turn = 0; turn < steps + STAGES - 1; ++turn) {
    if (turn == 0) await_inputs();  // Before the loop, compilers move it ahead of all the set-up.
    const bool primed = turn >= STAGES - 1;
    if (primed) {
      await_stages<STAGES - 2>(tile);
      threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    if (turn < steps) {
      const uint k = (first_step + turn) * BK;
      // The slowest copies start first, and gathering, which may have to wait, comes last.
      if (!A::GATHERS) load(a, advance(stages, stage), k, p);
      load(b, advance(stages, stage), k, p);
      if (A::GATHERS) load(a, advance(stages, stage), k, p);
    }
    end_stage();
    stage = stage == (STAGES - 1) * STAGE_SLOTS ? 0 : stage + STAGE_SLOTS;
    if (primed && busy)
      multiply_add<BK, BN>(tile, advance(stages, stage), advance(stages, stage + A_SLOTS));
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

template <int STAGES, int UNITS, int BN, typename Sums, typename A, typename B, typename Params>
METAL_FUNC void accumulate_patch(Sums& tile, A& a, B& b, const Params& p, Shared stages, uint units,
                                 bool is_first) {
  constexpr uint STAGE_SLOTS = UNITS * BN;
  a.pixels = pinned(a.pixels);
  a.patch = pinned(a.patch);
  ROLLED for (uint step = 0; step < STAGES - 1 && step * UNITS < units; ++step) {
    load(b, advance(stages, step * STAGE_SLOTS), p);
  }
  if (is_first) {
    await_inputs();
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  load(a, p);
  end_stage();
  await_stages<0>(tile);
  realign(a, p);

  // Each step refills the stage that the one before it multiplied.
  uint stage = 0, spare = (STAGES - 1) * STAGE_SLOTS;
  ROLLED for (uint unit = 0; unit < units; unit += UNITS) {
    await_stages<STAGES - 2>(tile);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (unit + (STAGES - 1) * UNITS < units) load(b, advance(stages, spare), p);
    end_stage();
    multiply_add_pairs<UNITS / 2, BN>(tile, a.patch, a.pairs, unit / 2, (units - unit + 1) / 2,
                                      advance(stages, stage));
    spare = stage;
    stage = stage == (STAGES - 1) * STAGE_SLOTS ? 0 : stage + STAGE_SLOTS;
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}
