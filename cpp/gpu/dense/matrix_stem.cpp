#include <cmath>

#include "gpu/dense/half_tile.h"

namespace mtlconv::gpu {

#include "shaders/dense/matrix_stem.h"

namespace {

struct MatrixStem : Variant {
  int bm, bn, step_units, wm, tiles, kilobytes;

  Packing packing(const Convolution& conv) const { return *lowering_of(conv); }
  Smoothing smoothing() const { return Smoothing::in_loop; }
  Needs needs() const { return {32 * wm, kilobytes * 64, true}; }

  // The sizes of StemParams, before they are known to be small.
  struct Patch {
    int64_t run, chunks, units, rows, pitch;
  };

  Patch patch_of(const Lowered& lowered) const {
    const Conv& p = lowered.gemm.conv;
    const int64_t run = int64_t{lowered.across.taps} * p.group_inputs;
    const int64_t chunks = ceil_div<int64_t>(run, 8), units = chunks * lowered.down.taps;
    return {run, chunks, units,
            int64_t{bm / STEM_STRIP - 1} * p.rows.stride + lowered.down.reach + 1,
            (chunks + units % 2) * STEM_STRIP};
  }

  bool supports(const Convolution& conv) const {
    if (conv.dtype != DType::float16 || !lowering_of(conv) || !has_headroom(conv)) return false;
    const Lowered lowered = lower(conv);
    const Conv& p = lowered.gemm.conv;
    if (lowered.parts > 1 || p.folds || p.columns.dilation > 1 || p.x_pitch != p.group_inputs) {
      return false;
    }
    // Offsets along a row are signed, and reach into the padding. Positions fill whole tiles.
    const double columns = double(p.columns.tiles.value) + STEM_STRIP;
    const double along = columns * p.columns.stride + conv.pad_left + lowered.across.taps + 8;
    const double positions = double(conv.batch) * columns * (double(p.rows.tiles.value) + bm);
    if (std::max(along * p.x_pitch, positions) >= kElementLimit) return false;

    const Patch patch = patch_of(lowered);
    if (patch.chunks > needs().threads / STEM_STRIP || patch.units > STEM_PAIR_SLOTS * 8) {
      return false;
    }
    const int stages = on_apple || patch.units <= step_units ? 1 : 2;
    const int others =
        stages * step_units * bn + STEM_PAIR_SLOTS + MATRIX_BIAS_SLOTS(on_apple, 2, bn);
    // The results pass through the patch's room.
    const int64_t bands = wm * 16 * MATRIX_BAND_PITCH(bn);
    return others + std::max(patch.rows * patch.pitch, bands) <= needs().slots;
  }

  Launch launch(const Convolution& conv, int, int) const {
    Lowered lowered = lower(conv);
    Gemm& gemm = lowered.gemm;
    Axis &rows = gemm.conv.rows, &columns = gemm.conv.columns;
    const Paths edges = {tiling(rows.tiles.value, bm / STEM_STRIP),
                         tiling(columns.tiles.value, STEM_STRIP)};
    rows.tiles = divisor(ceil_div<int64_t>(rows.tiles.value, bm / STEM_STRIP));
    columns.tiles = divisor(ceil_div<int64_t>(columns.tiles.value, STEM_STRIP));
    const int64_t positions = conv.batch * rows.tiles.value * columns.tiles.value * bm;
    gemm.M = uint(positions);
    const Patch patch = patch_of(lowered);
    StemParams p = {0,
                    epilogue_params(conv),
                    matrix_grid(conv, lowered, bn, 1),
                    uint(__builtin_ctz(bm)),
                    uint(patch.run),
                    divisor(patch.chunks),
                    uint(patch.units),
                    uint(patch.rows),
                    uint(patch.pitch),
                    gemm};
    if (!on_apple) pack_results(p.grid, conv, gemm, bn, false);
    return {bytes_of(p), groups_in(p.grid, positions, tiles * bm), repeated(tile_work(p)),
            lowered.paths(
                bm, bn,
                {edges[0], edges[1], p.grid.packed_size, patch.run % 8, patch.chunks > 1,
                 patch.units % 2, tiling(patch.units, step_units), tiling(positions / bm, tiles)})};
  }

  // For one tile.
  Work tile_work(const StemParams& p) const {
    const double threads = needs().threads, sums = bm * bn / threads;
    const double filled = p.gemm.N / (double(p.grid.column_blocks.value) * bn);
    const double a_slots =
        std::ceil(p.patch_rows / std::floor(threads / STEM_STRIP / p.chunks.value));
    const double steps = ceil_div<uint>(p.units, step_units);
    // A single step's weights stay for all the tiles.
    const double b_slots = steps * step_units * bn / threads / (steps > 1 ? 1 : tiles);
    Work work;
    if (on_apple) {
      work.instructions = 200 + a_slots * 80 + b_slots * 25 + steps * 20 +
                          p.units * (10 + (bm / wm + bn) / 4) +
                          sums * (p.epilogue.aligned ? 7 : 20);
      work.near_bytes = 64 * a_slots + 32 * b_slots + p.units * (bm / wm + bn) / 2 + sums * 12;
      work.far_bytes = 8 * (a_slots + b_slots) + sums * filled * 2;
      work.round_trips = 1 + a_slots + steps;
    } else {
      work = half_epilogue_work(p.grid, p.gemm, p.epilogue, bm / wm, bn, filled);
      work.instructions +=
          86 + std::ceil(a_slots / 5) * 150 + p.units * 3.8 + 68.0 / tiles + b_slots * 16;
      work.near_bytes +=
          110 * a_slots + 24 * b_slots + p.units * tile_operands(bm / wm, bn, wm) * 0.54;
      work.far_bytes += 8.1 * a_slots;
      work.round_trips += 0.79 + std::ceil(a_slots / 5) * 2 + (steps - 1) * 0.56;
    }
    work.matrix_multiplies = p.units * 8 * sums;
    work.registers = std::min(56 + sums * 1.2, 128.0);
    return work;
  }

  Work repeated(Work work) const {
    for (double* each : {&work.instructions, &work.matrix_multiplies, &work.near_bytes,
                         &work.far_bytes, &work.round_trips}) {
      *each *= tiles;
    }
    return work;
  }
};

}  // namespace

void add_matrix_stem(GpuBackend& backend) {
  add_family<MatrixStem>(backend, "matrix_stem", {MATRIX_STEM_VARIANTS(VARIANT)});
}

}  // namespace mtlconv::gpu
