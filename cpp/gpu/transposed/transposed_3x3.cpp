#include "gpu/transposed/gather.h"

namespace mtlconv::gpu {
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
    ConvParams p = common_params(conv);
    set_blocks(p, conv.filter, 4);
    tile_positions(p.rows, 1);
    tile_positions(p.columns, 1);
    const int64_t tiles = conv.batch * p.rows.tiles.value * p.columns.tiles.value;
    const int64_t groups =
        staged_ ? ceil_div<int64_t>(tiles, threads) * p.blocks.value : groups_for_tiles(p, threads);
    return {p, groups, gather_work(conv, 9, 4, staged_ ? 1 : p.group_blocks.value)};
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
