#include <cmath>
#include <utility>

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

#include "shaders/depthwise/depthwise_tile.h"

namespace {

// Those that start at the first `outputs` outputs. Tiles interleave, one dilation's worth at a
// time.
int interleaved_tiles(const Axis& axis, int size, int64_t outputs) {
  const int run = axis.dilation * size;
  return int(outputs / run * axis.dilation + std::min<int64_t>(outputs % run, axis.dilation));
}

// The share of the tiles along an axis whose windows all lie inside the image.
double interior_share(const Axis& axis, int size) {
  const int64_t reach = ((size - int64_t{1}) * axis.stride + axis.taps - 1) * axis.dilation;
  const int64_t room = std::max<int64_t>(int64_t{axis.inputs} + axis.pad - reach, 0);
  const int64_t end = std::min<int64_t>(ceil_div<int64_t>(room, axis.stride), axis.outputs);
  const int64_t first = std::min(ceil_div<int64_t>(axis.pad, axis.stride), end);
  return double(interleaved_tiles(axis, size, end) - interleaved_tiles(axis, size, first)) /
         axis.tiles.value;
}

// A column of pixels lies in memory as a row does, and strips of taps run along rows.
Convolution laid_flat(Convolution conv) {
  if (conv.in_width > 1 || conv.out_width > 1 || conv.filter.columns.size > 1 || conv.pad_left > 0)
    return conv;
  conv.filter.columns = std::exchange(conv.filter.rows, Window{1, 1, 1});
  std::swap(conv.in_height, conv.in_width);
  std::swap(conv.out_height, conv.out_width);
  std::swap(conv.pad_top, conv.pad_left);
  return conv;
}

struct DepthwiseTile : Variant {
  int components, kernel_rows, kernel_columns;
  bool in_strips;
  int stride, rows, columns;
  bool shares_input = false, is_fast = false;

  Needs needs() const {
    Needs asks;
    asks.half_arithmetic = is_fast;
    return asks;
  }

  Smoothing smoothing() const {
    return DEPTHWISE_SWISHES(on_apple, in_strips, components, rows * columns) ? Smoothing::swishes
                                                                              : Smoothing::none;
  }
  Packing packing(const Convolution&) const { return Packing::channel_blocks; }

  bool supports(const Convolution& given) const {
    const Convolution conv = laid_flat(given);
    const Filter& filter = conv.filter;
    const auto fits = [&](const Window& window, int taps, int tile) {
      return (taps == 0 || window.size == taps) && (tile == 1 || window.stride == stride);
    };
    const bool fits_channels = shares_input ? filter.group_outputs() % components == 0 &&
                                                  conv.y_alignment() % components == 0
                                            : fits_vectors(conv, components);
    return !filter.transposed && filter.depthwise() && fits_channels &&
           (!is_fast || filter.taps() <= LONGEST_HALF_RUN) &&
           fits(filter.rows, kernel_rows, rows) &&
           fits(filter.columns, in_strips ? 0 : kernel_columns, columns) && has_headroom(conv);
  }

  Launch launch(const Convolution& given, int threads, int) const {
    const Convolution conv = laid_flat(given);
    auto p = params_for<DepthwiseTileParams>(conv, packing(conv));
    p.blocks = divisor(conv.filter.out_channels / components);
    p.row_dilation = divisor(p.conv.rows.dilation);
    p.column_dilation = divisor(p.conv.columns.dilation);
    p.conv.rows.tiles = divisor(interleaved_tiles(p.conv.rows, rows, conv.out_height));
    p.conv.columns.tiles = divisor(interleaved_tiles(p.conv.columns, columns, conv.out_width));
    const bool has_interior =
        on_apple && kernel_rows > 0 &&
        DEPTHWISE_FITS_TWICE(components, kernel_rows * kernel_columns, rows * columns);
    const double interior =
        has_interior ? interior_share(p.conv.rows, rows) * interior_share(p.conv.columns, columns)
                     : 0;
    return {
        bytes_of(p),
        groups_for_tiles(p.conv, p.blocks.value, threads),
        work(conv, p, threads, interior),
        {conv.in_width != given.in_width, interior > 0, interior < 1,
         tiling(conv.out_height, rows * p.conv.rows.dilation),
         tiling(conv.out_width, columns * p.conv.columns.dilation),
         tiling(p.conv.columns.taps, kernel_columns), tiling(conv.filter.out_channels, TAP_PITCH)}};
  }

  Work work(const Convolution& conv, const DepthwiseTileParams& p, int threads,
            double interior) const {
    const Filter& filter = conv.filter;
    const bool rolled = kernel_rows == 0;
    const double size = double(size_of(conv.dtype)), vector = components * size;
    const double width = kernel_columns;
    const double strips = std::ceil(filter.columns.size / width), outputs = rows * columns;
    const double span = (columns - 1) * stride + width;
    const double height = (rows - 1) * stride + filter.rows.size;
    const double planes = filter.planes.size, input_loads = planes * strips * height * span;
    const double weight_loads = double(filter.taps()) * (rolled ? rows : 1);
    const double widening = is_fast ? 0 : widening_of(conv, components);
    // Apple's GPUs multiply float16 no faster than float32.
    const double words = is_fast && !on_apple ? components / 2 : components;
    const int inputs = shares_input ? 1 : components;
    const double spread = pixel_spread(conv, columns * stride);
    const double tiles_across = std::max(threads * components / double(filter.out_channels), 1.0);
    const double new_columns = std::min<double>(columns * filter.columns.stride, span);

    Work work;
    work.instructions =
        150 + outputs * (filter.taps() * words * (words < components ? 1.3 : 1) + 2 * words + 3) +
        input_loads * (3 + inputs / 2.0 + widening * inputs / components) +
        weight_loads * (1 + widening) + (rolled ? planes * strips * (height * 14 + span * 3.4) : 0);
    if (on_apple) {
      // A SIMD group with tiles of both kinds takes both paths.
      const double mixed = std::clamp((32.0 / p.blocks.value - 1) / p.conv.columns.tiles.value, 0.0,
                                      interior < 1 ? interior : 0);
      work.instructions +=
          input_loads *
              (guard_of(components) * (1 - interior) - (1 + components / 2.0) * interior) +
          mixed * (outputs * filter.taps() * components + input_loads * (4 + components));
    }
    if (in_strips) work.instructions += planes * strips * filter.rows.size * rows * width * 3;
    work.near_bytes = ((input_loads * inputs / components + outputs) * spread + weight_loads) *
                      std::max(vector, 4.0);
    work.far_bytes =
        (planes * height * (new_columns + (span - new_columns) / tiles_across) + outputs) * vector /
        filter.group_outputs();
    work.round_trips =
        planes * round_trips(0.7 + (rolled ? strips * height * 0.65 : 0), strips * height,
                             rolled ? strips * filter.rows.size * rows : 0);
    work.registers = rolled ? 24 + span + words * (outputs + span + width / 2)
                            : 28 + words * (weight_loads / planes + outputs / 3) +
                                  input_loads / planes * 1.2 * std::max(vector / 4, 1.0);
    work.code_instructions = work.instructions / planes / (rolled ? strips * filter.rows.size : 1);
    return work;
  }
};

}  // namespace

void add_depthwise_tile(GpuBackend& backend) {
#define MULTIPLIER_TILE(...) VECTOR_VARIANT(__VA_ARGS__, true)
#define FAST_TILE(...) VECTOR_VARIANT(__VA_ARGS__, false, true)
  add_family<DepthwiseTile>(
      backend, "depthwise_tile",
      {DEPTHWISE_TILE_VARIANTS(VECTOR_VARIANT) DEPTHWISE_TILE_MULTIPLIER_VARIANTS(MULTIPLIER_TILE)
           DEPTHWISE_TILE_FAST_VARIANTS(FAST_TILE)});
  add_family<DepthwiseTile>(backend, "depthwise_tile",
                            {DEPTHWISE_TILE_VOLUME_VARIANTS(VECTOR_VARIANT)}, Form::volumes);
}

}  // namespace mtlconv::gpu
