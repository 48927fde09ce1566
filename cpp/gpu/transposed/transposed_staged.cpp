#include "gpu/transposed/gather.h"

namespace mtlconv::gpu {

#include "shaders/transposed/transposed_staged.h"

namespace {

class TransposedStaged : public ConvolutionShader {
 public:
  TransposedStaged(const char* variant, int side)
      : ConvolutionShader("transposed_staged", variant), side_(side) {
    fixed_threads = side * side;
    shared_size = TRANSPOSED_STAGED_PIXELS * TRANSPOSED_STAGED_SLICES;
  }

  bool supports(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    return filter.transposed && has_headroom(conv) &&
           int64_t{patch(filter.rows)} * patch(filter.columns) <= TRANSPOSED_STAGED_PIXELS;
  }

  Packing packing(const Convolution&) const override { return Packing::matrices; }

  Launch launch(const Convolution& conv, int, int) const override {
    const Filter& filter = conv.filter;
    auto p = params_for<TransposedStagedParams>(conv);
    p.blocks = blocks_of(filter.groups, filter.group_outputs(), 4);
    p.rows = phase_params(conv.filter.rows);
    p.columns = phase_params(conv.filter.columns);
    p.conv.rows.tiles = divisor(ceil_div(conv.out_height, side_));
    p.conv.columns.tiles = divisor(ceil_div(conv.out_width, side_));
    p.patch_rows = patch(filter.rows);
    p.patch_columns = patch(filter.columns);

    Work work = gather_work(conv, taps_per_output(filter), 1, 8);
    const double rounds = ceil_div(filter.group_inputs(), 4 * TRANSPOSED_STAGED_SLICES);
    work.instructions += rounds * (80 + 25 * taps_per_output(filter));
    work.near_bytes += 128;
    work.round_trips += rounds;
    return {bytes_of(p),
            groups_for_tiles(p.conv, p.blocks.all.value, 1),
            work,
            {tiling(conv.out_height, side_), tiling(conv.out_width, side_), rounds > 1}};
  }

 private:
  // The most inputs that reach `side_` neighbouring outputs.
  int patch(const Window& window) const { return (side_ + window.span() - 2) / window.stride + 1; }

  int side_;
};

}  // namespace

void add_transposed_staged(GpuBackend& backend) {
#define ADD(name, ...) backend.add<TransposedStaged>(#name, __VA_ARGS__);
  TRANSPOSED_STAGED_VARIANTS(ADD)
#undef ADD
}

}  // namespace mtlconv::gpu
