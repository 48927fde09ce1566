#include "gpu/dense/lowering.h"

namespace mtlconv::gpu {
namespace {

// Merged phases need a position more on an axis whose crop splits one.
double merged_overhead(const Window& window, int outputs, int crop) {
  const int64_t end = int64_t{crop % window.stride} + outputs;
  return double(ceil_div<int64_t>(end, window.stride)) / ceil_div(outputs, window.stride);
}

// Makes `axis` that of a forward convolution over positions, for each run of phases.
GemmAxis lower_axis(Axis& axis, const Window& window, Packing packing) {
  const PhaseRuns runs = phase_runs(packing, window, axis.pad);
  GemmAxis lowered = {divisor(1),
                      0,
                      0,
                      runs.spacing,
                      divisor(runs.width),
                      divisor(runs.count),
                      {{axis.taps, -axis.pad}}};
  if (packing == Packing::matrices) return lowered;
  const Phases phases(window);
  PositionRange positions = {0, ceil_div(axis.outputs, window.stride)};
  if (packing == Packing::merged_phases) {
    positions = transposed_positions(axis);
    lowered.first = positions.first * window.stride - axis.pad;
  }
  for (int run = 0; run < runs.count; ++run) {
    const Phases::Taps taps = phases.at(runs.start(run));
    lowered.phases[run] = {taps.count, int(taps.input) + positions.first};
  }
  axis.tiles = divisor(positions.count);
  lowered.step = divisor(window.stride);
  lowered.last = lowered.first + (positions.count - 1) * window.stride;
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
  if (!has_headroom(conv) || filter.planes.stride > MAX_PHASES) return {};
  const bool can_split = rows.stride <= MAX_PHASES && columns.stride <= MAX_PHASES;
  // Past the kernel's size a stride adds only columns of zeros, without bound.
  const auto has_runs = [](const Window& w) {
    return w.stride == 1 || (w.dilation == 1 && w.stride <= std::max(w.size, MAX_PHASES));
  };
  const double most_columns = 1. * filter.group_outputs() * rows.stride * columns.stride;
  if (has_runs(rows) && has_runs(columns) && most_columns < kElementLimit) {
    // Merging reads the input once for a run's phases, and fills a tile that few outputs would not.
    // Where there are two runs on an axis, the shorter leaves columns empty.
    const bool is_even = rows.size % rows.stride == 0 && columns.size % columns.stride == 0;
    const double overhead = merged_overhead(rows, conv.out_height, conv.pad_top) *
                            merged_overhead(columns, conv.out_width, conv.pad_left);
    if (!can_split || filter.group_outputs() < (is_even ? 64 : 16) || (is_even && overhead < 1.1))
      return Packing::merged_phases;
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
  g.planes = lower_axis(g.conv.planes, filter.planes, for_planes(packing));
  g.conv.batch = uint(conv.batch) * g.conv.planes.tiles.value;
  g.scatters = g.rows.step.value > 1 || g.columns.step.value > 1 || g.planes.step.value > 1;
  g.M = g.conv.batch * rows.tiles.value * columns.tiles.value;
  g.N = filter.group_outputs() * g.rows.width.value * g.columns.width.value;
  const int tallest = most_taps(g.rows), widest = most_taps(g.columns);
  g.tap_columns[0] = divisor(std::max(widest, 1));
  g.tap_columns[1] = divisor(std::max(widest - 1, 1));
  g.tap_heights[0] = divisor(std::max(tallest, 1));
  g.tap_heights[1] = divisor(std::max(tallest - 1, 1));
  const int64_t inputs = filter.group_inputs();
  return {g,
          packed_shape(packing, filter).count,
          {tallest, int64_t{tallest - 1} * rows.dilation},
          {widest, int64_t{widest - 1} * columns.dilation},
          mean_taps(g.planes) * mean_taps(g.rows) * mean_taps(g.columns) * double(inputs),
          tallest * inputs * widest * most_taps(g.planes),
          reads_own_pixel(g.rows, rows) && reads_own_pixel(g.columns, columns),
          mean_taps(g.planes)};
}

Paths Lowered::paths(int block_rows, int block_columns, const Paths& more) const {
  const auto cuts = [](const GemmAxis& axis, int outputs) {
    const bool has_surplus = axis.width.value * axis.phase_count.value > axis.step.value;
    return 4 * has_surplus + 2 * (axis.first < 0) + (axis.last + int(axis.step.value) > outputs);
  };
  // A short block leaves out bands and SIMD groups, and how it is stored depends on its width.
  Paths all = {tiling(gemm.M, block_rows),
               tiling(gemm.N, block_columns),
               (std::min<int64_t>(gemm.M, block_rows) - 1) / 16,
               (gemm.N - 1) % block_columns / 8,
               cuts(gemm.planes, gemm.conv.planes.outputs),
               cuts(gemm.rows, gemm.conv.rows.outputs),
               cuts(gemm.columns, gemm.conv.columns.outputs)};
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

ColumnList list_columns(const Lowered& lowered) {
  const Gemm& g = lowered.gemm;
  const uint across = g.columns.phase_count.value, outputs = g.conv.group_outputs.value;
  ColumnList list = {};
  if (g.planes.phase_count.value > 1 || lowered.parts > g.rows.phase_count.value * across ||
      lowered.parts * g.N > LISTED_COLUMNS)
    return list;
  const auto cuts = [&](const GemmAxis& axis, int size, int run, int in_run, uint before) {
    const int phase = run * axis.spacing + in_run;
    return (axis.first + phase < 0 ? before : 0) |
           (g.scatters && axis.last + phase >= size ? 2 * before : 0) |
           (phase >= (run == 0 ? axis.spacing : int(axis.step.value)) ? CUT_SURPLUS : 0);
  };
  for (; list.count < lowered.parts * g.N; ++list.count) {
    const uint part = list.count / g.N, phase = list.count % g.N / outputs,
               channel = list.count % outputs;
    const uint row = phase / g.columns.width.value, column = phase % g.columns.width.value;
    list.spots[list.count] = {
        (row * g.conv.columns.outputs + column) * g.conv.y_pitch + channel,
        CUT_ALWAYS | cuts(g.rows, g.conv.rows.outputs, part / across, row, CUT_TOP) |
            cuts(g.columns, g.conv.columns.outputs, part % across, column, CUT_LEFT),
        channel};
  }
  return list;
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
