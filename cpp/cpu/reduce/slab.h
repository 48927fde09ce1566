// How reductions and norms walk their input. It is cut into slabs of whole groups, and those into
// tiles that fit the cache. The cut depends only on the shape, and so the results do.
#pragma once

#include "cpu/memory.h"
#include "cpu/reduce/window.h"
#include "cpu/walk.h"
#include "ops/grouped.h"

namespace mtlconv::cpu {

class Slab;

struct Slabs {
  // A tile is a matrix, which has a group on each row, or else on each column. Short runs are
  // transposed into the second form, so that they fill the lanes.
  enum class Form { rows, columns, transposed };

  Slabs(const Grouped& op, const Setting& setting, bool may_transpose);
  // Calls visit(slab) for each, on as many threads as are useful.
  void for_each(void* x, const std::function<void(Slab&)>& visit) const;

  const Isa& isa;
  const double seconds;
  const DType dtype;
  Grouped::Folded shape;
  bool is_one_run;  // Whether each group is. They are then counted by `inner`, and not `outer`.
  Form form;
  Index groups;      // In a slab, but for the last of each outer index.
  Index copies = 1;  // Narrow rows are taken this many at a time, as one row of a tile.
  Index tile_rows = 1, pieces = 1, tiles;  // In the first form, a long run has several pieces.
  Index lanes;                             // The most results that one tile gives.
};

class Slab {
 public:
  struct Tile {
    Index number, offset;
    Index rows, width, pitch;  // The pitch is that of what read() and target() give.
    Index channel;             // Of its first element, among a norm's scales.
  };
  // Arrays of a value for each lane, with room for a vector more.
  static constexpr int kArrays = 3;

  Slab(const Slabs& plan, void* x);
  void move_to(Index number);

  template <typename Visit>
  void for_tiles(const Visit& visit) {
    if (plan_.tiles == 1) return visit(tile(0));
    parallel_ranges(plan_.tiles, seconds_, [&](Range tiles) {
      for (Index i = tiles.begin; i < tiles.end; ++i) visit(tile(i));
    });
  }
  const float* read(const Tile& tile);
  // Where a tile's results go, for write() to finish.
  float* target(const Tile& tile, const Elements& y) const;
  void write(const Tile& tile, const Elements& y) const;
  // Whether what is put in a target stays there for the next pass over the tiles.
  bool keeps_targets() const { return plan_.tiles == 1 || !is_staged_; }

  // Once each tile's `values` have been folded, merged() gives a result for each group.
  void fold(Fold fold, const Tile& tile, const float* values, const float* centers = nullptr);
  FoldResults merged(Fold fold);
  // Both at once, for the input.
  FoldResults folded(Fold fold, const float* centers = nullptr);

  float* array(int number) const { return memory_.floats() + number * pitch_; }
  // Turns a value for each group into one for each lane.
  void spread(float* values) const;
  bool by_row() const { return plan_.form == Slabs::Form::rows; }

  Index first_group = 0, groups = 0, lanes = 0;
  Index channel = 0;  // As a tile's.

 private:
  Tile tile(Index number) const;
  float* partial(Index tile) const { return array(kArrays + 2 * (tile + 1)); }

  const Slabs& plan_;
  const Isa& isa_;
  const Elements x_;
  const bool is_staged_;
  const Index pitch_;
  const double seconds_;  // Of one pass, roughly.
  const Memory memory_;
  Index offset_ = 0;
  const float* staged_ = nullptr;  // The only tile, once it has been read.
};

}  // namespace mtlconv::cpu
