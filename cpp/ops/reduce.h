// Sums, means and extremes over some axes.
#pragma once

#include <cmath>

#include "ops/grouped.h"

namespace mtlconv::detail {

// One value for each group. Sums are float32 or better, and a NaN in a group is its result.
struct Reduce final : Grouped {
  enum class Kind { sum, mean, max, min, norm };  // The last is the root of the sum of squares.
  Kind kind = Kind::sum;

  std::unique_ptr<Operation> clone() const override { return std::make_unique<Reduce>(*this); }
  void validate() const override { check_groups("reduce"); }
  std::vector<Operand> inputs() const override { return {{shape, dtype}}; }
  Operand output() const override { return {groups_shape(), dtype}; }

  // A sum of random signs grows as the root of its length.
  float least_scale() const override {
    const float root = std::sqrt(float(folded()->size()));
    return kind == Kind::sum ? root : kind == Kind::mean ? 1 / root : 1;
  }
  // Of many random values, any part has nearly the same extreme.
  void sharpen(std::vector<float>& x) const override {
    if (kind != Kind::max && kind != Kind::min) return;
    const Folded f = folded().value();
    for (std::int64_t group = 0; group < f.groups() && f.size() > 8; ++group) {
      x[f.index(group, f.somewhere(group))] += kind == Kind::max ? 2 : -2;
    }
  }

  Doubles reference(const std::vector<Doubles>& inputs, const Constants&) const override {
    Doubles y;
    for (const auto& group : members()) {
      double result = kind == Kind::max || kind == Kind::min ? inputs[0][group[0]] : 0;
      for (const std::int64_t index : group) {
        const double x = inputs[0][index];
        if (kind == Kind::max || kind == Kind::min) {
          if (std::isnan(x) || (kind == Kind::max ? x > result : x < result)) result = x;
        } else {
          result += kind == Kind::norm ? x * x : kind == Kind::mean ? x / group.size() : x;
        }
      }
      y.push_back(kind == Kind::norm ? std::sqrt(result) : result);
    }
    return y;
  }

  std::vector<std::int64_t> signature() const override { return group_signature({int(kind)}); }
  Paths paths() const override { return group_paths({int(kind)}); }
  bool shrink(const Shrinker& shrinker) override { return shrink_shape(*this, shrinker); }
  std::unique_ptr<Operation> leading(std::int64_t count) const override {
    return leading_groups(*this, count);
  }
};

}  // namespace mtlconv::detail
