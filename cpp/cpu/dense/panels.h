// How a filter's weights lie in vectors for the matrix kernels. Each group's vectors of outputs are
// cut into panels, and a panel holds its bias and then, tap by tap, a step for every `fold` inputs.
#pragma once

#include "cpu/convolution/method.h"
#include "cpu/memory.h"

namespace mtlconv::cpu {

// In a transposed filter, runs of `stride` neighbouring outputs read the same inputs. Such a cell
// can be one pixel with that many times the channels, which fills the vectors of a thin layer.
// Returns the outputs in a cell, or 1.
int cell_width(const Filter& filter);

// The same problem with cells for columns. Its first and last cells may overhang the result.
Convolution in_cells(Convolution conv, int cell);

// The same filter with each row of taps as one tap, whose inputs lie side by side in x.
Filter in_rows(Filter filter);

// If the stride does not divide the filter's width, a cell's later outputs lack its first column of
// taps. Zero weights would let a NaN through, so those outputs have "short" panels of their own.
struct Panels {
  Panels(const Filter& filter, int cell, int vector_lanes, const GemmKernels& kernels);

  struct Panel {
    Index group, first_channel, offset;
    int vectors, channels;
    int first_column = 0;  // Of the taps that it has.
  };
  Panel operator[](Index index) const {
    if (index >= full_count) return short_panel(index - full_count);
    const Range range = vectors.next(index);
    const Index first = range.begin * vector_outputs;
    return {index, index * outputs + first, (index * vectors.total + range.begin) * steps * lanes,
            int(range.size()), int(std::min(range.size() * vector_outputs, outputs - first))};
  }
  Panel short_panel(Index index) const;

  Index lanes, fold, inputs, vector_outputs, tap_steps;
  Index outputs, steps, short_outputs = 0, short_steps = 0;
  Partition vectors, short_vectors = Partition::into(0, 0);
  Index full_count, count, floats;
};

struct GemmWeights final : Packed {
  GemmWeights(const Convolution& conv, const Constants& weights, int cell, int lanes,
              const GemmKernels& tiles);

  const GemmKernels& kernels;
  const Panels panels;
  Memory memory;
  std::vector<float> slopes;
  // Null, or one folded panel of in_rows(), for the pixels that have every column of taps.
  std::unique_ptr<const GemmWeights> whole_rows;
};

// Runs `a` on `count` pixels, in the tiles that suit that many.
void run_tiles(const GemmKernels& kernels, int vectors, Index count, GemmArguments& a);

}  // namespace mtlconv::cpu
