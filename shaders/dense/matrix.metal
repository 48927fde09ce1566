// Dense, grouped and transposed convolution as an implicit matrix product (see lowered.h). A
// threadgroup stages ROWS x DEPTH inputs and DEPTH x COLUMNS weights some steps ahead, and each of
// its SIMD groups multiplies a part of them on the platform's matrix tile.
#define AWAITS_INPUTS
#include "dense/matrix_inputs.h"
#include "dense/matrix_outputs.h"
#include "entry.h"

METAL_FUNC constexpr uint power_of_two_within(uint count) {
  return count >= 64   ? 64
         : count >= 32 ? 32
         : count >= 16 ? 16
         : count >= 8  ? 8
         : count >= 4  ? 4
                       : 2;
}

template <typename T, int ROWS, int COLUMNS, int DEPTH, int DOWN, int ACROSS, int STAGES,
          bool GATHER>
METAL_FUNC void convolve(Buffers<T, T> b, CONSTANT(ConvParams) p, Position at, Staging memory) {
  constexpr int THREADS = 32 * DOWN * ACROSS;
  constexpr int TILE_ROWS = ROWS / DOWN, TILE_COLUMNS = COLUMNS / ACROSS;
  constexpr uint ROW_SLOTS = DEPTH * sizeof(T) / 16, LEFT_SLOTS = ROWS * ROW_SLOTS;
  constexpr uint STAGE_SLOTS = MATRIX_STAGE_SLOTS(sizeof(T), ROWS, COLUMNS, DEPTH);
  constexpr uint PER_SLOT = 16 / sizeof(T);
  constexpr uint RIGHT_ROW_SLOTS = COLUMNS / PER_SLOT;
  constexpr bool NARROW = COLUMNS * sizeof(T) <= 32;  // Then rereading inputs is the limit.

  const Staging staging = pinned(memory);

  const Block block = block_at<ROWS, COLUMNS>(at.group, p);
  const Part part = block.part;

  // The first STAGERS threads each stage a slot in every RIGHT_STEPth row of the weights.
  const uint right_row = at.lane / RIGHT_ROW_SLOTS, right_chunk = at.lane % RIGHT_ROW_SLOTS;
  constexpr uint RIGHT_STEP = power_of_two_within(MATRIX_SMALLER(THREADS / RIGHT_ROW_SLOTS, DEPTH));
  constexpr uint STAGERS = RIGHT_STEP * RIGHT_ROW_SLOTS;
  constexpr uint PATTERNS = RIGHT_STEP < 8 ? 8 / RIGHT_STEP : 1;
  uint right_firsts[PATTERNS];
  UNROLL for (uint i = 0; i < PATTERNS; ++i) {
    right_firsts[i] =
        pinned(LEFT_SLOTS + right_slot<T, COLUMNS>(right_row + i * RIGHT_STEP, right_chunk));
  }
  const uint right_column = pinned(block.first_column + right_chunk * PER_SLOT);
  const Source<T> weights =
      advance(b.weights, block.product * p.matrix_size + right_row * p.matrix_pitch + right_column);

  const Reduction reduction = reduction_of(part, p);
  const uint all_steps = (reduction.depth + DEPTH - 1) / DEPTH;
  const uint first_step = divide(all_steps * block.split, p.splits).quotient;
  const uint steps = divide(all_steps * (block.split + 1), p.splits).quotient - first_step;

  const Staging windows = advance(staging, STAGES * STAGE_SLOTS);
  Cursor<LEFT_SLOTS / THREADS> cursor;
  if (GATHER) {
    list_windows<ROWS, THREADS>(windows, block.first_position, part, at.lane, p);
  } else {
    start_cursor<T, DEPTH, THREADS>(cursor, block.first_position, part, first_step * DEPTH, at.lane,
                                    p);
  }

  // The SIMD groups above one another take turns at bands of 16 rows. Those past the last column
  // have nothing to multiply, and which they are rotates, so that a core's schedulers share that.
  const uint simdgroup = at.lane / 32, lane = at.lane % 32;
  const uint tile_row = simdgroup % DOWN * 16;
  const uint tile_column = (simdgroup / DOWN + block.first_position / ROWS) % ACROSS * TILE_COLUMNS;
  const bool busy = ACROSS == 1 || block.first_column + tile_column < p.matrix_columns;
  Tile<T, TILE_ROWS, TILE_COLUMNS, DOWN> tile;
  start<DEPTH, COLUMNS>(tile, tile_row, tile_column, lane);

  // Each turn stages one step and multiplies the one staged STAGES - 1 turns before, which lies in
  // the stage that the next turn refills.
  uint stage = 0;
  ROLLED for (uint turn = 0; turn < steps + STAGES - 1; ++turn) {
    if (turn == 0) await_inputs();  // Before the loop, compilers move it ahead of all of the above.
    const bool primed = turn >= STAGES - 1;
    if (primed) {
      await_stages<STAGES - 2>(tile);
      threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    if (turn < steps) {
      const uint k = (first_step + turn) * DEPTH;
      const Staging slots = advance(staging, stage);
      // The slowest copies start first, and gathering, which may have to wait, comes last.
      if (!GATHER) copy_inputs<DEPTH, THREADS, NARROW>(slots, b.x, cursor, reduction, p);
      UNROLL for (uint i = 0; i < DEPTH / RIGHT_STEP; ++i) {
        if (STAGERS < THREADS && at.lane >= STAGERS) continue;
        stage_slot<COLUMNS * sizeof(T) <= 96>(
            slots, right_firsts[i % PATTERNS] + i / PATTERNS * PATTERNS * STAGERS, weights,
            (k + i * RIGHT_STEP) * p.matrix_pitch, right_column < p.matrix_pitch);
      }
      if (GATHER)
        gather_inputs<ROWS, DEPTH, THREADS>(slots, b.x, windows, reduction, k, at.lane, p);
    }
    end_stage();
    stage = stage == (STAGES - 1) * STAGE_SLOTS ? 0 : stage + STAGE_SLOTS;
    if (primed && busy) {
      const Staging left = advance(staging, stage);
      multiply_add<DEPTH, COLUMNS>(tile, left, advance(left, LEFT_SLOTS));
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  if (!busy) return;
  emit_tile<DOWN * ACROSS, false>(b, p, tile, staging, block, tile_row, tile_column, at);
}

#define INSTANTIATE(name, T, rows, columns, depth, down, across, stages, gather)              \
  STAGING_KERNEL(name, T, T, ConvParams, 32 * down * across,                                  \
                 MATRIX_SLOTS(sizeof(T), rows, columns, depth, down, across, stages, gather), \
                 convolve<T, rows, columns, depth, down, across, stages, gather>)
#define INSTANTIATE_F32(name, ...) INSTANTIATE(name##_f32, float, __VA_ARGS__)
#define INSTANTIATE_F16(name, ...) INSTANTIATE(name##_f16, half, __VA_ARGS__)
MATRIX_F32_VARIANTS(INSTANTIATE_F32)
MATRIX_F16_VARIANTS(INSTANTIATE_F16)
