#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

#include "shaders/depthwise/depthwise_picture.h"

namespace {

class DepthwisePicture : public ConvolutionShader {
 public:
  DepthwisePicture(const char* variant, int channels, int taps, int rows)
      : ConvolutionShader("depthwise_picture", variant),
        channels_(channels),
        taps_(taps),
        rows_(rows) {}

  // Every row must start on a vector, in the input and the output alike.
  bool supports(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    return !filter.transposed && filter.depthwise() && filter.in_channels == channels_ &&
           filter.out_channels == channels_ && is_plain(filter.rows, taps_, 1) &&
           is_plain(filter.columns, taps_, 1) && filter.padding_mode == PaddingMode::zeros &&
           conv.pad_left == taps_ / 2 && conv.out_width == conv.in_width &&
           conv.in_width % 4 == 0 && conv.is_dense() && has_headroom(conv);
  }

  Packing packing(const Convolution&) const override { return Packing::picture; }

  Launch launch(const Convolution& conv, int threads, int) const override {
    auto p = params_for<DepthwisePictureParams>(conv);
    p.conv.rows.tiles = divisor(ceil_div(conv.out_height, rows_));
    p.conv.columns.tiles = divisor(conv.out_width / 4 * channels_);
    if (conv.filter.has_slopes) p.epilogue.first_slope = picture_channels(channels_);

    const double vector = 4.0 * double(size_of(conv.dtype)), height = rows_ + taps_ - 1;
    const double loads = height * (2 * ceil_div(taps_ / 2 * channels_, 4) + 1);
    const double taps = taps_ * taps_, widening = conv.dtype == DType::float16 ? 4 : 0;
    Work work;
    work.instructions = work.code_instructions =
        70 + rows_ * (taps * 4 + 28) + loads * (4 + widening) + taps * (1 + widening);
    work.near_bytes = (loads + rows_ + taps / 2) * vector;
    work.far_bytes = (height + rows_) * vector;
    work.round_trips = 2.9 + loads * 0.097;
    work.registers = 64 + 16 * rows_;
    return {bytes_of(p),
            groups_for_tiles(p.conv, 1, threads),
            work,
            {tiling(conv.out_height, rows_), conv.out_width > 8}};
  }

 private:
  int channels_, taps_, rows_;
};

}  // namespace

void add_depthwise_picture(GpuBackend& backend) {
#define ADD(name, ...) backend.add<DepthwisePicture>(#name, __VA_ARGS__);
  DEPTHWISE_PICTURE_VARIANTS(ADD)
#undef ADD
}

}  // namespace mtlconv::gpu
