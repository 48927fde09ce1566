// NVIDIA's order of loads and block products: the counterpart of shaders/apple/pipeline.h. Loads
// run in the background, some steps ahead of the product.
#pragma once

#include "tile.h"

// Until at most PENDING stages are still being loaded.
template <int PENDING, typename Consumer>
METAL_FUNC void await_stages(Consumer&) {
  await_batches<PENDING>();
  if constexpr (Consumer::BY_WARPGROUP) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

template <typename Loader>
METAL_FUNC bool prepare(Loader&, Shared) {
  return false;
}

// For a loader that copies whole slots.
template <typename Loader>
METAL_FUNC void pin(Loader& loader) {
  for (uint& slot : loader.slots) slot = pinned(slot);
  loader.column = pinned(loader.column);
}

// A threadgroup that is alone on its core has no other to fill the gap between two products, so it
// starts each before the last has ended. That keeps one more stage from being refilled.
template <typename Sums, int STAGES, uint SLOTS>
constexpr int kRunning = Sums::BY_WARPGROUP && STAGES > 2 && SLOTS > 113 * 64;

template <int STAGES, uint STAGE_SLOTS>
METAL_FUNC uint next_stage(uint stage) {
  return stage == (STAGES - 1) * STAGE_SLOTS ? 0 : stage + STAGE_SLOTS;
}

template <int STAGES, uint STAGE_SLOTS, uint A_SLOTS, int BK, int BN, typename Sums, typename A,
          typename B, typename Params>
METAL_FUNC void accumulate(Sums& tile, A& a, B& b, const Params& p, Shared stages, uint first_step,
                           uint steps, bool busy) {
  constexpr int RUNNING = kRunning<Sums, STAGES, STAGES * STAGE_SLOTS>;
  constexpr uint AHEAD = STAGES - 1 - RUNNING;
  pin(b);
  if constexpr (!A::GATHERS) pin(a);
  ROLLED for (uint step = 0; step < min(AHEAD, steps); ++step) {
    load(b, advance(stages, step * STAGE_SLOTS), (first_step + step) * BK, p);
  }
  await_inputs();
  ROLLED for (uint step = 0; step < AHEAD; ++step) {
    if (step < steps) load(a, advance(stages, step * STAGE_SLOTS), (first_step + step) * BK, p);
    end_copies();
  }

  uint stage = 0, spare = AHEAD * STAGE_SLOTS;
  ROLLED for (uint step = 0; step < steps; ++step) {
    await_stages<AHEAD - 1>(tile);
    if (prepare(a, advance(stages, stage))) await_stages<AHEAD - 1>(tile);  // For its fence.
    threadgroup_barrier(mem_flags::mem_threadgroup);
    const auto multiply = [&] {
      multiply_add<BK, BN>(tile, advance(stages, stage), advance(stages, stage + A_SLOTS));
    };
    if (Sums::BY_WARPGROUP) multiply();
    if (step + AHEAD < steps) {
      const uint k = (first_step + step + AHEAD) * BK;
      // The slowest copies start first, and gathering, which may have to wait, comes last.
      if (!A::GATHERS) load(a, advance(stages, spare), k, p);
      load(b, advance(stages, spare), k, p);
      if (A::GATHERS) load(a, advance(stages, spare), k, p);
    }
    end_copies();
    if (!Sums::BY_WARPGROUP && busy) multiply();
    await_products<RUNNING>(tile);
    stage = next_stage<STAGES, STAGE_SLOTS>(stage);
    spare = next_stage<STAGES, STAGE_SLOTS>(spare);
  }
  await_products<0>(tile);
  await_stages<0>(tile);  // With no steps, what the caller began to load.
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

template <int STAGES, uint SLOTS, int UNITS, int BN, typename Sums, typename A, typename B,
          typename Params>
METAL_FUNC void accumulate_patch(Sums& tile, A& a, B& b, const Params& p, Shared stages, uint units,
                                 bool is_first) {
  constexpr uint STAGE_SLOTS = UNITS * BN;
  constexpr int RUNNING = kRunning<Sums, STAGES, SLOTS>;
  constexpr uint AHEAD = STAGES - 1 - RUNNING;
  a.patch = pinned(a.patch);
  ROLLED for (uint step = 0; step < AHEAD && step * UNITS < units; ++step) {
    load(b, advance(stages, step * STAGE_SLOTS), p);
  }
  if (is_first) {
    await_inputs();
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  load(a, p);
  end_copies();
  await_stages<0>(tile);
  realign(a, p);

  uint stage = 0, spare = AHEAD * STAGE_SLOTS;
  ROLLED for (uint unit = 0; unit < units; unit += UNITS) {
    await_stages<AHEAD - 1>(tile);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    const auto multiply = [&] {
      multiply_add_pairs<UNITS / 2, BN>(tile, a.patch, a.apart, a.pairs, unit / 2,
                                        (units - unit + 1) / 2, advance(stages, stage));
    };
    if (Sums::BY_WARPGROUP) multiply();
    if (unit + AHEAD * UNITS < units) load(b, advance(stages, spare), p);
    end_copies();
    if (!Sums::BY_WARPGROUP) multiply();
    await_products<RUNNING>(tile);
    stage = next_stage<STAGES, STAGE_SLOTS>(stage);
    spare = next_stage<STAGES, STAGE_SLOTS>(spare);
  }
  await_products<0>(tile);
  threadgroup_barrier(mem_flags::mem_threadgroup);
}
