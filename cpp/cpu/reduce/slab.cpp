#include "cpu/reduce/slab.h"

#include <utility>

#include "cpu/transpose.h"

namespace mtlconv::cpu {
namespace {

constexpr Index kSmallTile = 4096, kLargeTile = 32768;  // For the first cache, and for the second.
constexpr Index kWidestTile = 512, kNarrowestTile = 64, kTallestTile = 512;
enum SlabScratch { kTileInput, kTileOutput, kTileSpare };

}  // namespace

Slabs::Slabs(const Grouped& op, const Setting& setting, bool may_transpose)
    : isa(setting.isa),
      seconds(setting.seconds),
      dtype(op.dtype),
      shape(op.folded().value()),
      is_one_run(shape.rows == 1) {
  auto& [outer, rows, inner, width] = shape;
  if (is_one_run) inner *= std::exchange(outer, 1);
  form = is_one_run && may_transpose && width < isa.lanes ? Form::transposed
         : is_one_run || width > kWidestTile / 2          ? Form::rows
                                                          : Form::columns;
  const Index most = form != Form::columns ? kSmallTile / width : kWidestTile / width;
  groups = ceil_div(inner, ceil_div(inner, std::max<Index>(most, 1)));
  if (most >= 4 * kMaxLanes) groups = std::min(inner, round_up<Index>(groups, kMaxLanes));
  lanes = groups;
  if (form != Form::columns) {
    pieces = ceil_div(width, kSmallTile);
    tiles = rows * pieces;
    return;
  }
  const Index columns = groups * width;
  while (groups == inner && 8 * copies <= rows && 2 * copies * columns <= kWidestTile &&
         (copies * columns < kNarrowestTile || copies * columns % isa.lanes)) {
    copies *= 2;
  }
  lanes = copies * columns;
  tile_rows =
      ceil_div(rows / copies, ceil_div(rows / copies, std::min(kLargeTile / lanes, kTallestTile)));
  tiles = ceil_div(rows / copies, tile_rows) + (rows % copies > 0);
}

void Slabs::for_each(void* x, const std::function<void(Slab&)>& visit) const {
  const Index count = shape.outer * ceil_div(shape.inner, groups);
  // The threads share out the slabs, or else the tiles of each slab in turn.
  const bool is_long = seconds / count > 2e-3;
  const bool shares_tiles = tiles > 1 && (is_long || count < 4 * useful_threads(seconds));
  const auto walk = [&](Range numbers) {
    Slab slab(*this, x);
    for (Index i = numbers.begin; i < numbers.end; ++i) {
      slab.move_to(i);
      visit(slab);
      if (shares_tiles && is_long) check_interrupt();
    }
  };
  shares_tiles ? walk({0, count}) : parallel_ranges(count, seconds, walk);
}

Slab::Slab(const Slabs& plan, void* x)
    : plan_(plan),
      isa_(plan.isa),
      x_(isa_, x, plan.dtype),
      is_staged_(x_.half || plan.form == Slabs::Form::transposed),
      pitch_(round_up<Index>(plan.lanes, kMaxLanes) + kMaxLanes),
      seconds_(2 * kSecondsPerCycle * plan.groups * plan.shape.size() / isa_.lanes),
      memory_(sizeof(float) * pitch_ * (kArrays + 2 * (plan.tiles + 1))) {}

void Slab::move_to(Index number) {
  const auto [outer, rows, inner, width] = plan_.shape;
  const Index across = ceil_div(inner, plan_.groups);
  const Index image = number / across, first = number % across * plan_.groups;
  first_group = image * inner + first;
  groups = std::min(plan_.groups, inner - first);
  lanes = plan_.form == Slabs::Form::columns ? plan_.copies * groups * width : groups;
  channel = plan_.is_one_run ? 0 : first * width;
  offset_ = (image * rows * inner + first) * width;
  staged_ = nullptr;
}

Slab::Tile Slab::tile(Index number) const {
  const auto [outer, rows, inner, width] = plan_.shape;
  if (plan_.form == Slabs::Form::transposed) return {0, offset_, width, groups, groups, 0};
  if (by_row()) {
    const Index first = number % plan_.pieces * kSmallTile;
    const Index length = std::min(kSmallTile, width - first);
    const Index offset = offset_ + number / plan_.pieces * inner * width + first;
    return {number, offset, groups, length, length, channel + first};
  }
  const Index whole = rows / plan_.copies, first = std::min(number * plan_.tile_rows, whole);
  const Index pitch = plan_.copies * inner * width, offset = offset_ + first * pitch;
  if (first == whole)
    return {number, offset, 1, rows % plan_.copies * inner * width, lanes, channel};
  return {
      number, offset, std::min(plan_.tile_rows, whole - first), lanes, is_staged_ ? lanes : pitch,
      channel};
}

const float* Slab::read(const Tile& tile) {
  if (!is_staged_) return x_.floats(tile.offset);
  if (staged_) return staged_;
  const Index count = tile.rows * tile.width, channels = plan_.shape.inner * plan_.shape.width;
  float* const to = scratch_floats(kTileInput, count);
  if (plan_.form == Slabs::Form::transposed) {
    const float* const runs = x_.read(tile.offset, count, scratch_floats(kTileSpare, count));
    transpose(runs, tile.rows, to, tile.width, tile.width, tile.rows, sizeof(float));
  } else if (by_row() || groups == plan_.shape.inner) {
    x_.read(tile.offset, count, to);
  } else {
    for (Index i = 0; i < tile.rows; ++i)
      x_.read(tile.offset + i * channels, lanes, to + i * lanes);
  }
  if (plan_.tiles == 1) staged_ = to;
  return to;
}

float* Slab::target(const Tile& tile, const Elements& y) const {
  return is_staged_ ? scratch_floats(kTileOutput, tile.rows * tile.width) : y.floats(tile.offset);
}

void Slab::write(const Tile& tile, const Elements& y) const {
  if (!is_staged_) return;
  const Index count = tile.rows * tile.width, channels = plan_.shape.inner * plan_.shape.width;
  const float* const from = target(tile, y);
  if (plan_.form == Slabs::Form::transposed) {
    float* const runs = y.target(tile.offset, scratch_floats(kTileSpare, count));
    transpose(from, tile.width, runs, tile.rows, tile.rows, tile.width, sizeof(float));
    y.write(tile.offset, count, runs);
  } else if (by_row() || groups == plan_.shape.inner) {
    y.write(tile.offset, count, from);
  } else {
    for (Index i = 0; i < tile.rows; ++i)
      y.write(tile.offset + i * channels, lanes, from + i * lanes);
  }
}

void Slab::fold(Fold fold, const Tile& tile, const float* values, const float* centers) {
  const FoldResults y = {partial(tile.number), partial(tile.number) + pitch_, centers};
  if (by_row()) return isa_.fold_runs[int(fold)](values, tile.rows, tile.width, y);
  fold_window(isa_, fold, values, {}, {tile.rows, tile.pitch}, tile.width, y);
  std::fill(y.values + tile.width, y.values + lanes, neutral_of(fold));
  std::fill(y.squares + tile.width, y.squares + lanes, 0.f);
}

FoldResults Slab::merged(Fold fold) {
  const Fold join = fold == Fold::moments ? Fold::sum : fold;
  const Index width = plan_.shape.width;
  const auto merge = [&](Index which) {
    // In rounds, so that the error grows with the logarithm of the count.
    constexpr Index kAtOnce = 256;
    float *from = partial(0) + which * pitch_, *spare = partial(-1) + which * pitch_;
    const Index step = 2 * pitch_;
    for (Index count = plan_.tiles; count > 1; count = ceil_div(count, kAtOnce)) {
      for (Index first = 0; first < count; first += kAtOnce) {
        const Steps tiles = {std::min(kAtOnce, count - first), step};
        fold_window(isa_, join, from + first * step, {}, tiles, lanes, {spare});
        std::copy_n(spare, lanes, from + first / kAtOnce * step);
      }
    }
    if (plan_.form != Slabs::Form::columns) return from;
    for (Index count = lanes; count > groups * width; count /= 2, std::swap(from, spare)) {
      fold_window(isa_, join, from, {}, {2, count / 2}, count / 2, {spare});
    }
    if (width == 1) return from;
    isa_.fold_runs[int(join)](from, groups, width, {spare});
    return spare;
  };
  return {merge(0), fold == Fold::moments ? merge(1) : nullptr};
}

FoldResults Slab::folded(Fold kind, const float* centers) {
  for_tiles([&](const Tile& tile) { fold(kind, tile, read(tile), centers); });
  return merged(kind);
}

void Slab::spread(float* values) const {
  if (lanes == groups) return;
  const Index width = plan_.shape.width, columns = groups * width;
  for (Index i = groups; width > 1 && i-- > 0;) std::fill_n(values + i * width, width, +values[i]);
  for (Index i = columns; i < lanes; i *= 2) std::copy_n(values, i, values + i);
}

}  // namespace mtlconv::cpu
