#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

#include "shaders/depthwise/depthwise_general.h"

namespace {

struct DepthwiseGeneral : Variant {
  int multiplier;

  Packing packing(const Convolution&) const { return Packing::taps; }

  bool supports(const Convolution& conv) const {
    const Filter& filter = conv.filter;
    if (filter.transposed || !filter.depthwise()) return false;
    return multiplier == 0 ||
           (filter.group_outputs() == multiplier && filter.out_channels % 4 == 0 &&
            (multiplier > 1 || conv.x_alignment() % 4 == 0));
  }

  Launch launch(const Convolution& conv, int threads, int) const {
    auto p = params_for<DepthwiseGeneralParams>(conv, packing(conv));
    p.blocks = divisor(ceil_div(conv.filter.out_channels, 4));
    p.channels = conv.filter.out_channels;
    p.epilogue.aligned = conv.y_alignment() % 4 == 0;

    const double taps = conv.filter.taps(), vector = 4.0 * double(size_of(conv.dtype));
    Work work;
    work.instructions = (p.epilogue.aligned ? 90 : 160) + taps * (multiplier ? 29 : 54);
    work.near_bytes = (taps * (multiplier ? 2 : 5) + 1) * vector;
    work.far_bytes = (conv.filter.rows.size + 1) * vector;
    work.round_trips = round_trips(1 + taps * 0.64, taps);
    work.registers = 32;
    return {bytes_of(p),
            groups_for_tiles(p.conv, p.blocks.value, threads),
            work,
            {p.blocks.value > 1, conv.filter.group_outputs() > 1}};
  }
};

}  // namespace

void add_depthwise_general(GpuBackend& backend) {
  add_family<DepthwiseGeneral>(backend, "depthwise_general", {DEPTHWISE_GENERAL_VARIANTS(VARIANT)});
  add_family<DepthwiseGeneral>(backend, "depthwise_general",
                               {DEPTHWISE_GENERAL_VOLUME_VARIANTS(VARIANT)}, Form::volumes);
}

}  // namespace mtlconv::gpu
