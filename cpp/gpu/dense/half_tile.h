// What the families on NVIDIA's float16 matrix tile share: how their results leave it, and its
// costs.
#pragma once

#include <numeric>

#include "gpu/dense/lowering.h"

namespace mtlconv::gpu {

// Sets what the grid says of store_packed(). A tile has `columns`, and its rows are consecutive
// outputs if they are `in_order`.
inline void pack_results(MatrixGrid& grid, const Convolution& conv, const Gemm& gemm, int columns,
                         bool in_order) {
  if (conv.dtype != DType::float16 || grid.splits.value > 1 || conv.filter.has_slopes) return;
  const int64_t alignment = std::gcd(conv.y_alignment(), conv.filter.group_outputs());
  if (conv.has_residual && alignment % 8 != 0) return;
  grid.packed_size = alignment % 8 == 0 ? 8 : alignment % 2 == 0 ? 2 : 1;
  grid.in_runs = grid.packed_size < 8 && in_order && !gemm.scatters && conv.y_pitch() == gemm.N &&
                 int(gemm.N) <= columns && columns <= WIDEST_RUNS &&
                 conv.filter.smooth == Smooth::none && !conv.places;
}

// The bytes that a thread reads for 16 of the depth. Hopper shares B among 4 SIMD groups above one
// another.
inline double tile_operands(double rows, double columns, int groups_down) {
  return rows + columns * (groups_down % 4 ? 1 : 0.25);
}

// For a tile of `rows` x `columns`, of which a share is `filled` with outputs.
inline Work half_epilogue_work(const MatrixGrid& grid, const Gemm& gemm,
                               const EpilogueParams& epilogue, double rows, double columns,
                               double filled) {
  const double sums = rows * columns / 32, results = sums * filled;
  const bool is_split = grid.splits.value > 1;
  const double storing = grid.in_runs            ? sums * 5.1
                         : grid.packed_size == 8 ? sums * 3.4
                         : grid.packed_size > 0
                             ? sums * 3.2 + results * 16.0 / grid.packed_size + rows * 2.5
                             : sums * 2.8 + results * (epilogue.aligned ? 3.6 : 39);
  Work work;
  work.instructions = storing + rows * (4 + (gemm.scatters ? 1.5 : 0)) +
                      (epilogue.smooth && !is_split ? sums * 12 : 0);
  work.near_bytes = sums * (grid.packed_size > 0 ? 18 : 20);
  work.far_bytes = results * (is_split ? 4.7 : 2);
  work.round_trips = grid.packed_size > 0 ? 1.1 : sums * 0.013 + 0.084;
  return work;
}

}  // namespace mtlconv::gpu
