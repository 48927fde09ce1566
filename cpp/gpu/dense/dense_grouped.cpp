#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

#include "shaders/dense/dense_grouped.h"

namespace {

struct DenseGrouped : Variant {
  int inputs, columns;
  bool fast;

  Packing packing(const Convolution&) const { return Packing::side_by_side; }
  Needs needs() const {
    Needs asks = {GROUPED_THREADS};
    asks.half_arithmetic = fast;
    return asks;
  }

  bool supports(const Convolution& conv) const {
    const Filter& filter = conv.filter;
    return !filter.transposed && filter.group_inputs() == inputs && inputs_come_in(conv, 4) &&
           is_plain(filter.rows, 3, 1) && is_plain(filter.columns, 3, 1) && has_headroom(conv);
  }

  // Into strips, one above another.
  int most_splits(const Convolution& conv) const { return conv.out_height; }

  Launch launch(const Convolution& conv, int threads, int splits) const {
    const Filter& filter = conv.filter;
    auto p = params_for<GroupedParams>(conv, packing(conv));
    p.channels = divisor(filter.out_channels);
    p.group_pitch = p.conv.weights_pitch / filter.groups;
    p.strip_rows = ceil_div(conv.out_height, splits);
    p.conv.rows.tiles = divisor(ceil_div(conv.out_height, p.strip_rows));
    p.conv.columns.tiles = divisor(ceil_div(conv.out_width, columns));

    const double size = double(size_of(conv.dtype)), rows = p.strip_rows + 2, taps = 9. * inputs;
    const double loads = (columns + 2) * inputs / 4.,
                 sharers = std::min(filter.group_outputs(), 32);
    Work work;
    work.code_instructions = columns * (taps / (fast && !on_apple ? 2 : 1) + (fast ? 16 : 8)) +
                             loads * (4 + (fast ? 0 : widening_of(conv)) + guard_of()) + 25;
    // NVIDIA issues such long runs of FMAs faster than its table's mean.
    work.instructions = (on_apple ? 1 : 0.7) * (taps * 3 + rows * work.code_instructions);
    work.near_bytes =
        2.3 *
        (taps * 4 + rows * (loads * size * std::max(inputs * 4 / sharers, 2.0) + columns * 4));
    work.far_bytes = size * (taps / 4 + rows * loads * 4 / sharers + p.strip_rows * columns);
    work.round_trips = round_trips(0.7 * rows, rows * inputs / 4, 1);
    work.registers = 34 + taps / (fast ? 2 : 1) + 9 * columns;
    return {
        bytes_of(p),
        groups_for_tiles(p.conv, filter.out_channels, threads),
        work,
        {tiling(conv.out_height, p.strip_rows), tiling(conv.out_width, columns), p.strip_rows > 1}};
  }
};

}  // namespace

void add_dense_grouped(GpuBackend& backend) {
  add_family<DenseGrouped>(backend, "dense_grouped", {DENSE_GROUPED_VARIANTS(VARIANT)});
}

}  // namespace mtlconv::gpu
