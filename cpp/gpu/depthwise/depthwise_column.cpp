#include <cmath>

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

#include "shaders/depthwise/depthwise_column.h"

namespace {

class DepthwiseColumn : public ConvolutionShader {
 public:
  DepthwiseColumn(const char* variant, int components, int taps, int stride, int columns, int beats)
      : ConvolutionShader("depthwise_column", variant),
        components_(components),
        taps_(taps),
        stride_(stride),
        columns_(columns),
        beats_(beats) {
    fixed_threads = 64;  // Threads run long, and small groups share them out evenly.
  }

  bool supports(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    return !filter.transposed && filter.depthwise() && fits_vectors(conv, components_) &&
           is_plain(filter.rows, taps_, stride_) && is_plain(filter.columns, taps_, stride_) &&
           has_headroom(conv);
  }

  Packing packing(const Convolution&) const override { return Packing::channel_blocks; }

  // A strip of under 4 rows does little but load its weights.
  int most_splits(const Convolution& conv) const override { return conv.out_height / 4; }

  Launch launch(const Convolution& conv, int threads, int splits) const override {
    auto p = params_for<DepthwiseColumnParams>(conv);
    p.blocks = divisor(conv.filter.out_channels / components_);
    p.strip_rows = std::min(ceil_div(conv.out_height, splits), kTallest);
    p.conv.rows.tiles = divisor(ceil_div(conv.out_height, p.strip_rows));
    p.conv.columns.tiles = divisor(ceil_div(conv.out_width, columns_));
    return {bytes_of(p),
            groups_for_tiles(p.conv, p.blocks.value, threads),
            work(conv, p.strip_rows),
            {tiling(conv.out_height, p.strip_rows), p.strip_rows > taps_,
             tiling(conv.out_width, columns_), tiling(conv.filter.out_channels, TAP_PITCH)}};
  }

 private:
  // Keeps a threadgroup short enough for a launch to be split.
  static constexpr int kTallest = 256;

  Work work(const Convolution& conv, double rows) const {
    const Filter& filter = conv.filter;
    const double size = double(size_of(conv.dtype)), vector = components_ * size;
    const double span = (columns_ - 1) * stride_ + taps_, open = ceil_div(taps_, stride_);
    const double turns = std::ceil((rows + open - 1) / beats_), taps = taps_ * taps_;
    const double input_loads = turns * beats_ * stride_ * span, outputs = rows * columns_;
    const bool skips = columns_ * taps_ * components_ >= 20;
    const double widening = conv.dtype == DType::float16 ? components_ : 0;
    const double spread = pixel_spread(conv, columns_ * stride_);

    Work work;
    work.instructions = 120 + taps * (1 + widening) +
                        input_loads * (2.3 + components_ / 2.0 + widening) +
                        (skips ? outputs : turns * beats_ * columns_) * taps * components_ +
                        outputs * (2.5 * components_ + 4) + turns * beats_ * (20 + 2 * open);
    work.near_bytes = ((input_loads + outputs) * spread + taps) * std::max(vector, 4.0);
    work.far_bytes =
        ((rows * stride_ + taps_ - stride_) * 0.8 * span / filter.group_outputs() + outputs) *
        vector;
    work.round_trips = 1 + 1.6 * turns;
    work.registers = 28 + span + components_ * (taps + open * columns_ + beats_ * stride_ * span);
    work.code_instructions = work.instructions / turns;
    return work;
  }

  int components_, taps_, stride_, columns_, beats_;
};

}  // namespace

void add_depthwise_column(GpuBackend& backend) {
#define ADD(name, V, ...) backend.add<DepthwiseColumn>(#name, components_of(#V), __VA_ARGS__);
  DEPTHWISE_COLUMN_VARIANTS(ADD)
#undef ADD
}

}  // namespace mtlconv::gpu
