#include "gpu/transposed/gather.h"

namespace mtlconv::gpu {

#include "shaders/transposed/transposed_general.h"

namespace {

class TransposedGeneral : public ConvolutionShader {
 public:
  TransposedGeneral(const char* variant, int stride)
      : ConvolutionShader("transposed_general", variant), stride_(stride) {}

  bool supports(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    return filter.transposed && (stride_ == 0 || has_plain_stride(filter, stride_));
  }

  Packing packing(const Convolution&) const override { return Packing::matrices; }

  Launch launch(const Convolution& conv, int threads, int) const override {
    auto p = params_for<TransposedGeneralParams>(conv);
    p.blocks = blocks_of(conv.filter.groups, conv.filter.group_outputs(), 4);
    p.rows = phase_params(conv.filter.rows);
    p.columns = phase_params(conv.filter.columns);
    Work work = gather_work(conv, taps_per_output(conv.filter), 1, p.blocks.in_group.value);
    if (stride_ == 0) work.instructions += 20;
    return {bytes_of(p), groups_for_tiles(p.conv, p.blocks.all.value, threads), work, {}};
  }

 private:
  int stride_;
};

}  // namespace

void add_transposed_general(GpuBackend& backend) {
#define ADD(name, ...) backend.add<TransposedGeneral>(#name, __VA_ARGS__);
  TRANSPOSED_GENERAL_VARIANTS(ADD)
#undef ADD
}

}  // namespace mtlconv::gpu
