#include <cmath>

#include "gpu/convolution/kernel.h"
#include "gpu/dense/lowering.h"

namespace mtlconv::gpu {

#include "shaders/dense/matrix.h"

namespace {

class Matrix : public ConvolutionShader {
 public:
  Matrix(const char* variant, DType dtype, int bm, int bn, int bk, int wm, int wn, int stages,
         bool gather)
      : ConvolutionShader("matrix", variant),
        dtype_(dtype),
        size_(int(size_of(dtype))),
        bm_(bm),
        bn_(bn),
        bk_(bk),
        wm_(wm),
        wn_(wn),
        stages_(stages),
        gather_(gather) {
    fixed_threads = 32 * wm * wn;
    shared_size = MATRIX_SLOTS(size_, bm, bn, bk, wm, wn, stages, gather);
    needs_matrix_units = splits_sums = true;
  }

  // Without gathering, a slot must hold channels of one pixel, and start on 16 bytes.
  bool supports(const Convolution& conv) const override {
    return conv.dtype == dtype_ && lowering_of(conv) && has_headroom(conv) &&
           (gather_ || inputs_come_in(conv, 16 / size_)) &&
           conv.filter.taps() * int64_t{conv.filter.group_inputs()} < kDeepest;
  }

  Packing packing(const Convolution& conv) const override { return *lowering_of(conv); }

  // A part of under two steps is all prologue.
  int most_splits(const Convolution& conv) const override {
    return int(lower(conv).most_depth / (2 * bk_));
  }

  Launch launch(const Convolution& conv, int, int splits) const override {
    const Lowered lowered = lower(conv);
    const int inputs = conv.filter.group_inputs();
    const bool masks = !lowered.gemm.conv.folds &&
                       std::max(lowered.down.reach, lowered.across.reach) < MASKED_TAPS;
    const MatrixParams p = {0,
                            lowered.gemm,
                            epilogue_params(conv),
                            matrix_grid(conv, lowered, bn_, splits),
                            divisor(inputs),
                            masks,
                            inputs_come_in(conv, 2)};
    const int64_t steps = ceil_div<int64_t>(lowered.most_depth, bk_) / splits;
    return {bytes_of(p), groups_in(p.grid, p.gemm.M, bm_), work(p, lowered, splits),
            lowered.paths(bm_, bn_,
                          {lowered.most_depth % bk_ != 0, steps > 1, steps > stages_,
                           gather_ ? masks : tiling(inputs, bk_),
                           // Whether some SIMD group of the last block is idle.
                           int((p.gemm.N - 1) % bn_) < bn_ - bn_ / wn_})};
  }

 private:
  // Leaves room to multiply a count of steps by the number of splits.
  static constexpr int64_t kDeepest = 1 << 26;

  Work work(const MatrixParams& p, const Lowered& lowered, int splits) const {
    const uint inputs = p.gemm.conv.group_inputs;
    const bool half = dtype_ == DType::float16;
    const double threads = fixed_threads, sums = bm_ * bn_ / threads;
    const double tile_rows = bm_ / wm_, tile_columns = bn_ / wn_;
    const double steps = std::ceil(std::ceil(lowered.mean_depth / bk_) / splits);
    const double all_columns = double(p.grid.column_blocks.value) * bn_;
    const double filled = p.gemm.N / all_columns;
    const double busy = std::ceil(p.gemm.N / tile_columns) * tile_columns / all_columns;

    const double a_slots = bm_ * bk_ * size_ / 16 / threads;
    const double b_slots = bn_ * bk_ * size_ / 16 / threads;
    const bool singly = gather_ && half && !p.in_pairs;
    const double gathered = gather_ ? a_slots * (singly ? 8 : 4) : 0;
    // A step that ends within a tap makes some thread of every SIMD group seek the next.
    const double seeks = gather_ ? 0 : std::min(bk_ * (inputs % bk_ ? 2.0 : 1) / inputs, 1.0);
    // float16 operands are shared across a SIMD group, and B by 4 groups above one
    // another (on Hopper); float32 ones only along the rows and columns of a grid of its lanes.
    const int wide = bn_ / wn_ % 64 == 0 ? 8 : bn_ / wn_ % 16 == 0 ? 4 : 2;
    const double operand_bytes = busy * bk_ * size_ / 32 *
                                 (half ? tile_rows + tile_columns * (wm_ % 4 ? 1 : 0.084)
                                       : (tile_rows * wide + tile_columns * 32 / wide) * 0.45);
    const double stores = sums * busy * (p.epilogue.aligned ? 0.25 : 1);
    const double output_bytes = sums * filled * (splits > 1 ? 4 : size_);

    Work work;
    work.code_instructions = 83 + (a_slots + b_slots) * 9.5 + gathered * (half ? 11 : 3.7) +
                             (gather_ ? 37 : 0) + seeks * (34 + a_slots * 12) +
                             operand_bytes * 0.031;
    work.instructions = (half ? 100 : 130) + a_slots * 48 + steps * work.code_instructions +
                        sums * 3.1 + stores * (half ? 10 : 6.8) +
                        (p.gemm.scatters ? tile_rows * 4.5 : 0);
    work.matrix_multiplies = steps * sums * busy * bk_;
    work.near_bytes =
        steps * (operand_bytes + 16 * (a_slots + b_slots) + 12 * gathered) + stores * 18;
    // Short runs of an input row waste a part of what is fetched for them.
    const double run_bytes = std::min<double>(bk_, inputs) * size_;
    work.far_bytes =
        steps * 16 *
            (a_slots * (gather_ ? 0.47 : 0.46 + 30 / run_bytes) + b_slots * filled * 0.29) +
        output_bytes * 1.2;
    work.round_trips =
        0.31 + sums * 0.048 + steps * (singly ? 0.88 : (half ? 0.89 : 1) / (stages_ - 0.66));
    work.registers = (half ? 36 + sums * 1.25 : 50 + sums * 1.6) + 2 * a_slots;
    return work;
  }

  DType dtype_;
  int size_, bm_, bn_, bk_, wm_, wn_, stages_;
  bool gather_;
};

}  // namespace

void add_matrix(GpuBackend& backend) {
#define ADD(name, ...) backend.add<Matrix>(#name, __VA_ARGS__);
#define ADD_F32(name, ...) ADD(name, DType::float32, __VA_ARGS__)
#define ADD_F16(name, ...) ADD(name, DType::float16, __VA_ARGS__)
  MATRIX_F32_VARIANTS(ADD_F32)
  MATRIX_F16_VARIANTS(ADD_F16)
#undef ADD
#undef ADD_F32
#undef ADD_F16
}

}  // namespace mtlconv::gpu
