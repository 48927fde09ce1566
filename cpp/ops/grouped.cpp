#include "ops/grouped.h"

namespace mtlconv::detail {

std::optional<Grouped::Folded> Grouped::folded() const {
  std::int64_t runs[4] = {1, 1, 1, 1};
  int run = 3;  // The odd ones lie within a group.
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (run % 2 != int(axes >> axis & 1) && --run < 0) return {};
    runs[run] *= shape[axis];
  }
  if (runs[1] == 1) std::swap(runs[0], runs[2]);
  return Folded{runs[0], runs[1], runs[2], runs[3]};
}

Shape Grouped::groups_shape() const {
  Shape groups = shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axes >> axis & 1) groups[axis] = 1;
  }
  return groups;
}

void Grouped::check_groups(const char* op) const {
  if (shape.empty() || shape.size() > kMostAxes) {
    refuse(op, "x has shape ", shape, ", but the limit is ", kMostAxes, " axes");
  }
  check_countable(op, "x", shape);
  if (axes >> shape.size() || !folded()) refuse(op, "its axes are not two runs at most");
  check_operands(op);
}

std::vector<std::int64_t> Grouped::group_signature(std::vector<std::int64_t> own) const {
  const Folded f = folded().value();
  own.insert(own.end(), {int(dtype), f.outer, f.rows, f.inner, f.width});
  return own;
}

Paths Grouped::group_paths(Paths own) const {
  const Folded f = folded().value();
  own.insert(own.end(), {int(dtype), f.outer > 1, f.rows > 1, f.inner > 1, f.width > 1, f.width % 4,
                         f.inner * f.width % 4});
  return own;
}

std::vector<std::vector<std::int64_t>> Grouped::members() const {
  const Shape groups = groups_shape();
  std::vector<std::vector<std::int64_t>> all(element_count(groups));
  for (std::int64_t i = 0, count = element_count(shape); i < count; ++i) {
    all[broadcast_index(i, shape, groups)].push_back(i);
  }
  return all;
}

}  // namespace mtlconv::detail
