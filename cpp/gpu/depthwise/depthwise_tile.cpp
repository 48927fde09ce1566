#include <cmath>

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

#include "shaders/depthwise/depthwise_tile.h"

namespace {

// Tiles interleave, one dilation's worth at a time.
int interleaved_tiles(const Axis& axis, int size) {
  const int run = axis.dilation * size;
  return axis.outputs / run * axis.dilation + std::min(axis.outputs % run, axis.dilation);
}

class DepthwiseTile : public ConvolutionShader {
 public:
  DepthwiseTile(const char* variant, int components, int kernel_rows, int kernel_columns,
                bool strips, int stride, int rows, int columns)
      : ConvolutionShader("depthwise_tile", variant),
        components_(components),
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
    return !filter.transposed && filter.depthwise() && fits_vectors(conv, components_) &&
           fits(filter.rows, kernel_rows_, rows_) &&
           fits(filter.columns, strips_ ? 0 : kernel_columns_, columns_) && has_headroom(conv);
  }

  Packing packing(const Convolution&) const override { return Packing::channel_blocks; }

  Launch launch(const Convolution& conv, int threads, int) const override {
    auto p = params_for<DepthwiseTileParams>(conv);
    p.blocks = divisor(conv.filter.out_channels / components_);
    p.row_dilation = divisor(p.conv.rows.dilation);
    p.column_dilation = divisor(p.conv.columns.dilation);
    p.conv.rows.tiles = divisor(interleaved_tiles(p.conv.rows, rows_));
    p.conv.columns.tiles = divisor(interleaved_tiles(p.conv.columns, columns_));
    return {bytes_of(p),
            groups_for_tiles(p.conv, p.blocks.value, threads),
            work(conv, threads),
            {tiling(conv.out_height, rows_ * p.conv.rows.dilation),
             tiling(conv.out_width, columns_ * p.conv.columns.dilation),
             tiling(p.conv.columns.taps, kernel_columns_),
             tiling(conv.filter.out_channels, TAP_PITCH)}};
  }

 private:
  Work work(const Convolution& conv, int threads) const {
    const Filter& filter = conv.filter;
    const bool rolled = kernel_rows_ == 0;
    const double size = double(size_of(conv.dtype)), vector = components_ * size;
    const double width = kernel_columns_;
    const double strips = std::ceil(filter.columns.size / width), outputs = rows_ * columns_;
    const double span = (columns_ - 1) * stride_ + width;
    const double height = (rows_ - 1) * stride_ + filter.rows.size;
    const double input_loads = strips * height * span;
    const double weight_loads = double(filter.taps()) * (rolled ? rows_ : 1);
    const double widening = conv.dtype == DType::float16 ? components_ : 0;
    const double spread = pixel_spread(conv, columns_ * stride_);
    const double tiles_across = std::max(threads * components_ / double(filter.out_channels), 1.0);
    const double new_columns = std::min<double>(columns_ * filter.columns.stride, span);

    Work work;
    work.instructions = 100 + outputs * (filter.taps() * components_ + 2.5 * components_ + 4) +
                        input_loads * (3 + components_ / 2.0 + widening) +
                        weight_loads * (1 + widening) +
                        (rolled ? strips * (height * 17 + span * 3.4) : 0);
    if (strips_) work.instructions += strips * filter.rows.size * rows_ * width * 3;
    work.near_bytes = ((input_loads + outputs) * spread + weight_loads) * std::max(vector, 4.0);
    work.far_bytes = (height * (new_columns + (span - new_columns) / tiles_across) + outputs) *
                     vector / filter.group_outputs();
    work.round_trips = 0.77 + (rolled ? strips * height * 0.87 : 0);
    work.registers = rolled ? 24 + span + components_ * (outputs + span + width / 2)
                            : 18 + components_ * (weight_loads + outputs / 3) +
                                  input_loads * std::max(vector / 4, 1.0);
    work.code_instructions = work.instructions / (rolled ? strips * filter.rows.size : 1);
    return work;
  }

  int components_, kernel_rows_, kernel_columns_, stride_, rows_, columns_;
  bool strips_;
};

}  // namespace

void add_depthwise_tile(GpuBackend& backend) {
#define ADD(name, V, ...) backend.add<DepthwiseTile>(#name, components_of(#V), __VA_ARGS__);
  DEPTHWISE_TILE_VARIANTS(ADD)
#undef ADD
}

}  // namespace mtlconv::gpu
