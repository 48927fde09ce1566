// The products of matrix.metal for float16 windows that move one pixel at a time. With positions in
// padded strips (see lowered.h), a tap's inputs are the first tap's a fixed number of pixels on. So
// a threadgroup stages a patch of the input once for all taps, and can afford to realign it.
//
// A chunk is 8 channels, which fill a slot. A unit is a chunk at one tap: 8 rows of the weights.
#define AWAITS_INPUTS
#define MOST_REGISTERS 128
#include "dense/matrix_outputs.h"
#include "dense/patch_inputs.h"
#include "entry.h"

// Where each pair of units starts in the patch: the first's slot, and 16 bits up how much further
// the second's is.
template <int THREADS>
METAL_FUNC void list_pairs(Staging list, uint tap_rows, uint tap_columns, uint lane,
                           CONSTANT(ConvParams) p) {
  ROLLED for (uint pair = lane; pair < p.patch_chunks / 2 * tap_rows * tap_columns;
              pair += THREADS) {
    uint slots[2];
    UNROLL for (uint i = 0; i < 2; ++i) {
      const Division across = divide(2 * pair + i, p.tap_columns[is_narrow(tap_columns, p)]);
      const uint chunk = across.quotient / tap_rows, down = across.quotient - chunk * tap_rows;
      slots[i] = chunk * p.patch_pitch + down * uint(p.rows.dilation) * p.columns.tiles.value +
                 across.remainder * uint(p.columns.dilation);
    }
    write_word(list, pair, slots[0] | (slots[1] - slots[0]) << 16);
  }
}

// Stages UNITS units from `offset` on, with zeros from `end` on.
template <int COLUMNS, int UNITS, int THREADS>
METAL_FUNC void stage_units(Staging stage, Source<half> weights, uint offset, uint end, uint lane,
                            CONSTANT(ConvParams) p) {
  UNROLL for (uint first = 0; first < UNITS * COLUMNS; first += THREADS) {
    const uint slot = first + lane;
    if (first + THREADS > UNITS * COLUMNS && slot >= UNITS * COLUMNS) continue;
    const uint own = offset + (slot / COLUMNS * p.matrix_pitch + slot % COLUMNS) * 8;
    stage_slot<false>(stage, slot, weights, own, own < end);
  }
}

template <int ROWS, int COLUMNS, int UNITS, int DOWN, int ACROSS, int STAGES>
METAL_FUNC void convolve_patch(Buffers<half, half> b, CONSTANT(ConvParams) p, Position at,
                               Staging memory) {
  constexpr int THREADS = 32 * DOWN * ACROSS;
  constexpr uint STAGE_SLOTS = UNITS * COLUMNS;
  const Staging stages = pinned(memory), pairs = advance(stages, STAGES * STAGE_SLOTS);
  const Staging pixels = pinned(advance(pairs, p.patch_pair_slots));
  const Staging patch = advance(pixels, (p.patch_pixels + 3) / 4);

  const Block block = block_at<ROWS, COLUMNS>(at.group, p);
  const uint tap_rows = uint(p.rows.phases[block.part.row_phase].taps);
  const uint tap_columns = uint(p.columns.phases[block.part.column_phase].taps);
  list_pairs<THREADS>(pairs, tap_rows, tap_columns, at.lane, p);
  list_pixels<THREADS>(pixels, block.first_position, block.part, at.lane, p);

  // Only the last patch may have an odd count of chunks. One of zeros follows it.
  const uint all_chunks = (p.group_inputs + 7) / 8, all_twos = (all_chunks + 1) / 2;
  const uint first_chunk = 2 * divide(all_twos * block.split, p.splits).quotient;
  const uint end_chunk =
      min(2 * divide(all_twos * (block.split + 1), p.splits).quotient, all_chunks);

  const Source<half> weights = advance(b.weights, block.product * p.matrix_size);
  const uint taps = tap_rows * tap_columns, unit_size = 8 * p.matrix_pitch;
  const uint tile_row = at.lane / 32 % DOWN * 16;
  const uint tile_column = ACROSS == 1 ? 0 : at.lane / 32 / DOWN * (COLUMNS / ACROSS);
  Tile<half, ROWS / DOWN, COLUMNS / ACROSS, DOWN> tile;
  start_on_patch<COLUMNS>(tile, tile_row, tile_column, at.lane % 32);

  ROLLED for (uint chunk = first_chunk; chunk < end_chunk; chunk += p.patch_chunks) {
    const uint chunks = min(p.patch_chunks, end_chunk - chunk), units = chunks * taps;
    const uint end = (chunk * taps + units) * unit_size;
    uint offset = chunk * taps * unit_size + block.first_column * 8;
    ROLLED for (uint step = 0; step < STAGES - 1 && step * UNITS < units; ++step) {
      stage_units<COLUMNS, UNITS, THREADS>(advance(stages, step * STAGE_SLOTS), weights, offset,
                                           end, at.lane, p);
      offset += UNITS * unit_size;
    }
    if (chunk == first_chunk) {
      await_inputs();
      threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    const uint count = min(chunks * 8, p.group_inputs - chunk * 8);
    copy_patch<THREADS>(patch, b.x, pixels, chunk * 8, count, at.lane, p);
    end_stage();
    await_stages<0>(tile);
    if (p.group_inputs % 8 != 0) {
      threadgroup_barrier(mem_flags::mem_threadgroup);
      realign_patch<THREADS>(patch, pixels, count, at.lane, p);
    }

    // Each step refills the stage that the one before it multiplied.
    uint stage = 0, spare = (STAGES - 1) * STAGE_SLOTS;
    ROLLED for (uint unit = 0; unit < units; unit += UNITS) {
      await_stages<STAGES - 2>(tile);
      threadgroup_barrier(mem_flags::mem_threadgroup);
      if (unit + (STAGES - 1) * UNITS < units) {
        stage_units<COLUMNS, UNITS, THREADS>(advance(stages, spare), weights, offset, end, at.lane,
                                             p);
        offset += UNITS * unit_size;
      }
      end_stage();
      multiply_add_pairs<UNITS / 2, COLUMNS>(tile, patch, pairs, unit / 2, (units - unit + 1) / 2,
                                             advance(stages, stage));
      spare = stage;
      stage = stage == (STAGES - 1) * STAGE_SLOTS ? 0 : stage + STAGE_SLOTS;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }

  if (block.first_column + tile_column >= p.matrix_columns) return;
  emit_tile<DOWN * ACROSS, true>(b, p, tile, stages, block, tile_row, tile_column, at);
}

#define INSTANTIATE(name, rows, columns, units, down, across, stages)                 \
  STAGING_KERNEL(name##_f16, half, half, ConvParams, 32 * down * across, PATCH_SLOTS, \
                 convolve_patch<rows, columns, units, down, across, stages>)
MATRIX_PATCH_VARIANTS(INSTANTIATE)
