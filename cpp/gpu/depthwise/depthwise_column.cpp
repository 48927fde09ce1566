#include <cmath>

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {
namespace {

class DepthwiseColumn : public ConvolutionShader {
 public:
  DepthwiseColumn(const char* variant, int lanes, int taps, int stride, int columns, int beats)
      : ConvolutionShader("depthwise_column", variant),
        lanes_(lanes),
        taps_(taps),
        stride_(stride),
        columns_(columns),
        beats_(beats) {
    fixed_threads = 64;  // Threads run long, and small groups share them out evenly.
  }

  bool supports(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    return !filter.transposed && filter.depthwise() && fits_lanes(filter, lanes_) &&
           is_plain(filter.rows, taps_, stride_) && is_plain(filter.columns, taps_, stride_) &&
           has_headroom(conv);
  }

  Packing packing(const Convolution&) const override { return Packing::channel_blocks; }

  // A strip of under 4 rows does little but load its weights.
  int most_splits(const Convolution& conv) const override { return conv.out_height / 4; }

  Launch launch(const Convolution& conv, int threads, int splits) const override {
    ConvParams p = common_params(conv);
    p.blocks = divisor(conv.filter.out_channels / lanes_);
    p.rows.patch = std::min(ceil_div(conv.out_height, splits), kTallest);
    p.rows.tiles = divisor(ceil_div(conv.out_height, p.rows.patch));
    p.columns.tiles = divisor(ceil_div(conv.out_width, columns_));
    return {p, groups_for_tiles(p, threads), work(conv, p.rows.patch)};
  }

 private:
  // Keeps a threadgroup short enough for a launch to be split.
  static constexpr int kTallest = 256;

  Work work(const Convolution& conv, double rows) const {
    const Filter& filter = conv.filter;
    const double size = double(size_of(conv.dtype)), vector = lanes_ * size;
    const double span = (columns_ - 1) * stride_ + taps_, open = ceil_div(taps_, stride_);
    const double turns = std::ceil((rows + open - 1) / beats_), taps = taps_ * taps_;
    const double input_loads = turns * beats_ * stride_ * span, outputs = rows * columns_;
    const bool skips = columns_ * taps_ * lanes_ >= 20;
    const double widening = conv.dtype == DType::float16 ? lanes_ : 0;
    const double spread = pixel_spread(conv, columns_ * stride_);

    Work work;
    work.instructions = 120 + taps * (1 + widening) +
                        input_loads * (2.3 + lanes_ / 2.0 + widening) +
                        (skips ? outputs : turns * beats_ * columns_) * taps * lanes_ +
                        outputs * (2.5 * lanes_ + 4) + turns * beats_ * (20 + 2 * open);
    work.near_bytes = ((input_loads + outputs) * spread + taps) * std::max(vector, 4.0);
    work.far_bytes =
        ((rows * stride_ + taps_ - stride_) * 0.8 * span / filter.group_outputs() + outputs) *
        vector;
    work.round_trips = 1 + 1.6 * turns;
    work.registers = 28 + span + lanes_ * (taps + open * columns_ + beats_ * stride_ * span);
    work.code_instructions = work.instructions / turns;
    return work;
  }

  int lanes_, taps_, stride_, columns_, beats_;
};

}  // namespace

void add_depthwise_column(GpuBackend& backend) {
#define ADD(name, V, ...) backend.add<DepthwiseColumn>(#name, lanes_of(#V), __VA_ARGS__);
  DEPTHWISE_COLUMN_VARIANTS(ADD)
#undef ADD
}

}  // namespace mtlconv::gpu
