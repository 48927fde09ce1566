#include "cpu/dense/panels.h"

#include <utility>

#include "cpu/convolution/axis.h"
#include "cpu/threads.h"
#include "cpu/transpose.h"

namespace mtlconv::cpu {

int cell_width(const Filter& filter) {
  const Window& window = filter.columns;
  if (!filter.transposed || filter.groups > 1 || window.dilation > 1) return 1;
  // Each output of a cell has its own copy of the bias, which must not far outgrow the taps.
  const Index channels = Index{window.stride} * filter.out_channels;
  const bool small =
      channels <= 1 << 16 || (window.stride / 16 < window.size && channels < kElementLimit);
  return small ? window.stride : 1;
}

Convolution in_cells(Convolution conv, int cell) {
  conv.filter.out_channels *= cell;
  conv.filter.columns.size = ceil_div(conv.filter.columns.size, cell);
  conv.filter.columns.stride /= cell;
  conv.out_width = int(ceil_div<Index>(Index{conv.out_width} + conv.pad_left % cell, cell));
  conv.pad_left /= cell;
  return conv;
}

Filter in_rows(Filter filter) {
  filter.in_channels *= std::exchange(filter.columns.size, 1);
  return filter;
}

Panels::Panels(const Filter& filter, int cell, int vector_lanes, const GemmKernels& kernels)
    : lanes(vector_lanes),
      fold(kernels.fold),
      inputs(filter.group_inputs()),
      vector_outputs(lanes / fold),
      tap_steps(ceil_div(inputs, fold)) {
  const auto cut = [&](Index channels) {
    Partition panels(ceil_div(channels, vector_outputs), kernels.best_vectors);
    if (panels.parts > 1 && panels.total / panels.parts == 1) --panels.parts;
    return panels;
  };
  const Index column_steps = filter.planes.size * filter.rows.size * tap_steps;
  const Index full_phases = (filter.columns.size - 1) % cell + 1;
  outputs = full_phases * filter.group_outputs();
  steps = 1 + ceil_div(filter.columns.size, cell) * column_steps;
  vectors = cut(outputs);
  if (full_phases < cell) {
    short_outputs = (cell - full_phases) * filter.out_channels;
    short_steps = steps - column_steps;
    short_vectors = cut(short_outputs);
  }
  full_count = filter.groups * vectors.parts;
  count = full_count + short_vectors.parts;
  floats = (filter.groups * vectors.total * steps + short_vectors.total * short_steps) * lanes;
}

Panels::Panel Panels::short_panel(Index index) const {
  const Range range = short_vectors[index];
  const Index first = range.begin * vector_outputs;
  return {0,
          outputs + first,
          (vectors.total * steps + range.begin * short_steps) * lanes,
          int(range.size()),
          int(std::min(range.size() * vector_outputs, short_outputs - first)),
          1};
}

GemmWeights::GemmWeights(const Convolution& conv, const Constants& weights, int cell, int lanes,
                         const GemmKernels& tiles)
    : kernels(tiles),
      panels(conv.filter, cell, lanes, kernels),
      memory(sizeof(float) * panels.floats) {
  const Convolution cells = in_cells(conv, cell);
  const Filter& filter = conv.filter;
  for (int i = 0; i < cell && filter.has_slopes; ++i) {
    slopes.insert(slopes.end(), weights[kSlopes].begin(), weights[kSlopes].end());
  }
  if (filter.has_slopes) slopes.resize(slopes.size() + kMaxLanes);

  const Axis planes = Axis::planes(cells), rows = Axis::rows(cells), columns = Axis::columns(cells);
  const Index inputs = panels.inputs, fold = panels.fold, last_tap = filter.columns.size - 1;
  parallel_for(panels.count, useful_threads(memory.bytes * kSecondsPerCycle / 2), [&](Index index) {
    const Panels::Panel panel = panels[index];
    const Index width = panel.vectors * lanes;
    const int used = fold == 1 && panel.vectors > 1 ? int(width) : panel.channels;
    const Index steps = panel.first_column ? panels.short_steps : panels.steps;
    float* to = memory.floats() + panel.offset;
    if (fold > 1 || used < width) std::fill_n(to, steps * width, 0.f);
    const float* taps[kMaxGemmVectors * kMaxLanes];
    for (int c = 0; c < used; ++c) {
      const Index reached_back = c >= used - lanes ? used - panel.channels : 0;
      const Index wide = panel.first_channel + c - reached_back;
      const Index channel = wide % filter.out_channels, phase = wide / filter.out_channels;
      to[c * fold] = weights[kBias][channel];
      // A phase beyond the filter has no taps.
      taps[c] = &weights[kTaps][(channel * filter.taps() + std::min(phase, last_tap)) * inputs];
    }
    to += width;
    const int height = filter.rows.size;
    for (int line = 0; line < filter.planes.size * height; ++line) {
      const Index row = planes.filter_tap(line / height) * height + rows.filter_tap(line % height);
      for (int column = panel.first_column; column < cells.filter.columns.size; ++column) {
        const Index tap = row * filter.columns.size + columns.filter_tap(column) * cell;
        Index input = 0;
        if (fold == 1 && used % 4 == 0) {
          for (; input + 4 <= inputs; input += 4, to += 4 * width) {
            for (int c = 0; c < used; c += 4)
              transpose_square(taps + c, tap * inputs + input, to + c, width);
          }
        }
        for (; input < inputs; input += fold, to += width) {
          // A last, short step ends at the last input.
          const Index start = std::min(input, inputs - fold);
          for (Index i = input - start; i < fold; ++i) {
            for (int c = 0; c < used; ++c) to[c * fold + i] = taps[c][tap * inputs + start + i];
          }
        }
      }
    }
  });
}

void run_tiles(const GemmKernels& kernels, int vectors, Index count, GemmArguments& a) {
  const GemmKernel* const tile = kernels.tile[vectors - 1];
  const GemmKernel& largest = tile[kMaxGemmPixels - 1];
  const Index *const x_offsets = a.x_offsets, *const y_offsets = a.y_offsets;
  a.tiles = count / largest.pixels;
  // A small remainder would wait on its own sums, so it shares with the last whole tile.
  const Index remainder = count % largest.pixels;
  if (a.tiles && remainder && remainder < largest.pixels - 2) --a.tiles;
  a.first_tile = 0;
  if (a.tiles) largest.run(a);
  for (Index done = a.tiles * largest.pixels; done < count;) {
    const Index left = count - done;
    const GemmKernel& kernel = tile[(left > largest.pixels ? (left + 1) / 2 : left) - 1];
    Index x[kMaxGemmPixels], y[kMaxGemmPixels];
    for (int i = 0; i < kernel.pixels; ++i) {
      x[i] = x_offsets[done + (i < left ? i : 0)];  // Spare places repeat the first pixel.
      y[i] = y_offsets[done + (i < left ? i : 0)];
    }
    a.x_offsets = x;
    a.y_offsets = y;
    a.first_tile += a.tiles;
    a.tiles = 1;
    kernel.run(a);
    done += kernel.pixels;
  }
  a.x_offsets = x_offsets;
  a.y_offsets = y_offsets;
}

}  // namespace mtlconv::cpu
