// The host's half of shaders/dense/gemm.h: a dense or transposed convolution as matrix products.
#pragma once

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

#include "shaders/dense/gemm_params.h"

// How the weights become matrices; nothing if it belongs to the depthwise kernels, or
// has more phases than the parameters hold and they cannot be merged.
std::optional<Packing> lowering_of(const Convolution& conv);

struct Lowered {
  Gemm gemm;
  int64_t parts;
  // Of the largest phase: its taps, and the distance from the first one's input to the last's.
  struct {
    int taps;
    int64_t reach;
  } down, across;
  // Rows of weights in a part.
  double mean_depth;
  int64_t most_depth;
  // Each position reads its own input pixel, and no other.
  bool pointwise;
  double mean_planes;  // Of taps, in a part.

  // The paths through gemm.h, and those of a kernel that takes its products in such blocks.
  Paths paths(int block_rows, int block_columns, const Paths& more) const;
};

// The weights are packed as lowering_of() says, or `units` of that.
Lowered lower(const Convolution& conv, bool units = false);

// As column_spot() would work them out, for a layer of one group.
ColumnList list_columns(const Lowered& lowered);

MatrixGrid matrix_grid(const Convolution& conv, const Lowered& lowered, int block_columns,
                       int splits);

inline int64_t groups_in(const MatrixGrid& grid, int64_t positions, int block_rows) {
  return ceil_div<int64_t>(positions, block_rows) * grid.column_blocks.value * grid.parts.value *
         grid.splits.value;
}

}  // namespace mtlconv::gpu
