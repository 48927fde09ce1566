#include "gpu/transposed/gather.h"

namespace mtlconv::gpu {

#include "shaders/transposed/transposed_general.h"

namespace {

struct TransposedGeneral : Variant {
  int stride;

  Packing packing(const Convolution&) const { return Packing::matrices; }

  bool supports(const Convolution& conv) const {
    const Filter& filter = conv.filter;
    return filter.transposed && (stride == 0 || has_plain_stride(filter, stride));
  }

  Launch launch(const Convolution& conv, int threads, int) const {
    auto p = params_for<TransposedGeneralParams>(conv, packing(conv));
    p.blocks = blocks_of(conv.filter.groups, conv.filter.group_outputs(), 4);
    p.rows = phase_params(conv.filter.rows);
    p.columns = phase_params(conv.filter.columns);
    p.planes = phase_params(conv.filter.planes);
    Work work = gather_work(*this, conv, taps_per_output(conv.filter), 1, p.blocks.in_group.value);
    if (stride == 0) work.instructions += 20;
    return {bytes_of(p), groups_for_tiles(p.conv, p.blocks.all.value, threads), work, {}};
  }
};

}  // namespace

void add_transposed_general(GpuBackend& backend) {
  add_family<TransposedGeneral>(backend, "transposed_general",
                                {TRANSPOSED_GENERAL_VARIANTS(VARIANT)});
  add_family<TransposedGeneral>(backend, "transposed_general",
                                {TRANSPOSED_GENERAL_VOLUME_VARIANTS(VARIANT)}, Form::volumes);
}

}  // namespace mtlconv::gpu
