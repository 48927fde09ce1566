// The host's half of shaders/copy/transpose.metal.
#include <cmath>

#include "gpu/copy/kernel.h"

namespace mtlconv::gpu {

#include "shaders/copy/transpose.h"

namespace {

class TransposeTiles final : public CopyShader {
 public:
  TransposeTiles(DType from, DType to, uint shift)
      : CopyShader("transpose", "transpose", from, to, {0, 4 * TRANSPOSE_PLANE(shift)}),
        shift_(shift) {}

 private:
  struct Tile {
    TransposeSide rows, columns;
    double slowdown;
  };

  // The shape that wastes the least, on idle threads and on short runs in memory.
  Tile tile_of(const Part& walk) const {
    const int turned = walk.transposed_axis();
    const CopyWalk::Axis &down = walk.last(), &across = walk.axes[turned];
    const bool writes = walk.writes_fours(walk.rank - 1), reads = walk.reads_fours(turned);
    const auto idle = [](int64_t size, uint shift) {
      return 1. * round_up(size, int64_t{4} << shift) / size;
    };
    // For the bytes that one access of a SIMD group takes from each line.
    const auto penalty = [](int64_t size, uint shift, bool aligned, DType dtype) {
      return 1 + 8. / (std::min(size, int64_t{aligned ? 4 : 1} << shift) * size_of(dtype));
    };
    Tile best = {};
    for (uint shift = 0; shift <= shift_; ++shift) {
      const uint other = shift_ - shift;
      const double threads = idle(down.size, shift) * idle(across.size, other);
      const double slowdown = std::max(1., 0.7 * threads) * penalty(down.size, shift, writes, to_) *
                              std::pow(penalty(across.size, other, reads, from_), 0.3);
      if (shift > 0 && slowdown >= best.slowdown) continue;
      best = {{0, uint(down.size), shift, writes, uint(down.from)},
              {0, uint(across.size), other, reads, uint(across.to)},
              slowdown};
    }
    return best;
  }

  double slowdown(const Part& walk) const override {
    return walk.pads() || walk.transposed_axis() < 0 ? 0 : tile_of(walk).slowdown;
  }

  Paths branches(const Part& walk) const override {
    const auto [rows, columns, _] = tile_of(walk);
    return {walk.rank, rows.aligned, columns.aligned, tiling(rows.size, 4 << rows.shift),
            tiling(columns.size, 4 << columns.shift)};
  }

  void launch(const Part& walk, const Copy&, Step& step) const override {
    const Tile tile = tile_of(walk);
    TransposeParams p = {0, uint(walk.from), uint(walk.rank), {}, tile.rows, tile.columns};
    // Tiles that are close in either operand run together, and so share its lines.
    std::array<std::pair<int64_t, int>, kMostAxes> order;
    order.fill({INT64_MAX, 0});
    for (int i = 0; i < walk.rank; ++i) {
      const CopyWalk::Axis& axis = walk.axes[i];
      order[i] = {std::min(std::abs(axis.from), axis.to) * axis.size, i};
    }
    std::sort(order.begin(), order.end());
    step.groups = 1, step.threads = std::min(step.pipeline->max_threads, 1 << shift_);
    for (uint a = 0; a < p.rank; ++a) {
      const int i = order[a].second;
      int64_t side = 1;
      if (i == walk.rank - 1) p.rows.axis = a, side = 4 << p.rows.shift;
      if (i == walk.transposed_axis()) p.columns.axis = a, side = 4 << p.columns.shift;
      const CopyWalk::Axis& axis = walk.axes[i];
      p.axes[a] = {divisor(ceil_div(axis.size, side)), uint(side * axis.from),
                   uint(side * axis.to)};
      step.groups *= p.axes[a].size.value;
    }
    step.params = bytes_of(p);
  }

  uint shift_;
};

}  // namespace

void add_transpose(GpuBackend& backend) {
  backend.add_for_type_pairs<TransposeTiles>(
      TRANSPOSE_SHIFT(backend.limits().platform == Platforms::apple));
}

}  // namespace mtlconv::gpu
