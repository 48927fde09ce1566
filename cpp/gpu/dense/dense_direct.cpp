#include <cmath>

#include "gpu/convolution/kernel.h"
#include "gpu/dense/lowering.h"

namespace mtlconv::gpu {

#include "shaders/dense/dense_direct.h"

namespace {

class DenseDirect : public ConvolutionShader {
 public:
  DenseDirect(const char* variant, int pixels, int slices, bool aligned, bool pointwise,
              bool staged)
      : ConvolutionShader("dense_direct", variant),
        pixels_(pixels),
        slices_(slices),
        aligned_(aligned),
        pointwise_(pointwise),
        staged_(staged) {
    shared_size = staged ? DIRECT_STAGED_ROWS * slices : 1;
  }

  bool supports(const Convolution& conv) const override {
    const auto lowering = lowering_of(conv);
    return lowering && (!aligned_ || inputs_come_in(conv, 4)) &&
           packed_shape(*lowering, conv.filter).pitch % (4 * slices_) == 0 &&
           (!pointwise_ || lower(conv).pointwise);
  }

  Packing packing(const Convolution& conv) const override { return *lowering_of(conv); }

  Launch launch(const Convolution& conv, int threads, int) const override {
    const Lowered lowered = lower(conv);
    const DirectParams p = {0, lowered.gemm, epilogue_params(conv),
                            blocks_of(lowered.parts, lowered.gemm.N, 4 * slices_)};
    const int64_t tiles = ceil_div<int64_t>(p.gemm.M, pixels_), blocks = p.blocks.all.value;
    const int64_t groups = staged_ ? ceil_div<int64_t>(tiles, threads) * blocks
                                   : ceil_div<int64_t>(tiles * blocks, threads);
    return {bytes_of(p), groups, work(conv, p, lowered, threads),
            lowered.paths(pixels_ * (staged_ ? threads : 1), 4 * slices_,
                          {staged_ && lowered.most_depth > DIRECT_STAGED_ROWS})};
  }

 private:
  Work work(const Convolution& conv, const DirectParams& p, const Lowered& lowered,
            int threads) const {
    const uint inputs = p.gemm.conv.group_inputs;
    const double vector = 4.0 * double(size_of(conv.dtype)), sums = pixels_ * slices_;
    const double taps = lowered.mean_depth / inputs;
    const double steps = taps * ceil_div(inputs, 4u);
    const double widening = conv.dtype == DType::float16 ? 4 : 0;
    const double input_loads = pixels_ * (aligned_ ? 1 : std::min<double>(inputs, 4));
    const double sharers = staged_ ? 1 : std::min<double>(p.blocks.in_group.value, 32);
    // Each group's weights lie in cache lines of their own.
    const double lines = staged_ ? 1 : std::min<double>(p.blocks.all.value, 32) / sharers;
    const double weight_bytes = lines * std::max(sharers / 32 * vector * slices_, 4.0);
    const double step = 16 * sums * (inputs < 4 ? 0.75 : 1) + input_loads * 3 + pixels_ * widening +
                        4 * slices_ * (staged_ ? 1 : 1.5 + widening) + 10;
    Work work;
    work.instructions = 80 + pixels_ * 25 + steps * step + (pointwise_ ? 0 : taps * pixels_ * 14) +
                        sums *
                            (15 + 58 * (p.epilogue.aligned ? 1 : std::min<double>(p.gemm.N, 4))) *
                            (p.gemm.scatters ? 1.6 : 1);
    if (slices_ > 1) work.instructions *= 1.5;  // Measured: these tiles issue them more slowly.
    work.near_bytes =
        steps *
            (input_loads *
                 line_bytes(conv.x_pitch() * vector / 4 * pixels_ * p.gemm.conv.columns.stride) /
                 sharers +
             4 * slices_ * weight_bytes) +
        sums * (staged_ ? 128 : vector * slices_) * (p.epilogue.aligned ? 1 : 4);
    work.far_bytes =
        steps * vector *
            (pixels_ / sharers / std::sqrt(taps + 1) + 4 * slices_ * sharers / threads) +
        sums * vector;
    work.round_trips = 2 + steps * 0.92;
    work.registers = 36 + 4 * sums + 10 * pixels_;
    work.code_instructions = step;
    return work;
  }

  int pixels_, slices_;
  bool aligned_, pointwise_, staged_;
};

}  // namespace

void add_dense_direct(GpuBackend& backend) {
#define ADD(name, ...) backend.add<DenseDirect>(#name, __VA_ARGS__);
  DENSE_DIRECT_VARIANTS(ADD)
#undef ADD
}

}  // namespace mtlconv::gpu
