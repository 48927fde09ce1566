#include "gpu/depthwise/picture.h"

namespace mtlconv::gpu {

#include "shaders/depthwise/depthwise_picture.h"

namespace {

struct DepthwisePicture : Variant {
  int channels, multiplier, size, rows, width;

  Packing packing(const Convolution&) const { return Packing::picture; }

  bool supports(const Convolution& conv) const {
    const Filter& filter = conv.filter;
    return !filter.transposed && filter.depthwise() && is_plain(filter.rows, size, 1) &&
           is_plain(filter.columns, size, 1) && is_picture(conv, channels, multiplier, width) &&
           has_headroom(conv);
  }

  Launch launch(const Convolution& conv, int threads, int) const {
    auto p = params_for<DepthwisePictureParams>(conv, packing(conv));
    p.conv.rows.tiles = divisor(ceil_div(conv.out_height, rows));
    p.conv.columns.tiles = divisor(conv.out_width * conv.filter.out_channels / (4 * width));
    if (conv.filter.has_slopes) p.epilogue.first_slope = picture_channels(conv.filter.out_channels);

    const double vector = 4.0 * double(size_of(conv.dtype)), height = rows + size - 1;
    const double loads = height * (2 * ceil_div(size / 2 * channels, 4) + width / multiplier);
    const double taps = size * size, widening = widening_of(conv);
    Work work;
    work.instructions = work.code_instructions = 70 + rows * (width * (taps * 4 + 6) + 8) +
                                                 loads * (3 + widening + guard_of()) +
                                                 taps * (1 + widening);
    work.near_bytes = (loads + rows * width + taps / 2) * vector;
    work.far_bytes = (height / multiplier + rows) * width * vector;
    work.round_trips = round_trips(1.6, height, taps);
    work.registers = 64 + 16 * rows;
    return {bytes_of(p),
            groups_for_tiles(p.conv, 1, threads),
            work,
            {tiling(conv.out_height, rows), p.conv.columns.tiles.value > uint(2 * channels)}};
  }
};

}  // namespace

void add_depthwise_picture(GpuBackend& backend) {
  add_family<DepthwisePicture>(backend, "depthwise_picture", {DEPTHWISE_PICTURE_VARIANTS(VARIANT)});
}

}  // namespace mtlconv::gpu
