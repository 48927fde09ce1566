// Softmax and the norms: a few passes over each slab of groups, while it is in the cache.
#include "ops/normalize.h"

#include <cfloat>

#include "cpu/reduce/slab.h"

namespace mtlconv::cpu {
namespace {

class NormalizeWalk final : public Walk {
 public:
  static double cycles(const Normalize& op) {
    return (op.kind == Normalize::Kind::standardize ? 5. : 12.) * element_count(op.shape);
  }

  NormalizeWalk(const Normalize& op, const Setting& setting)
      : op_(op),
        isa_(setting.isa),
        is_scaled_(op.has_scale || op.has_shift),
        slabs_(op, setting, !is_scaled_) {}

  void run(const Addresses& at) const override {
    const Elements y(isa_, at[1 + op_.has_scale + op_.has_shift], op_.dtype);
    slabs_.for_each(at[0], [&](Slab& slab) {
      op_.kind == Normalize::Kind::standardize ? standardize(slab, at, y) : softmax(slab, y);
    });
  }

 private:
  using Tile = Slab::Tile;
  enum { kCenters, kGains, kOffsets };

  void map(Opcode code, const float* a, float b, float* y, const Slab& slab) const {
    isa_.map(code, {a, {&b, true}, a, y, slab.groups});
  }

  void softmax(Slab& slab, const Elements& y) const {
    float *const centers = slab.array(kCenters), *const gains = slab.array(kGains);
    float* const offsets = slab.array(kOffsets);
    const auto rescale = isa_.rescale[slab.by_row()];
    const auto exponentials = [&](const Tile& tile) {
      float* const to = slab.target(tile, y);
      rescale({slab.read(tile), to, tile.rows, tile.width, tile.pitch, centers});
      return to;
    };
    std::copy_n(slab.folded(Fold::max).values, slab.groups, centers);
    slab.spread(centers);
    slab.for_tiles([&](const Tile& tile) { slab.fold(Fold::sum, tile, exponentials(tile)); });
    const float* const sums = slab.merged(Fold::sum).values;

    const bool is_log = op_.kind == Normalize::Kind::log_softmax;
    if (is_log) {
      map(Opcode::log, sums, 0, offsets, slab);
      map(Opcode::subtract_from, offsets, 0, offsets, slab);
    } else {
      map(Opcode::divide_into, sums, 1, gains, slab);
    }
    slab.spread(is_log ? offsets : gains);
    std::fill_n(is_log ? gains : offsets, slab.lanes, is_log ? 1.f : 0.f);
    slab.for_tiles([&](const Tile& tile) {
      float* const to = slab.target(tile, y);
      const float* const from = is_log                 ? slab.read(tile)
                                : slab.keeps_targets() ? to
                                                       : exponentials(tile);
      rescale({from, to, tile.rows, tile.width, tile.pitch, is_log ? centers : offsets, gains,
               offsets});
      slab.write(tile, y);
    });
  }

  // Leaves each group's centre, its mean's distance from that in `offsets`, and its variance in
  // `gains`. Moments about 0 will do, unless the mean is so far off that the variance would cancel.
  // Such a group is measured again, about its mean.
  void measure(Slab& slab) const {
    float *const centers = slab.array(kCenters), *const variances = slab.array(kGains);
    float* const means = slab.array(kOffsets);
    const float share = 1 / float(slabs_.shape.size());
    const Index groups = slab.groups;
    const auto cancels = [&](Index i) {
      return !(means[i] * means[i] <= 3 * variances[i]) | !(variances[i] <= FLT_MAX);
    };
    std::fill_n(centers, slab.lanes, 0.f);
    for (int tries = 3;;) {
      const FoldResults sums = slab.folded(Fold::moments, centers);
      int any = 0;
      for (Index i = 0; i < groups; ++i) {
        means[i] = sums.values[i] * share;
        variances[i] = sums.squares[i] * share - means[i] * means[i];
      }
      for (Index i = 0; i < groups; ++i) any |= cancels(i);
      if (!any || --tries == 0) return;
      const Index step = slabs_.form == Slabs::Form::columns ? slabs_.shape.width : 1;
      for (Index i = 0; i < groups; ++i)
        centers[i] = centers[i * step] + (cancels(i) ? means[i] : 0);
      slab.spread(centers);
    }
  }

  // A run of the scales or of the shifts, in `stage` unless it can be read where it lies.
  const float* parameter(const Addresses& at, bool is_shift, Index first, Index count,
                         float* stage) const {
    if (is_shift ? op_.has_shift : op_.has_scale) {
      return Elements(isa_, at[1 + (is_shift && op_.has_scale)], op_.dtype)
          .read(first, count, stage);
    }
    std::fill_n(stage, count, is_shift ? 0.f : 1.f);
    return stage;
  }
  std::pair<const float*, const float*> parameters(const Addresses& at, Index first,
                                                   Index count) const {
    float* const stage = scratch_floats(3, 2 * count);
    return {parameter(at, false, first, count, stage),
            parameter(at, true, first, count, stage + count)};
  }

  void standardize(Slab& slab, const Addresses& at, const Elements& y) const {
    float *const centers = slab.array(kCenters), *const gains = slab.array(kGains);
    float* const offsets = slab.array(kOffsets);
    measure(slab);
    const Index groups = slab.groups;
    const float eps = op_.eps;
    for (Index i = 0; i < groups; ++i) gains[i] = std::abs(gains[i]) + eps;
    map(Opcode::sqrt, gains, 0, gains, slab);
    map(Opcode::divide_into, gains, 1, gains, slab);
    for (Index i = 0; i < groups; ++i) offsets[i] *= -gains[i];
    slab.spread(gains);
    slab.spread(offsets);
    if (is_scaled_ && !slab.by_row()) {
      const Index columns = groups * slabs_.shape.width;
      const auto [scale, shift] = parameters(at, slab.channel, columns);
      for (Index first = 0; first < slab.lanes; first += columns) {
        for (Index i = 0; i < columns; ++i) gains[first + i] *= scale[i];
        for (Index i = 0; i < columns; ++i)
          offsets[first + i] = offsets[first + i] * scale[i] + shift[i];
      }
    }
    slab.for_tiles([&](const Tile& tile) {
      const float* const from = slab.read(tile);
      float* const to = slab.target(tile, y);
      const bool is_scaled = is_scaled_ && slab.by_row();
      // Rows share their scales only if each is a whole group.
      const Index rows = is_scaled && !slabs_.is_one_run ? 1 : tile.rows;
      for (Index i = 0; i < tile.rows; i += rows) {
        const Index first = i * tile.pitch;
        RescaleArguments a = {from + first, to + first,  rows,      tile.width,
                              tile.pitch,   centers + i, gains + i, offsets + i};
        if (is_scaled)
          std::tie(a.scale, a.shift) = parameters(at, tile.channel + first, tile.width);
        isa_.rescale[slab.by_row()](a);
      }
      slab.write(tile, y);
    });
  }

  const Normalize op_;
  const Isa& isa_;
  const bool is_scaled_;
  const Slabs slabs_;
};

}  // namespace

void add_normalize(Kernels& kernels, const std::vector<const Isa*>& isas) {
  add_walks(kernels, isas, recipe_of<Normalize, NormalizeWalk>("normalize"));
}

}  // namespace mtlconv::cpu
