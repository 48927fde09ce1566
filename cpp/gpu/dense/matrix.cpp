#include <cmath>

#include "gpu/dense/lowering.h"

namespace mtlconv::gpu {

#include "shaders/dense/matrix.h"

namespace {

struct Matrix : Variant {
  int bm, bn, bk, wm, wn, stages;
  bool gather;
  DType dtype = DType::float32;
  int size = int(size_of(dtype));

  Packing packing(const Convolution& conv) const { return *lowering_of(conv); }
  Needs needs() const {
    return {32 * wm * wn, MATRIX_SLOTS(size, bm, bn, bk, wm, wn, stages, gather), true};
  }

  // Without gathering, a slot must hold channels of one pixel, and start on 16 bytes.
  bool supports(const Convolution& conv) const {
    return conv.dtype == dtype && lowering_of(conv) && has_headroom(conv) &&
           (gather || inputs_come_in(conv, 16 / size)) &&
           conv.filter.taps() * int64_t{conv.filter.group_inputs()} < kDeepest;
  }

  // A part of under two steps is all prologue.
  int most_splits(const Convolution& conv) const { return int(lower(conv).most_depth / (2 * bk)); }

  Launch launch(const Convolution& conv, int, int splits) const {
    const Lowered lowered = lower(conv);
    const int inputs = conv.filter.group_inputs();
    const bool masks = !lowered.gemm.conv.folds &&
                       std::max(lowered.down.reach, lowered.across.reach) < MASKED_TAPS;
    const MatrixParams p = {0,
                            lowered.gemm,
                            epilogue_params(conv),
                            matrix_grid(conv, lowered, bn, splits),
                            divisor(inputs),
                            masks,
                            inputs_come_in(conv, 2)};
    const int64_t steps = ceil_div<int64_t>(lowered.most_depth, bk) / splits;
    return {bytes_of(p), groups_in(p.grid, p.gemm.M, bm), work(p, lowered, splits),
            lowered.paths(bm, bn,
                          {lowered.most_depth % bk != 0, steps > 1, steps > stages,
                           gather ? masks : tiling(inputs, bk)})};
  }

  // Leaves room to multiply a count of steps by the number of splits.
  static constexpr int64_t kDeepest = 1 << 26;

  Work work(const MatrixParams& p, const Lowered& lowered, int splits) const {
    const uint inputs = p.gemm.conv.group_inputs;
    const bool half = dtype == DType::float16;
    const double threads = needs().threads, sums = bm * bn / threads;
    const double tile_rows = bm / wm, tile_columns = bn / wn;
    const double steps = std::ceil(std::ceil(lowered.mean_depth / bk) / splits);
    const double all_columns = double(p.grid.column_blocks.value) * bn;
    const double filled = p.gemm.N / all_columns;
    const double busy = std::ceil(p.gemm.N / tile_columns) * tile_columns / all_columns;

    const double a_slots = bm * bk * size / 16 / threads;
    const double b_slots = bn * bk * size / 16 / threads;
    const bool singly = gather && half && !p.in_pairs;
    const double gathered = gather ? a_slots * (singly ? 8 : 4) : 0;
    // A step that ends within a tap makes some thread of every SIMD group seek the next.
    const double seeks = gather ? 0 : std::min(bk * (inputs % bk ? 2.0 : 1) / inputs, 1.0);
    // float16 operands are shared across a SIMD group, and B by 4 groups above one
    // another (on Hopper); float32 ones only along the rows and columns of a grid of its lanes.
    const int wide = bn / wn % 64 == 0 ? 8 : bn / wn % 16 == 0 ? 4 : 2;
    const double operand_bytes = busy * bk * size / 32 *
                                 (half ? tile_rows + tile_columns * (wm % 4 ? 1 : 0.084)
                                       : (tile_rows * wide + tile_columns * 32 / wide) * 0.45);
    const double stores = sums * busy * (p.epilogue.aligned ? 0.25 : 1);
    const double output_bytes = sums * filled * (splits > 1 ? 4 : size);

    Work work;
    work.code_instructions = 83 + (a_slots + b_slots) * 9.5 + gathered * (half ? 11 : 3.7) +
                             (gather ? 37 : 0) + seeks * (34 + a_slots * 12) +
                             operand_bytes * 0.031;
    work.instructions = (half ? 100 : 130) + a_slots * 48 + steps * work.code_instructions +
                        sums * 3.1 + stores * (half ? 10 : 6.8) +
                        (p.gemm.scatters ? tile_rows * 4.5 : 0);
    work.matrix_multiplies = steps * sums * busy * bk;
    work.near_bytes =
        steps * (operand_bytes + 16 * (a_slots + b_slots) + 12 * gathered) + stores * 18;
    // Short runs of an input row waste a part of what is fetched for them.
    const double run_bytes = std::min<double>(bk, inputs) * size;
    work.far_bytes =
        steps * 16 * (a_slots * (gather ? 0.47 : 0.46 + 30 / run_bytes) + b_slots * filled * 0.29) +
        output_bytes * 1.2;
    work.round_trips =
        0.31 + sums * 0.048 + steps * (singly ? 0.88 : (half ? 0.89 : 1) / (stages - 0.66));
    work.registers = (half ? 36 + sums * 1.25 : 50 + sums * 1.6) + 2 * a_slots;
    return work;
  }
};

}  // namespace

void add_matrix(GpuBackend& backend) {
#define HALF_VARIANT(...) VARIANT(__VA_ARGS__, DType::float16)
  add_family<Matrix>(backend, "matrix", {MATRIX_F32_VARIANTS(VARIANT)});
  add_family<Matrix>(backend, "matrix", {MATRIX_F16_VARIANTS(HALF_VARIANT)});
}

}  // namespace mtlconv::gpu
