#include <cmath>

#include "gpu/convolution/kernel.h"
#include "gpu/dense/lowering.h"

namespace mtlconv::gpu {
namespace {

class Matrix : public ConvolutionShader {
 public:
  Matrix(const char* variant, DType dtype, int rows, int columns, int depth, int down, int across,
         int stages, bool gather)
      : ConvolutionShader("matrix", variant),
        dtype_(dtype),
        size_(int(size_of(dtype))),
        rows_(rows),
        columns_(columns),
        depth_(depth),
        down_(down),
        across_(across),
        stages_(stages),
        gather_(gather) {
    fixed_threads = 32 * down * across;
    shared_size = MATRIX_SLOTS(size_, rows, columns, depth, down, across, stages, gather);
    needs_matrix_units = splits_sums = true;
  }

  // Without gathering, a slot must hold channels of one pixel, and start on 16 bytes.
  bool supports(const Convolution& conv) const override {
    return conv.dtype == dtype_ && lowering_of(conv) && has_headroom(conv) &&
           (gather_ || conv.filter.group_inputs() * int64_t{size_} % 16 == 0) &&
           conv.filter.taps() * int64_t{conv.filter.group_inputs()} < kDeepest;
  }

  Packing packing(const Convolution& conv) const override { return *lowering_of(conv); }

  // A part of under two steps is all prologue.
  int most_splits(const Convolution& conv) const override {
    return int(lower(conv).most_depth / (2 * depth_));
  }

  Launch launch(const Convolution& conv, int, int splits) const override {
    Lowered lowered = lower(conv);
    ConvParams& p = lowered.params;
    p.group_blocks = divisor(ceil_div<int64_t>(p.matrix_columns, columns_));
    p.splits = divisor(splits);
    const int64_t groups =
        ceil_div<int64_t>(p.positions, rows_) * p.group_blocks.value * lowered.parts * splits;
    return {p, groups, work(lowered, splits)};
  }

 private:
  // Leaves room to multiply a count of steps by the number of splits.
  static constexpr int64_t kDeepest = 1 << 26;

  Work work(const Lowered& lowered, int splits) const {
    const ConvParams& p = lowered.params;
    const bool half = dtype_ == DType::float16;
    const double threads = fixed_threads, sums = rows_ * columns_ / threads;
    const double tile_rows = rows_ / down_, tile_columns = columns_ / across_;
    const double steps = std::ceil(std::ceil(lowered.mean_depth / depth_) / splits);
    const double all_columns = double(p.group_blocks.value) * columns_;
    const double filled = p.matrix_columns / all_columns;
    const double busy = std::ceil(p.matrix_columns / tile_columns) * tile_columns / all_columns;

    const double left_slots = rows_ * depth_ * size_ / 16 / threads;
    const double right_slots = columns_ * depth_ * size_ / 16 / threads;
    const bool singly = gather_ && half && p.group_inputs % 2 != 0;
    const double gathered = gather_ ? left_slots * (singly ? 8 : 4) : 0;
    // A step that ends within a tap makes some thread of every SIMD group seek the next.
    const double seeks =
        gather_ ? 0 : std::min(depth_ * (p.group_inputs % depth_ ? 2.0 : 1) / p.group_inputs, 1.0);
    // float16 operands are shared across a SIMD group, and the right one by 4 groups above one
    // another (on Hopper); float32 ones only along the rows and columns of a grid of its lanes.
    const int wide = columns_ / across_ % 64 == 0 ? 8 : columns_ / across_ % 16 == 0 ? 4 : 2;
    const double operand_bytes = busy * depth_ * size_ / 32 *
                                 (half ? tile_rows + tile_columns * (down_ % 4 ? 1 : 0.084)
                                       : (tile_rows * wide + tile_columns * 32 / wide) * 0.45);
    const double stores = sums * busy * (p.aligned_outputs ? 0.25 : 1);
    const double output_bytes = sums * filled * (splits > 1 ? 4 : size_);

    Work work;
    work.code_instructions = 83 + (left_slots + right_slots) * 9.5 + gathered * (half ? 11 : 3.7) +
                             (gather_ ? 37 : 0) + seeks * (34 + left_slots * 12) +
                             operand_bytes * 0.031;
    work.instructions = (half ? 100 : 130) + left_slots * 48 + steps * work.code_instructions +
                        sums * 3.1 + stores * (half ? 10 : 6.8) +
                        (p.scatters ? tile_rows * 4.5 : 0);
    work.matrix_multiplies = steps * sums * busy * depth_;
    work.near_bytes =
        steps * (operand_bytes + 16 * (left_slots + right_slots) + 12 * gathered) + stores * 18;
    // Short runs of an input row waste a part of what is fetched for them.
    const double run_bytes = std::min<double>(depth_, p.group_inputs) * size_;
    work.far_bytes =
        steps * 16 *
            (left_slots * (gather_ ? 0.47 : 0.46 + 30 / run_bytes) + right_slots * filled * 0.29) +
        output_bytes * 1.2;
    work.round_trips =
        0.31 + sums * 0.048 + steps * (singly ? 0.88 : (half ? 0.89 : 1) / (stages_ - 0.66));
    work.registers = (half ? 36 + sums * 1.25 : 50 + sums * 1.6) + 2 * left_slots;
    return work;
  }

  DType dtype_;
  int size_, rows_, columns_, depth_, down_, across_, stages_;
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
