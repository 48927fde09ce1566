#include "gpu/transposed/gather.h"

namespace mtlconv::gpu {

#include "shaders/transposed/transposed_3x3.h"

namespace {

class Transposed3x3 : public ConvolutionShader {
 public:
  Transposed3x3(const char* variant, bool staged)
      : ConvolutionShader("transposed_3x3", variant), staged_(staged) {
    shared_size = staged ? 9 * TRANSPOSED_3X3_STAGED_INPUTS : 1;
  }

  bool supports(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    return filter.transposed && is_plain(filter.rows, 3, 2) && is_plain(filter.columns, 3, 2) &&
           has_headroom(conv);
  }

  Packing packing(const Convolution&) const override { return Packing::matrices; }

  Launch launch(const Convolution& conv, int threads, int) const override {
    auto p = params_for<Transposed3x3Params>(conv);
    p.blocks = blocks_of(conv.filter.groups, conv.filter.group_outputs(), 4);
    p.first = tile_positions(p.conv, 1, 1);
    Paths paths = position_paths(p.conv, 1, 1);
    paths.push_back(staged_ && p.conv.group_inputs > TRANSPOSED_3X3_STAGED_INPUTS);
    const int64_t tiles = conv.batch * p.conv.rows.tiles.value * p.conv.columns.tiles.value;
    const int64_t groups = staged_ ? ceil_div<int64_t>(tiles, threads) * p.blocks.all.value
                                   : groups_for_tiles(p.conv, p.blocks.all.value, threads);
    return {bytes_of(p), groups, gather_work(conv, 9, 4, staged_ ? 1 : p.blocks.in_group.value),
            paths};
  }

 private:
  bool staged_;
};

}  // namespace

void add_transposed_3x3(GpuBackend& backend) {
#define ADD(name, ...) backend.add<Transposed3x3>(#name, __VA_ARGS__);
  TRANSPOSED_3X3_VARIANTS(ADD)
#undef ADD
}

}  // namespace mtlconv::gpu
