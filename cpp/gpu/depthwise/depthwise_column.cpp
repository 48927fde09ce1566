#include <cmath>

#include "gpu/depthwise/picture.h"

namespace mtlconv::gpu {

#include "shaders/depthwise/depthwise_column.h"

namespace {

struct DepthwiseColumn : Variant {
  int components, size, stride, columns;
  bool skips;
  int channels, multiplier;
  bool is_fast = false;

  Smoothing smoothing() const { return channels > 0 ? Smoothing::none : Smoothing::swishes; }
  Packing packing(const Convolution&) const {
    return channels > 0 ? Packing::picture : Packing::channel_blocks;
  }

  // Threads run long, and small groups share them out evenly.
  Needs needs() const {
    Needs asks = {64};
    asks.half_arithmetic = is_fast;
    return asks;
  }

  bool supports(const Convolution& conv) const {
    const Filter& filter = conv.filter;
    if (filter.transposed || !filter.depthwise() || !is_plain(filter.rows, size, stride) ||
        !is_plain(filter.columns, size, stride) || filter.padding_mode != PaddingMode::zeros ||
        !has_headroom(conv)) {
      return false;
    }
    if (channels > 0) return is_picture(conv, channels, multiplier, columns);
    return fits_vectors(conv, components) && conv.pad_left * conv.x_pitch() < kElementLimit;
  }

  // The vectors that a picture's window reaches to each side.
  int side() const { return ceil_div(size / 2 * channels, 4); }
  int open() const { return ceil_div(size, stride); }

  // A shorter strip does little but load its weights.
  int most_splits(const Convolution& conv) const { return conv.out_height / 2; }

  // With `splits` over 1, each of a core's four schedulers gets that many SIMD groups, if the layer
  // is large enough. Otherwise an image is cut into that many strips.
  int strip_rows(const Convolution& conv, int64_t threads_across, int splits) const {
    const int64_t strips = int64_t{4 * 32} * cores * splits / threads_across;
    const int64_t even = ceil_div(conv.batch * conv.out_height, std::max<int64_t>(strips, 1));
    const bool fills = splits > 1 && even >= 3;
    return int(std::min<int64_t>(fills ? even : ceil_div(conv.out_height, splits), kTallest));
  }

  Launch launch(const Convolution& conv, int threads, int splits) const {
    auto p = params_for<DepthwiseColumnParams>(conv, packing(conv));
    Axis& across = p.conv.columns;
    p.blocks = divisor(channels > 0 ? 1 : conv.filter.out_channels / components);
    if (channels > 0) {
      p.conv.x_pitch = p.conv.y_pitch = 4;
      across.inputs = conv.in_width * channels / 4;
      across.outputs = across.inputs * multiplier;
      across.pad = side();
      if (conv.filter.has_slopes) {
        p.epilogue.first_slope = picture_channels(conv.filter.out_channels);
      }
    }
    across.tiles = divisor(ceil_div(across.outputs, columns));
    const int64_t threads_across = int64_t{p.blocks.value} * across.tiles.value;
    p.rows = uint(conv.batch * conv.out_height);
    p.strip_rows = strip_rows(conv, threads_across, splits);
    p.strips = ceil_div(p.rows, p.strip_rows);
    p.image_inputs = uint(conv.image_inputs());
    p.row_inputs = uint(conv.in_width * conv.x_pitch());
    p.row_outputs = uint(conv.out_width * conv.y_pitch());
    p.x_extent = uint(conv.x_extent());
    p.ahead = (channels > 0 ? 5 : 3) / stride;

    // The padding below one image serves as the padding above the next.
    const int beats = conv.out_height + open() - 1;
    const int below = std::max(beats - ceil_div(conv.in_height + conv.pad_top, stride), 0);
    p.idle_beats = std::min({conv.pad_top / stride, open() - 1, conv.out_height - 1});
    p.last_beat = beats - 1 - std::min(p.idle_beats, below);

    const bool runs_on = conv.batch > 1 && conv.out_height % p.strip_rows != 0;
    return {bytes_of(p),
            ceil_div<int64_t>(threads_across * p.strips, threads),
            work(conv, p, runs_on),
            {runs_on, p.strips > 1, p.idle_beats > 0, below > 0, tiling(across.outputs, columns),
             int(across.tiles.value) > 2 * channels, tiling(conv.filter.out_channels, TAP_PITCH)}};
  }

  // Keeps a threadgroup short enough for a launch to be split.
  static constexpr int kTallest = 256;

  Work work(const Convolution& conv, const DepthwiseColumnParams& p, bool runs_on) const {
    const double vector = components * double(size_of(conv.dtype)), rows = p.strip_rows;
    const double span =
        channels > 0 ? 2 * side() + columns / multiplier : (columns - 1) * stride + size;
    const double between_images = p.last_beat + 1 - conv.out_height;
    const double beats = rows + open() - 1 - (rows == conv.out_height ? p.idle_beats : 0) +
                         runs_on * between_images * rows / conv.out_height;
    const double taps = size * size, input_loads = beats * stride * span, outputs = rows * columns;
    const double widening = is_fast ? 0 : widening_of(conv, components);
    const double words = is_fast && !on_apple ? components / 2 : components;
    const double spread = channels > 0 ? columns : pixel_spread(conv, columns * stride);
    // Branches and pairs of float16 both keep NVIDIA's compiler from reusing operands.
    const double multiply = on_apple ? 1 : skips || is_fast ? 1.15 : 0.86;

    Work work;
    work.instructions = 400 + taps * (1 + widening) +
                        input_loads * (3 + components / 2.0 + widening + guard_of(components)) +
                        (skips ? rows : beats) * columns * taps * words * multiply +
                        beats * (35 + columns * (components + 4));
    work.near_bytes = ((input_loads + outputs) * spread + taps) * std::max(vector, 4.0);
    work.far_bytes =
        (beats * stride * (channels > 0 ? columns : 0.75 * span) / conv.filter.group_outputs() +
         outputs) *
        vector;
    work.round_trips = round_trips(1.5 + 0.28 * beats, beats);
    // A picture's weights repeat after 3 pairs.
    const double held_taps = channels > 0 && is_fast ? 1.5 * taps : taps;
    work.registers = std::min(28 + words * (held_taps + open() * columns + stride * span) +
                                  stride * span * std::max(vector / 4, 1.0),
                              255.0);
    // Long strips are fewer, so the last ones leave the memory idle.
    work.far_bytes *= 1 + 0.1 * std::min(rows / 256, 1.0);
    work.code_instructions = work.instructions / beats;
    return work;
  }
};

}  // namespace

void add_depthwise_column(GpuBackend& backend) {
#define FAST_COLUMN(...) VECTOR_VARIANT(__VA_ARGS__, true)
  add_family<DepthwiseColumn>(
      backend, "depthwise_column",
      {DEPTHWISE_COLUMN_VARIANTS(VECTOR_VARIANT) DEPTHWISE_COLUMN_FAST_VARIANTS(FAST_COLUMN)});
}

}  // namespace mtlconv::gpu
