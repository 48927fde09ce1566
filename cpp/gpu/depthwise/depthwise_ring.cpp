#include <cmath>

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

#include "shaders/depthwise/depthwise_ring.h"

namespace {

struct DepthwiseRing : Variant {
  int components;
  bool is_fast;
  DType dtype;
  int size, stride, rows, columns, down, across, ahead, lanes;

  Smoothing smoothing() const { return Smoothing::swishes; }
  Packing packing(const Convolution&) const { return Packing::channel_blocks; }

  Needs needs() const {
    Needs asks = {down * across * lanes,
                  RING_SLOTS(size, stride, rows, columns, down, across, ahead, lanes)};
    asks.half_arithmetic = is_fast;
    asks.copies_slots = true;
    return asks;
  }

  // A slot must hold channels of one pixel, and start on 16 bytes.
  bool supports(const Convolution& conv) const {
    const Filter& filter = conv.filter;
    return conv.dtype == dtype && !filter.transposed && filter.depthwise() &&
           is_plain(filter.rows, size, stride) && is_plain(filter.columns, size, stride) &&
           filter.padding_mode == PaddingMode::zeros && has_headroom(conv) &&
           fits_vectors(conv, 4 * components);
  }

  // An image is cut into that many strips, one above the other.
  int most_splits(const Convolution& conv) const { return ceil_div(conv.out_height, rows * down); }

  Launch launch(const Convolution& conv, int, int splits) const {
    auto p = params_for<DepthwiseRingParams>(conv, packing(conv));
    p.channels = conv.filter.out_channels;
    const int turn_rows = rows * down, width = columns * across, block = lanes * components;
    p.strip_rows = round_up(std::min(ceil_div(conv.out_height, splits), kTallest), turn_rows);
    p.blocks = divisor(ceil_div<int64_t>(p.channels, block));
    p.conv.rows.tiles = divisor(ceil_div(conv.out_height, p.strip_rows));
    p.conv.columns.tiles = divisor(ceil_div(p.conv.columns.outputs, width));
    const int tallest = std::min(conv.out_height, p.strip_rows);
    const int64_t groups = groups_for_tiles(p.conv, p.blocks.value, 1);
    return {bytes_of(p),
            groups,
            work(conv, tallest, groups),
            {p.conv.rows.tiles.value > 1, tiling(conv.out_height, turn_rows),
             tallest > turn_rows * (ahead + 1),  // The ring wraps round.
             tiling(p.conv.columns.outputs, width), tiling(p.channels, block)}};
  }

  // Keeps a threadgroup short enough for a launch to be split.
  static constexpr int kTallest = 256;

  Work work(const Convolution& conv, int strip_rows, int64_t groups) const {
    const int threads = needs().threads;
    const double turns = ceil_div(strip_rows, rows * down), outputs = turns * rows * columns;
    const double span = RING_SPAN(size, stride, columns), taps = size * size;
    const double reads = turns * RING_SPAN(size, stride, rows) * span;
    const double copies = RING_SPAN(size, stride, strip_rows) *
                          RING_SPAN(size, stride, columns * across) * lanes / 4.0 / threads;
    const double widening = is_fast ? 0 : widening_of(conv, components);
    const double words = is_fast && !on_apple ? components / 2 : components;
    const double multiply = on_apple ? 1 : is_fast ? 0.76 : widening > 0 ? 0.97 : 0.62;

    Work work;
    work.instructions = 116 + taps * (1 + widening) + outputs * (taps * words * multiply + 10) +
                        reads * (1 + widening) * (on_apple ? 1 : 0.47) + copies * 14 + turns * 32;
    work.code_instructions = work.instructions / turns;
    // SIMD groups run long, so the busiest of a core's four schedulers sets the time.
    const double on_core = double(ceil_div<int64_t>(groups, cores) * ceil_div(threads, 32));
    const double uneven = on_core > 4 ? std::ceil(on_core / 4) * 4 / on_core - 1 : 0;
    work.instructions *= 1 + 0.34 / on_core + 0.76 * uneven;
    work.near_bytes = (reads + outputs + taps) * 4 + 16 * copies;
    work.far_bytes = 19.5 * copies + 4 * outputs;
    work.round_trips = round_trips(0.63 + 0.18 * turns / ahead, copies);
    work.registers = 28 + words * (taps + rows * columns + 1.3 * span);
    return work;
  }
};

}  // namespace

void add_depthwise_ring(GpuBackend& backend) {
#define RING_VARIANT(name, platforms, V, T, ...) \
  VECTOR_VARIANT(name, platforms, V, #V[0] == 'H', dtype_named(#T), __VA_ARGS__)
  add_family<DepthwiseRing>(backend, "depthwise_ring", {DEPTHWISE_RING_VARIANTS(RING_VARIANT)});
}

}  // namespace mtlconv::gpu
