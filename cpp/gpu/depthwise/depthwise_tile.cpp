#include <cmath>

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {
namespace {

// Tiles interleave, one dilation's worth at a time.
int interleaved_tiles(const Axis& axis, int size) {
  const int run = axis.dilation * size;
  return axis.outputs / run * axis.dilation + std::min(axis.outputs % run, axis.dilation);
}

class DepthwiseTile : public ConvolutionShader {
 public:
  DepthwiseTile(const char* variant, int lanes, int kernel_rows, int kernel_columns, bool strips,
                int stride, int rows, int columns)
      : ConvolutionShader("depthwise_tile", variant),
        lanes_(lanes),
        kernel_rows_(kernel_rows),
        kernel_columns_(kernel_columns),
        stride_(stride),
        rows_(rows),
        columns_(columns),
        strips_(strips) {}

  bool supports(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    const auto fits = [&](const Window& window, int taps, int tile) {
      return (taps == 0 || window.size == taps) && (tile == 1 || window.stride == stride_);
    };
    return !filter.transposed && filter.depthwise() && fits_lanes(filter, lanes_) &&
           fits(filter.rows, kernel_rows_, rows_) &&
           fits(filter.columns, strips_ ? 0 : kernel_columns_, columns_) && has_headroom(conv);
  }

  Packing packing(const Convolution&) const override { return Packing::channel_blocks; }

  Launch launch(const Convolution& conv, int threads, int) const override {
    ConvParams p = common_params(conv);
    p.blocks = divisor(conv.filter.out_channels / lanes_);
    p.rows.tiles = divisor(interleaved_tiles(p.rows, rows_));
    p.columns.tiles = divisor(interleaved_tiles(p.columns, columns_));
    return {p, groups_for_tiles(p, threads), work(conv, threads)};
  }

 private:
  Work work(const Convolution& conv, int threads) const {
    const Filter& filter = conv.filter;
    const bool rolled = kernel_rows_ == 0;
    const double size = double(size_of(conv.dtype)), vector = lanes_ * size;
    const double width = kernel_columns_;
    const double strips = std::ceil(filter.columns.size / width), outputs = rows_ * columns_;
    const double span = (columns_ - 1) * stride_ + width;
    const double height = (rows_ - 1) * stride_ + filter.rows.size;
    const double input_loads = strips * height * span;
    const double weight_loads = double(filter.taps()) * (rolled ? rows_ : 1);
    const double widening = conv.dtype == DType::float16 ? lanes_ : 0;
    const double spread = pixel_spread(conv, columns_ * stride_);
    const double tiles_across = std::max(threads * lanes_ / double(filter.out_channels), 1.0);
    const double new_columns = std::min<double>(columns_ * filter.columns.stride, span);

    Work work;
    work.instructions = 100 + outputs * (filter.taps() * lanes_ + 2.5 * lanes_ + 4) +
                        input_loads * (3 + lanes_ / 2.0 + widening) +
                        weight_loads * (1 + widening) +
                        (rolled ? strips * (height * 17 + span * 3.4) : 0);
    if (strips_) work.instructions += strips * filter.rows.size * rows_ * width * 3;
    work.near_bytes = ((input_loads + outputs) * spread + weight_loads) * std::max(vector, 4.0);
    work.far_bytes = (height * (new_columns + (span - new_columns) / tiles_across) + outputs) *
                     vector / filter.group_outputs();
    work.round_trips = 0.77 + (rolled ? strips * height * 0.87 : 0);
    work.registers = rolled ? 24 + span + lanes_ * (outputs + span + width / 2)
                            : 18 + lanes_ * (weight_loads + outputs / 3) +
                                  input_loads * std::max(vector / 4, 1.0);
    work.code_instructions = work.instructions / (rolled ? strips * filter.rows.size : 1);
    return work;
  }

  int lanes_, kernel_rows_, kernel_columns_, stride_, rows_, columns_;
  bool strips_;
};

}  // namespace

void add_depthwise_tile(GpuBackend& backend) {
#define ADD(name, V, ...) backend.add<DepthwiseTile>(#name, lanes_of(#V), __VA_ARGS__);
  DEPTHWISE_TILE_VARIANTS(ADD)
#undef ADD
}

}  // namespace mtlconv::gpu
