#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

#include "shaders/depthwise/depthwise_general.h"

namespace {

class DepthwiseGeneral : public ConvolutionShader {
 public:
  DepthwiseGeneral(const char* variant, int multiplier)
      : ConvolutionShader("depthwise_general", variant), multiplier_(multiplier) {}

  bool supports(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    if (filter.transposed || !filter.depthwise()) return false;
    return multiplier_ == 0 ||
           (filter.group_outputs() == multiplier_ && filter.out_channels % 4 == 0 &&
            (multiplier_ > 1 || conv.x_alignment() % 4 == 0));
  }

  Packing packing(const Convolution&) const override { return Packing::taps; }

  Launch launch(const Convolution& conv, int threads, int) const override {
    auto p = params_for<DepthwiseGeneralParams>(conv);
    p.blocks = divisor(ceil_div(conv.filter.out_channels, 4));
    p.channels = conv.filter.out_channels;
    p.epilogue.aligned = conv.y_alignment() % 4 == 0;

    const double taps = conv.filter.taps(), vector = 4.0 * double(size_of(conv.dtype));
    Work work;
    work.instructions = (p.epilogue.aligned ? 90 : 160) + taps * (multiplier_ ? 29 : 54);
    work.near_bytes = (taps * (multiplier_ ? 2 : 5) + 1) * vector;
    work.far_bytes = (conv.filter.rows.size + 1) * vector;
    work.round_trips = 1 + taps * 0.64;
    work.registers = 32;
    return {bytes_of(p),
            groups_for_tiles(p.conv, p.blocks.value, threads),
            work,
            {p.blocks.value > 1, conv.filter.group_outputs() > 1}};
  }

 private:
  int multiplier_;
};

}  // namespace

void add_depthwise_general(GpuBackend& backend) {
#define ADD(name, ...) backend.add<DepthwiseGeneral>(#name, __VA_ARGS__);
  DEPTHWISE_GENERAL_VARIANTS(ADD)
#undef ADD
}

}  // namespace mtlconv::gpu
