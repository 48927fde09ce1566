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

void lower_forward(Axis& axis) {
  axis.phases[0] = {axis.taps, -axis.pad};
  axis.step = divisor(1);
}

void lower_transposed(Axis& axis, const Window& window, Packing packing) {
  if (packing == Packing::merged_phases) {
    const PositionRange positions = transposed_positions(axis);
    const Phases::Taps taps = Phases(window).at(0);
    axis.phases[0] = {taps.count, int(taps.input) + positions.first};
    axis.tiles = divisor(positions.count);
    axis.first = positions.first * window.stride - axis.pad;
  } else {
    for (int phase = 0; phase < window.stride; ++phase) {
      const Phases::Taps taps = Phases(window).at(axis.pad + phase);
      axis.phases[phase] = {taps.count, int(taps.input)};
    }
    axis.phase_count = divisor(window.stride);
    axis.tiles = divisor(ceil_div(axis.outputs, window.stride));
  }
  axis.last = axis.first + int(axis.tiles.value - 1) * window.stride;
  axis.stride = 1;
  axis.dilation = axis.input_step;
}

double mean_taps(const Axis& axis) {
  double total = 0;
  for (const Phase& phase : axis.phases) total += phase.taps;
  return total / axis.phase_count.value;
}

bool reads_own_pixel(const Axis& axis) {
  return axis.phase_count.value == 1 && axis.phases[0].taps == 1 && axis.phases[0].origin == 0 &&
         axis.stride == 1 && axis.tiles.value == uint(axis.inputs);
}

}  // namespace

int most_taps(const Axis& axis) {
  return std::max_element(axis.phases, axis.phases + MAX_PHASES,
                          [](Phase a, Phase b) { return a.taps < b.taps; })
      ->taps;
}

int64_t reach_of(const Axis& axis) { return int64_t{most_taps(axis) - 1} * axis.dilation; }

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

Lowered lower(const Convolution& conv) {
  const Filter& filter = conv.filter;
  const Packing packing = *lowering_of(conv);
  ConvParams p = common_params(conv);
  if (filter.transposed) {
    lower_transposed(p.rows, filter.rows, packing);
    lower_transposed(p.columns, filter.columns, packing);
  } else {
    lower_forward(p.rows);
    lower_forward(p.columns);
  }
  const uint phases = p.rows.step.value * p.columns.step.value;
  const int64_t parts = packed_shape(packing, filter).count;
  p.scatters = phases > 1;
  p.positions = p.batch * p.rows.tiles.value * p.columns.tiles.value;
  p.matrix_columns = filter.group_outputs() * (packing == Packing::merged_phases ? phases : 1);
  p.parts = divisor(parts);
  p.masks_taps = !p.folds && std::max(reach_of(p.rows), reach_of(p.columns)) < MASKED_TAPS;
  const int widest = most_taps(p.columns);
  p.tap_columns[0] = divisor(std::max(widest, 1));
  p.tap_columns[1] = divisor(std::max(widest - 1, 1));
  const int64_t inputs = p.group_inputs;
  return {p, parts, mean_taps(p.rows) * mean_taps(p.columns) * double(inputs),
          most_taps(p.rows) * inputs * widest,
          reads_own_pixel(p.rows) && reads_own_pixel(p.columns)};
}

}  // namespace mtlconv::gpu
