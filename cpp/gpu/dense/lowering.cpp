#include "gpu/dense/lowering.h"

namespace mtlconv::gpu {
namespace {

bool phases_share_window(const Window& window) {
  return window.stride == 1 || (window.dilation == 1 && window.size % window.stride == 0);
}

// Merged phases need a position more on an axis whose crop splits one.
double merged_overhead(const Window& window, int outputs, int crop) {
  const int64_t end = int64_t{crop % window.stride} + outputs;
  return double(ceil_div<int64_t>(end, window.stride)) / ceil_div(outputs, window.stride);
}

// Makes `axis` that of a forward convolution over positions, for each phase.
GemmAxis lower_axis(Axis& axis, const Window& window, Packing packing) {
  GemmAxis lowered = {divisor(1), 0, 0, divisor(1), {{axis.taps, -axis.pad}}};
  if (packing == Packing::matrices) return lowered;
  const Phases phases(window);
  if (packing == Packing::merged_phases) {
    const PositionRange positions = transposed_positions(axis);
    lowered.phases[0] = {phases.at(0).count, int(phases.at(0).input) + positions.first};
    lowered.first = positions.first * window.stride - axis.pad;
    axis.tiles = divisor(positions.count);
  } else {
    for (int phase = 0; phase < window.stride; ++phase) {
      const Phases::Taps taps = phases.at(axis.pad + phase);
      lowered.phases[phase] = {taps.count, int(taps.input)};
    }
    lowered.phase_count = divisor(window.stride);
    axis.tiles = divisor(ceil_div(axis.outputs, window.stride));
  }
  lowered.step = divisor(window.stride);
  lowered.last = lowered.first + int(axis.tiles.value - 1) * window.stride;
  axis.stride = 1;
  axis.dilation = phases.input_step;
  return lowered;
}

double mean_taps(const GemmAxis& axis) {
  double total = 0;
  for (const Phase& phase : axis.phases) total += phase.taps;
  return total / axis.phase_count.value;
}

int most_taps(const GemmAxis& axis) {
  return std::max_element(axis.phases, axis.phases + MAX_PHASES,
                          [](Phase a, Phase b) { return a.taps < b.taps; })
      ->taps;
}

bool reads_own_pixel(const GemmAxis& lowered, const Axis& axis) {
  return lowered.phase_count.value == 1 && lowered.phases[0].taps == 1 &&
         lowered.phases[0].origin == 0 && axis.stride == 1 && axis.tiles.value == uint(axis.inputs);
}

}  // namespace

std::optional<Packing> lowering_of(const Convolution& conv) {
  const Filter& filter = conv.filter;
  if (filter.depthwise() && filter.groups > 1) return {};
  if (!filter.transposed) return Packing::matrices;
  const Window &rows = filter.rows, &columns = filter.columns;
  if (!has_headroom(conv)) return {};
  const bool can_split = rows.stride <= MAX_PHASES && columns.stride <= MAX_PHASES;
  if (phases_share_window(rows) && phases_share_window(columns)) {
    // Merging reads the input once for all phases, and fills a tile that few outputs would not.
    const double overhead = merged_overhead(rows, conv.out_height, conv.pad_top) *
                            merged_overhead(columns, conv.out_width, conv.pad_left);
    if (!can_split || filter.group_outputs() < 64 || overhead < 1.1) return Packing::merged_phases;
  }
  if (can_split) return Packing::phases;
  return {};
}

Lowered lower(const Convolution& conv, bool units) {
  const Filter& filter = conv.filter;
  const Packing packing = *lowering_of(conv);
  Gemm g = {};
  g.conv = conv_params(conv, units ? in_units(packing) : packing);
  Axis &rows = g.conv.rows, &columns = g.conv.columns;
  g.rows = lower_axis(rows, filter.rows, packing);
  g.columns = lower_axis(columns, filter.columns, packing);
  const uint phases = g.rows.step.value * g.columns.step.value;
  g.scatters = phases > 1;
  g.M = g.conv.batch * rows.tiles.value * columns.tiles.value;
  g.N = filter.group_outputs() * (packing == Packing::merged_phases ? phases : 1);
  const int tallest = most_taps(g.rows), widest = most_taps(g.columns);
  g.tap_columns[0] = divisor(std::max(widest, 1));
  g.tap_columns[1] = divisor(std::max(widest - 1, 1));
  const int64_t inputs = filter.group_inputs();
  return {g,
          packed_shape(packing, filter).count,
          {tallest, int64_t{tallest - 1} * rows.dilation},
          {widest, int64_t{widest - 1} * columns.dilation},
          mean_taps(g.rows) * mean_taps(g.columns) * double(inputs),
          tallest * inputs * widest,
          reads_own_pixel(g.rows, rows) && reads_own_pixel(g.columns, columns)};
}

Paths Lowered::paths(int block_rows, int block_columns, const Paths& more) const {
  const auto cuts = [](const GemmAxis& axis, int outputs) {
    return 2 * (axis.first < 0) + (axis.last + int(axis.step.value) > outputs);
  };
  // A short block leaves out bands and SIMD groups, and how it is stored depends on its width.
  Paths all = {tiling(gemm.M, block_rows),
               tiling(gemm.N, block_columns),
               (std::min<int64_t>(gemm.M, block_rows) - 1) / 16,
               (gemm.N - 1) % block_columns / 8,
               cuts(gemm.rows, gemm.conv.rows.outputs),
               cuts(gemm.columns, gemm.conv.columns.outputs)};
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

MatrixGrid matrix_grid(const Convolution& conv, const Lowered& lowered, int block_columns,
                       int splits) {
  return {divisor(ceil_div<int64_t>(lowered.gemm.N, block_columns)),
          divisor(lowered.parts),
          divisor(splits),
          uint(conv.batch * conv.image_outputs()),
          0,
          false};
}

}  // namespace mtlconv::gpu
