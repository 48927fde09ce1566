#include <cmath>

#include "gpu/block/gated.h"
#include "gpu/dense/half_tile.h"

namespace mtlconv::gpu {

#include "shaders/dense/matrix.h"

namespace {

struct Matrix : Variant {
  int bm, bn, bk, wm, wn, stages;
  bool gather;
  DType dtype = DType::float32;
  bool gated = false;
  int size = int(size_of(dtype));

  Packing packing(const Convolution& conv) const { return *lowering_of(conv); }
  Smoothing smoothing() const { return Smoothing::in_loop; }
  Needs needs() const {
    return {32 * wm * wn,
            MATRIX_SLOTS(on_apple, size, bm, bn, bk, wm, wn, stages, gather,
                         (gated ? MATRIX_GATE_SLOTS : 0)),
            true};
  }

  // Without gathering, a slot must hold channels of one pixel, and start on 16 bytes.
  bool supports(const Convolution& conv) const {
    // A block's positions must lie in no more images than a stage has gates for.
    const int64_t images = (bm - 2) / (int64_t{conv.out_height} * conv.out_width) + 2;
    if (gated && std::min(images, conv.batch) * bk * size / 16 > MATRIX_GATE_SLOTS) return false;
    return conv.dtype == dtype && lowering_of(conv) && has_headroom(conv) &&
           (gather || inputs_come_in(conv, 16 / size)) &&
           conv.filter.taps() * int64_t{conv.filter.group_inputs()} < kDeepest;
  }

  // A part of under two steps is all prologue.
  int most_splits(const Convolution& conv) const { return int(lower(conv).most_depth / (2 * bk)); }

  Launch launch(const Convolution& conv, int, int splits) const {
    const Lowered lowered = lower(conv);
    const int inputs = conv.filter.group_inputs();
    const bool masks = form == Form::images && !lowered.gemm.conv.folds &&
                       std::max(lowered.down.reach, lowered.across.reach) < MASKED_TAPS;
    MatrixParams p = {
        0,     epilogue_params(conv),   matrix_grid(conv, lowered, bn, splits),   divisor(inputs),
        masks, inputs_come_in(conv, 2), stores_tiles(conv, lowered.gemm, splits), lowered.gemm};
    if (!on_apple) pack_results(p.grid, conv, p.gemm, bn / wn, true);
    const int64_t steps = ceil_div<int64_t>(lowered.most_depth, bk) / splits;
    return {
        bytes_of(p), groups_in(p.grid, p.gemm.M, bm),
        on_apple    ? apple_work(p, lowered, splits)
        : size == 4 ? nvidia_float_work(p, lowered, splits)
                    : nvidia_half_work(p, lowered, splits),
        lowered.paths(bm, bn,
                      {lowered.most_depth % bk != 0, steps > 1, steps > stages, p.stores_tiles,
                       p.grid.packed_size, p.grid.in_runs, gather ? masks : tiling(inputs, bk)})};
  }

  // Leaves room to multiply a count of steps by the number of splits.
  static constexpr int64_t kDeepest = 1 << 26;

  // Metal specifies no way to reach one sum, so an activation, a residual or float16 needs the
  // bands.
  bool stores_tiles(const Convolution& conv, const Gemm& gemm, int splits) const {
    const EpilogueParams epilogue = epilogue_params(conv);
    const bool plain = dtype == DType::float32 && !epilogue.has_extras && epilogue.low == -INFINITY;
    return on_apple && (plain || splits > 1) && !gemm.scatters && epilogue.aligned &&
           gemm.N % 8 == 0;
  }

  // What a thread has to do on any platform.
  struct Share {
    double sums, steps;
    double filled, busy;      // Of the columns: those that exist, and those that are multiplied.
    double a_slots, b_slots;  // In each step, as are the rest.
    double gathered;          // Elements, or pairs of them.
    double seeks;             // Of the next tap.
  };

  Share share_of(const MatrixParams& p, const Lowered& lowered, int splits) const {
    const uint inputs = p.gemm.conv.group_inputs;
    const double threads = needs().threads, tile_columns = bn / wn;
    const double all_columns = double(p.grid.column_blocks.value) * bn;
    const double a_slots = bm * bk * size / 16 / threads;
    return {bm * bn / threads, std::ceil(std::ceil(lowered.mean_depth / bk) / splits),
            p.gemm.N / all_columns, std::ceil(p.gemm.N / tile_columns) * tile_columns / all_columns,
            a_slots, bn * bk * size / 16 / threads,
            gather ? a_slots * (dtype == DType::float16 && !p.in_pairs ? 8 : 4) : 0,
            // A step that ends within a tap makes some thread of every SIMD group seek the next.
            gather ? 0 : std::min(bk * (inputs % bk ? 2.0 : 1) / inputs, 1.0)};
  }

  Work apple_work(const MatrixParams& p, const Lowered& lowered, int splits) const {
    const auto [sums, steps, filled, busy, a_slots, b_slots, gathered, seeks] =
        share_of(p, lowered, splits);
    const double operands =
        busy * bk / 8 * (bm / wm + bn / wn) / 8;  // Of 8x8, two elements a thread.
    const double banded = p.stores_tiles && p.gemm.M >= uint(bm) ? 0 : sums * busy;

    Work work;
    work.code_instructions = 20 + (b_slots + (gather ? 0 : a_slots)) * 10 + 2 * operands +
                             (gather ? 30 + gathered * 10 : seeks * (20 + a_slots * 8));
    work.instructions = 150 + a_slots * 25 + steps * work.code_instructions + 2 * sums +
                        banded * (p.epilogue.smooth && splits == 1 ? 35
                                  : p.epilogue.aligned             ? 6
                                                                   : 14);
    work.matrix_multiplies = steps * sums * busy * bk;
    work.near_bytes =
        steps * (operands * 2 * size + 32 * (a_slots + b_slots) + 12 * gathered) + banded * 12;
    work.far_bytes =
        steps * 16 * (a_slots + b_slots * filled) + sums * filled * (splits > 1 ? 4 : size);
    work.round_trips =
        round_trips(0, steps, steps);  // With one stage, every step waits for its loads.
    work.registers = 60 + sums;
    return work;
  }

  Work nvidia_float_work(const MatrixParams& p, const Lowered& lowered, int splits) const {
    const auto [sums, steps, filled, busy, a_slots, b_slots, gathered, seeks] =
        share_of(p, lowered, splits);
    const double tile_rows = bm / wm, tile_columns = bn / wn;
    // Operands are shared only along the rows and columns of a grid of a SIMD group's lanes.
    const int wide = bn / wn % 64 == 0 ? 8 : bn / wn % 16 == 0 ? 4 : 2;
    const double operand_bytes =
        busy * bk / 8 * (tile_rows * wide + tile_columns * 32 / wide) * 0.45;
    const double stores = sums * busy * (p.epilogue.aligned ? 0.25 : 1);

    Work work;
    work.code_instructions = 83 + (a_slots + b_slots) * 9.5 + gathered * 3.7 + (gather ? 37 : 0) +
                             seeks * (34 + a_slots * 12) + operand_bytes * 0.031;
    work.instructions = 130 + a_slots * 48 + steps * work.code_instructions + sums * 3.1 +
                        stores * 6.8 + (p.epilogue.smooth && splits == 1 ? sums * 25 : 0) +
                        (p.gemm.scatters ? tile_rows * 4.5 : 0);
    work.matrix_multiplies = steps * sums * busy * bk;
    work.near_bytes =
        steps * (operand_bytes + 16 * (a_slots + b_slots) + 12 * gathered) + stores * 18;
    work.far_bytes =
        steps * 16 *
            (a_slots * (gather ? 0.47 : 0.46 + 30 / run_bytes(p)) + b_slots * filled * 0.29) +
        sums * filled * 4.8;
    work.round_trips = 0.31 + sums * 0.048 + steps / (stages - 0.66);
    work.registers = 50 + sums * 1.6 + 2 * a_slots;
    return work;
  }

  Work nvidia_half_work(const MatrixParams& p, const Lowered& lowered, int splits) const {
    const auto [sums, steps, filled, busy, a_slots, b_slots, gathered, seeks] =
        share_of(p, lowered, splits);
    const bool singly = gather && !p.in_pairs;
    const double operand_bytes = steps * busy * bk / 16 * tile_operands(bm / wm, bn / wn, wm);

    Work work =
        half_epilogue_work(p.grid, p.gemm, p.epilogue, bm / wm, bn / wn * busy, filled / busy);
    work.code_instructions = 41 + (a_slots + b_slots) * 4 + gathered * 8.4 + (gather ? 51 : 0) +
                             seeks * (36 + a_slots * 9.8);
    work.instructions +=
        52 + a_slots * 32 + steps * work.code_instructions + (wm % 4 ? operand_bytes * 0.042 : 0);
    work.matrix_multiplies = steps * sums * busy * bk * 0.63;
    work.near_bytes += operand_bytes * 1.3 + steps * (8.6 * (a_slots + b_slots) + 7 * gathered);
    work.far_bytes +=
        steps * (a_slots * (gather ? 7 : 15 + 1100.0 / run_bytes(p)) + b_slots * filled * 2.7);
    work.round_trips += 1.1 + steps * (singly ? 1.2 : 0.72 / (stages - 1) + 0.05);
    work.registers = 36 + sums * 1.3 + 2 * a_slots;
    return work;
  }

  // Short runs of an input row waste a part of what is fetched for them.
  double run_bytes(const MatrixParams& p) const {
    return std::min<double>(bk, p.gemm.conv.group_inputs) * size;
  }
};

}  // namespace

void add_matrix(GpuBackend& backend) {
#define HALF_VARIANT(...) VARIANT(__VA_ARGS__, DType::float16)
  add_family<Matrix>(backend, "matrix", {MATRIX_F32_VARIANTS(VARIANT)});
  add_family<Matrix>(backend, "matrix", {MATRIX_F16_VARIANTS(HALF_VARIANT)});
  add_family<Matrix>(backend, "matrix", {MATRIX_VOLUME_F32_VARIANTS(VARIANT)}, Form::volumes);
  add_family<Matrix>(backend, "matrix", {MATRIX_VOLUME_F16_VARIANTS(HALF_VARIANT)}, Form::volumes);
#define GATED_FLOATS(...) VARIANT(__VA_ARGS__, DType::float32, true)
#define GATED_HALVES(...) VARIANT(__VA_ARGS__, DType::float16, true)
  add_gated_family<Matrix>(backend, "matrix", {MATRIX_GATED_F32_VARIANTS(GATED_FLOATS)});
  add_gated_family<Matrix>(backend, "matrix", {MATRIX_GATED_F16_VARIANTS(GATED_HALVES)});
}

}  // namespace mtlconv::gpu
