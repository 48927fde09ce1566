#include "gpu/transposed/gather.h"

namespace mtlconv::gpu {
namespace {

class TransposedDepthwise : public ConvolutionShader {
 public:
  TransposedDepthwise(const char* variant, int lanes, int taps, int rows, int columns)
      : ConvolutionShader("transposed_depthwise", variant),
        lanes_(lanes),
        taps_(taps),
        rows_(rows),
        columns_(columns) {}

  bool supports(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    if (!filter.transposed || !filter.depthwise() || !fits_lanes(filter, lanes_)) return false;
    return taps_ == 0 || (is_plain(filter.rows, taps_, 2) && is_plain(filter.columns, taps_, 2) &&
                          has_headroom(conv));
  }

  Packing packing(const Convolution&) const override { return Packing::channel_blocks; }

  Launch launch(const Convolution& conv, int threads, int) const override {
    ConvParams p = common_params(conv);
    p.blocks = divisor(conv.filter.out_channels / lanes_);
    const bool tiled = taps_ > 0;
    if (tiled) {
      tile_positions(p.rows, rows_);
      tile_positions(p.columns, columns_);
    }

    const double vector = lanes_ * double(size_of(conv.dtype));
    const double taps = taps_per_output(conv.filter), outputs = tiled ? 4 * rows_ * columns_ : 1;
    const int back = (taps_ - 1) / 2;
    const double input_loads = tiled ? (rows_ + back) * (columns_ + back) : taps;
    const double loads = input_loads + (tiled ? taps_ * taps_ : taps);
    const double widening = conv.dtype == DType::float16 ? lanes_ : 0;
    Work work;
    work.instructions = 90 + outputs * (taps * (tiled ? lanes_ : 20) + 4.5 * lanes_ + 12) +
                        input_loads * 6 + loads * (1 + widening);
    work.near_bytes = (loads + outputs) * std::max(vector, 4.0);
    work.far_bytes = (input_loads / 2 + outputs) * vector;
    work.round_trips = 1 + (tiled ? 0 : taps * 0.5);
    work.registers = 28 + (tiled ? loads * lanes_ : 0);
    return {p, groups_for_tiles(p, threads), work};
  }

 private:
  int lanes_, taps_, rows_, columns_;
};

}  // namespace

void add_transposed_depthwise(GpuBackend& backend) {
#define ADD(name, V, ...) backend.add<TransposedDepthwise>(#name, lanes_of(#V), __VA_ARGS__);
  TRANSPOSED_DEPTHWISE_VARIANTS(ADD)
#undef ADD
}

}  // namespace mtlconv::gpu
