#include <cmath>

#include "gpu/dense/lowering.h"

namespace mtlconv::gpu {

#include "shaders/dense/matrix_stem.h"

namespace {

struct MatrixStem : Variant {
  int bm, bn, step_units, wm, tiles, kilobytes;

  Packing packing(const Convolution& conv) const { return *lowering_of(conv); }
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
    // Offsets along a row are signed, and reach into the padding.
    const double columns = (p.columns.tiles.value + STEM_STRIP) * double(p.columns.stride);
    if ((columns + conv.pad_left + lowered.across.taps + 8) * p.x_pitch >= kElementLimit)
      return false;
    const Patch patch = patch_of(lowered);
    if (patch.chunks > needs().threads / STEM_STRIP || patch.units > STEM_PAIR_SLOTS * 8)
      return false;
    const int stages = on_apple || patch.units <= step_units ? 1 : 2;
    return stages * step_units * bn + STEM_PAIR_SLOTS +
               std::max<int64_t>(patch.rows * patch.pitch, wm * 16 * MATRIX_BAND_PITCH(bn)) +
               MATRIX_BIAS_SLOTS(on_apple, 2, bn) <=
           needs().slots;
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
                    gemm,
                    epilogue_params(conv),
                    matrix_grid(conv, lowered, bn, 1),
                    uint(__builtin_ctz(bm)),
                    uint(patch.run),
                    divisor(patch.chunks),
                    uint(patch.units),
                    uint(patch.rows),
                    uint(patch.pitch)};
    if (!on_apple) pack_results(p.grid, conv, gemm, bn, false);
    return {bytes_of(p), groups_in(p.grid, positions, tiles * bm), work(p),
            lowered.paths(bm, bn,
                          {edges[0], edges[1], p.grid.packed_size, patch.run % 8, patch.chunks > 1,
                           patch.units % 2, tiling(patch.units, step_units)})};
  }

  Work work(const StemParams& p) const {
    const double threads = needs().threads, sums = bm * bn / threads;
    const double filled = p.gemm.N / (double(p.grid.column_blocks.value) * bn);
    const double a_slots =
        std::ceil(p.patch_rows / std::floor(threads / STEM_STRIP / p.chunks.value));
    const double steps = ceil_div<uint>(p.units, step_units),
                 b_slots = steps * step_units * bn / threads;
    const double stores = sums * (p.grid.packed_size == 8 ? 3
                                  : p.epilogue.aligned    ? 6
                                                          : 14 * filled);

    Work work;
    work.code_instructions = 300;
    work.instructions = 250 + a_slots * 35 + b_slots * 12 + p.units * 4 + stores + bm / wm * 2;
    work.matrix_multiplies = round_up<uint>(p.units, on_apple ? 1 : 2) * 8 * sums;
    work.near_bytes = 64 * a_slots + 32 * b_slots +
                      p.units * (bm / wm + bn * (on_apple ? 1 : 0.25)) / 2 + sums * 6;
    work.far_bytes = 8 * a_slots + 8 * b_slots + sums * filled * 2;
    work.round_trips = 1 + (on_apple ? a_slots : std::ceil(a_slots / 5)) + (steps - 1) / 2;
    work.registers = std::min(64 + sums, 128.0);
    work.instructions *= tiles * 0.8;
    work.matrix_multiplies *= tiles;
    work.near_bytes *= tiles;
    work.far_bytes *= tiles;
    work.round_trips *= tiles;
    return work;
  }
};

}  // namespace

void add_matrix_stem(GpuBackend& backend) {
  add_family<MatrixStem>(backend, "matrix_stem", {MATRIX_STEM_VARIANTS(VARIANT)});
}

}  // namespace mtlconv::gpu
