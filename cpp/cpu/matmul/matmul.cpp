// Batched products on the convolutions' register tiles. Each task packs the panels of b that it
// needs, and reads the rows of a where they lie.
#include "ops/matmul.h"

#include <cstring>

#include "cpu/dense/panels.h"
#include "cpu/walk.h"

namespace mtlconv::cpu {
namespace {

class MatMulWalk final : public Walk {
 public:
  static double cycles(const MatMul& op) {
    return 0.6 * op.batch * (op.rows + 4) * op.depth * (op.columns + 4) + op.bytes() / 4;
  }

  MatMulWalk(const MatMul& op, const Setting& setting)
      : op_(op),
        isa_(setting.isa),
        seconds_(setting.seconds),
        // With one column, the lanes share out the depth.
        kernels_(isa_.gemm[op.columns == 1 && op.depth >= isa_.lanes ? isa_.gemm_count - 1 : 0]),
        panels_(ceil_div<Index>(op.columns, isa_.lanes), kernels_.best_vectors),
        depths_(op.depth, kDeepest),
        rows_(op.rows, std::clamp<Index>(Index(2e8 / op.depth / kPanelFloats), 8, kTallest)),
        b_offsets_(depths_[0].size()) {
    // A lone vector would wait on its own sums, and might not be a whole one.
    if (panels_.parts > 1 && panels_.total / panels_.parts == 1) --panels_.parts;
    for (std::size_t k = 0; k < b_offsets_.size(); ++k)
      b_offsets_[k] = std::int32_t(k * op.columns);
  }

  void run(const Addresses& at) const override {
    const Elements a(isa_, at[0], op_.dtype), b(isa_, at[1], op_.dtype), y(isa_, at[2], op_.dtype);
    parallel_ranges(op_.batch * rows_.parts * panels_.parts, seconds_, [&](Range range) {
      for (Index next = range.begin; next < range.end;) {
        Index item = next / panels_.parts;
        const Index first = next % panels_.parts;
        const Index count = std::min({panels_.parts - first, range.end - next, kMostPanels});
        const Range rows = rows_.next(item);
        multiply(a, b, y, item, rows, {first, first + count});
        next += count;
      }
    });
  }

 private:
  static constexpr Index kDeepest = 512, kTallest = 192, kMostPanels = 32;
  static constexpr Index kPanelFloats = kMaxGemmVectors * kMaxLanes;
  enum { kRows, kPanel, kHalves, kSums };

  Index first_column(Index panel) const {
    return panel == panels_.parts ? op_.columns : panels_[panel].begin * isa_.lanes;
  }

  // As a folded tile reads it: a last, short step reaches back, with zeros for what it has had.
  const float* pack_column(const Elements& b, Index offset, Index depth) const {
    const Index lanes = isa_.lanes, tail = depth % lanes, whole = depth - tail;
    if (!b.half && tail == 0) return b.floats(offset);
    float* const panel = scratch_floats(kPanel, whole + lanes);
    const float* const column = b.read(offset, depth, panel);
    std::memmove(panel + whole + lanes - tail, column + whole, tail * sizeof(float));
    std::fill_n(panel + whole, lanes - tail, 0.f);
    if (!b.half) std::copy_n(column, whole, panel);
    return panel;
  }

  // As a tile reads it: the last vector reaches back, unless it is the only one.
  const float* pack(const Elements& b, Index offset, Index depth, Index vectors,
                    Index columns) const {
    const Index lanes = isa_.lanes, width = vectors * lanes, size = size_of(op_.dtype);
    if (kernels_.fold > 1) return pack_column(b, offset, depth);
    if (!b.half && op_.columns == width) return b.floats(offset);
    float* const panel = scratch_floats(kPanel, depth * width);
    const Elements to(isa_, b.half ? scratch_floats(kHalves, depth * width) : panel, op_.dtype);
    const auto copy = [&](Index from, Index count, Index place) {
      isa_.gather({b.bytes(offset + from), b_offsets_.data(), depth, size, count * size,
                   width * size, to.bytes(place)});
    };
    if (columns < lanes) std::fill_n(to.bytes(0), depth * width * size, 0);
    const bool reaches_back = vectors > 1 && columns < width;
    copy(0, reaches_back ? width - lanes : columns, 0);
    if (reaches_back) copy(columns - lanes, lanes, width - lanes);
    return to.read(0, depth * width, panel);
  }

  void multiply(const Elements& a, const Elements& b, const Elements& y, Index item, Range rows,
                Range panels) const {
    static constexpr float kNoBias[kPanelFloats] = {};
    const Index left = first_column(panels.begin), width = first_column(panels.end) - left;
    const Index corner = (item * op_.rows + rows.begin) * op_.columns + left;
    // A deep product is the sum of shallow ones, which keeps it accurate and a panel in the cache.
    const bool is_deep = depths_.parts > 1;
    const Index count = rows.size() * width;
    float* const sums = is_deep ? scratch_floats(kSums, 2 * count) : nullptr;
    Index x_offsets[kTallest], y_offsets[kTallest];
    for (Index part = 0; part < depths_.parts; ++part) {
      const Range depth = depths_[part];
      const Index first =
          ((op_.repeats_a ? 0 : item) * op_.rows + rows.begin) * op_.depth + depth.begin;
      float* const x = a.half ? scratch_floats(kRows, rows.size() * depth.size()) : a.floats(first);
      for (Index i = 0; i < rows.size(); ++i) {
        x_offsets[i] = i * (a.half ? depth.size() : op_.depth);
        y_offsets[i] = i * (is_deep ? width : op_.columns);
        if (a.half) a.read(first + i * op_.depth, depth.size(), x + x_offsets[i]);
      }
      const Epilogue epilogue = is_deep ? Epilogue{part ? sums + count : sums}
                                        : Epilogue{y.bytes(corner), nullptr, y.half};
      GemmArguments g = {};
      g.x = x, g.x_offsets = x_offsets, g.y_offsets = y_offsets;
      g.rows.count = 1;
      g.bias = kNoBias, g.epilogue = &epilogue;
      const Index top = ((op_.repeats_b ? 0 : item) * op_.depth + depth.begin) * op_.columns;
      for (Index panel = panels.begin; panel < panels.end; ++panel) {
        const Range vectors = panels_[panel];
        const Index column = vectors.begin * isa_.lanes;
        g.first_channel = column - left;
        g.end_kept = g.channels = int(std::min(vectors.size() * isa_.lanes, op_.columns - column));
        // A panel that only one tile reads is not worth packing.
        const bool is_one_tile =
            rows.size() <= kernels_.tile[vectors.size() - 1][kMaxGemmPixels - 1].pixels;
        if (is_one_tile && !b.half && g.channels == vectors.size() * isa_.lanes) {
          g.columns = {depth.size(), 1, op_.columns}, g.depth = 1;
          g.weights = b.floats(top + column);
        } else {
          g.columns = {1, 0, 0}, g.depth = depth.size();
          g.weights = pack(b, top + column, g.depth, vectors.size(), g.channels);
        }
        run_tiles(kernels_, int(vectors.size()), rows.size(), g);
      }
      if (part > 0) isa_.map(Opcode::add, {sums, {sums + count}, sums, sums, count});
    }
    for (Index i = 0; is_deep && i < rows.size(); ++i) {
      y.write(corner + i * op_.columns, width, sums + i * width);
    }
  }

  const MatMul op_;
  const Isa& isa_;
  const double seconds_;
  const GemmKernels& kernels_;
  Partition panels_;  // Of the vectors of a row.
  const Partition depths_, rows_;
  std::vector<std::int32_t> b_offsets_;
};

}  // namespace

void add_matmul(Kernels& kernels, const std::vector<const Isa*>& isas) {
  add_walks(kernels, isas, recipe_of<MatMul, MatMulWalk>("matmul"));
}

}  // namespace mtlconv::cpu
