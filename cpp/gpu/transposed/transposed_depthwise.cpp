#include "gpu/transposed/gather.h"

namespace mtlconv::gpu {

#include "shaders/transposed/transposed_depthwise.h"

namespace {

class TransposedDepthwise : public ConvolutionShader {
 public:
  TransposedDepthwise(const char* variant, int components, int taps, int rows, int columns)
      : ConvolutionShader("transposed_depthwise", variant),
        components_(components),
        taps_(taps),
        rows_(rows),
        columns_(columns) {}

  bool supports(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    if (!filter.transposed || !filter.depthwise() || !fits_vectors(conv, components_)) return false;
    return taps_ == 0 || (is_plain(filter.rows, taps_, 2) && is_plain(filter.columns, taps_, 2) &&
                          has_headroom(conv));
  }

  Packing packing(const Convolution&) const override { return Packing::channel_blocks; }

  Launch launch(const Convolution& conv, int threads, int) const override {
    auto p = params_for<TransposedDepthwiseParams>(conv);
    p.blocks = divisor(conv.filter.out_channels / components_);
    const bool tiled = taps_ > 0;
    p.rows = phase_params(conv.filter.rows);
    p.columns = phase_params(conv.filter.columns);
    if (tiled) p.first = tile_positions(p.conv, rows_, columns_);
    Paths paths = position_paths(p.conv, rows_, columns_);
    paths.push_back(tiling(conv.filter.out_channels, TAP_PITCH));

    const double vector = components_ * double(size_of(conv.dtype));
    const double taps = taps_per_output(conv.filter), outputs = tiled ? 4 * rows_ * columns_ : 1;
    const int back = (taps_ - 1) / 2;
    const double input_loads = tiled ? (rows_ + back) * (columns_ + back) : taps;
    const double loads = input_loads + (tiled ? taps_ * taps_ : taps);
    const double widening = conv.dtype == DType::float16 ? components_ : 0;
    Work work;
    work.instructions = 90 +
                        outputs * (taps * (tiled ? components_ : 20) + 4.5 * components_ + 12) +
                        input_loads * 6 + loads * (1 + widening);
    work.near_bytes = (loads + outputs) * std::max(vector, 4.0);
    work.far_bytes = (input_loads / 2 + outputs) * vector;
    work.round_trips = 1 + (tiled ? 0 : taps * 0.5);
    work.registers = 28 + (tiled ? loads * components_ : 0);
    return {bytes_of(p), groups_for_tiles(p.conv, p.blocks.value, threads), work, paths};
  }

 private:
  int components_, taps_, rows_, columns_;
};

}  // namespace

void add_transposed_depthwise(GpuBackend& backend) {
#define ADD(name, V, ...) backend.add<TransposedDepthwise>(#name, components_of(#V), __VA_ARGS__);
  TRANSPOSED_DEPTHWISE_VARIANTS(ADD)
#undef ADD
}

}  // namespace mtlconv::gpu
