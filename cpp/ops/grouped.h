// What reductions and norms share: the elements that differ only on some axes form a group.
#pragma once

#include <optional>

#include "ops/op.h"

namespace mtlconv::detail {

struct Grouped : Operation {
  Shape shape = {1};
  unsigned axes = 0;  // Bit i is set if axis i lies within a group.

  // The input as (outer, rows, inner, width), where a group spans the rows and the width. A group
  // that is one run in memory has 1 row and an `inner` of 1.
  struct Folded {
    std::int64_t outer = 1, rows = 1, inner = 1, width = 1;
    std::int64_t groups() const { return outer * inner; }
    std::int64_t size() const { return rows * width; }
    std::int64_t index(std::int64_t group, std::int64_t member) const {
      return ((group / inner * rows + member / width) * inner + group % inner) * width +
             member % width;
    }
    // A member of each group: the last of the first, and scattered ones of the rest.
    std::int64_t somewhere(std::int64_t group) const { return size() - 1 - group * 7919 % size(); }
  };
  // Nothing if the axes alternate more often than that; a valid op has one.
  std::optional<Folded> folded() const;
  // The shape with 1 on a group's axes.
  Shape groups_shape() const;

 protected:
  void check_groups(const char* op) const;
  // Both add the groups' numbers to the op's own.
  std::vector<std::int64_t> group_signature(std::vector<std::int64_t> own) const;
  Paths group_paths(Paths own) const;
  // The indices of each group's elements.
  std::vector<std::vector<std::int64_t>> members() const;

  template <typename Op>
  static bool shrink_shape(Op& op, const Shrinker& shrinker) {
    return shrinker.halve_axes(
        op, op.shape, [](Op& other, std::size_t i, std::int64_t size) { other.shape[i] = size; });
  }
  template <typename Op>
  static std::unique_ptr<Operation> leading_groups(const Op& op, std::int64_t count) {
    if (op.axes & 1) return nullptr;
    auto part = std::make_unique<Op>(op);
    part->shape[0] = std::min(count, op.shape[0]);
    return part;
  }
};

}  // namespace mtlconv::detail
