// What the kernels built on shaders/transposed/gather.h share on the host.
#pragma once

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

#include "shaders/transposed/params.h"

inline PhaseAxis phase_params(const Window& window) {
  const Phases phases(window);
  return {divisor(window.stride), phases.tap_step, phases.input_step};
}

// Taps that reach an average output of a transposed convolution.
inline double taps_per_output(const Filter& filter) {
  return double(filter.taps()) / filter.planes.stride / filter.rows.stride / filter.columns.stride;
}

// A thread that adds `taps` taps of all its inputs to `outputs` vectors of sums, and reads the same
// inputs as `sharers` neighbours.
inline Work gather_work(const Variant& variant, const Convolution& conv, double taps,
                        double outputs, double sharers) {
  const Filter& filter = conv.filter;
  const double vector = 4.0 * double(size_of(conv.dtype));
  const double slices = ceil_div(filter.group_inputs(), 4), products = taps * slices;
  const double input_loads = (outputs > 1 ? outputs : taps) * slices;
  const double widening = variant.widening_of(conv);
  Work work;
  work.instructions = 120 + outputs * (filter.group_outputs() % 4 ? 110 : 35) + taps * 20 +
                      products * (26 + 4 * widening) + input_loads * (14 + widening);
  work.near_bytes = input_loads * std::max(128 / sharers, 4.0) + products * 4 * vector;
  work.far_bytes = (input_loads / sharers + outputs + products / 4) * vector;
  work.round_trips = variant.round_trips(2 + 0.6 * (outputs > 1 ? slices : products),
                                         outputs > 1 ? slices : products, 4 * products);
  work.registers = 40 + 8 * outputs;
  return work;
}

// Makes a tile so many positions large, counting from the first that is not cropped away.
inline Origin tile_positions(Conv& p, int rows, int columns) {
  const PositionRange down = transposed_positions(p.rows), across = transposed_positions(p.columns);
  p.rows.tiles = divisor(ceil_div(down.count, rows));
  p.columns.tiles = divisor(ceil_div(across.count, columns));
  return {down.first, across.first};
}

// The paths of such tiles: how they cover the positions, and whether a crop splits one.
inline Paths position_paths(const Conv& p, int rows, int columns) {
  Paths paths;
  for (const auto& [axis, size] : {std::pair(p.rows, rows), std::pair(p.columns, columns)}) {
    paths.insert(paths.end(),
                 {tiling(transposed_positions(axis).count, size), axis.pad % axis.stride > 0,
                  (axis.pad + axis.outputs) % axis.stride > 0});
  }
  return paths;
}

}  // namespace mtlconv::gpu
