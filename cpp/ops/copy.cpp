#include "ops/copy.h"

#include "ops/window.h"

namespace mtlconv::detail {

Copy::Copy(const Shape& shape, DType given, DType wanted)
    : from(shape.empty() ? Shape{1} : shape), axes(from.size()), from_dtype(given) {
  dtype = wanted;
  for (std::size_t i = 0; i < from.size(); ++i) axes[i] = {int(i), from[i]};
}

Copy::Copy(const Shape& shape, DType given, DType wanted, const Permutation& order)
    : Copy(shape, given, wanted) {
  for (std::size_t i = 0; i < order.size(); ++i) axes[i] = {order[i], from[order[i]]};
}

bool Copy::is_whole(const Axis& axis) const {
  return axis.size == from[axis.source] && axis.start == 0 && (axis.step == 1 || axis.size == 1);
}

bool Copy::pads(const Axis& axis) const {
  const std::int64_t last = axis.start + (axis.size - 1) * axis.step;
  return std::min(axis.start, last) < 0 || std::max(axis.start, last) >= from[axis.source];
}

bool Copy::tiles(const Axis& axis) const {
  return mode == PaddingMode::wrap && axis.start == 0 && axis.step == 1 &&
         axis.size > from[axis.source] && axis.size % from[axis.source] == 0;
}

void Copy::validate() const {
  if (from.empty() || from.size() > kMostAxes || axes.size() != from.size()) {
    refuse("copy", "an operand has shape ", from, ", but the limit is ", kMostAxes, " axes");
  }
  for (const Shape& shape : {from, output().shape}) {
    check_countable("copy", "an operand", shape);
    if (element_count(shape) == 0) refuse("copy", "an operand of shape ", shape, " is empty");
  }
  unsigned seen = 0;
  for (const Axis& axis : axes) {
    if (axis.source >= 0 && axis.source < int(from.size())) seen |= 1u << axis.source;
    if (std::abs(1. * axis.start) + std::abs(1. * axis.step) * axis.size > 4. * kCountable) {
      refuse("copy", "an axis reaches too far");
    }
  }
  if (seen + 1 != 1u << from.size()) refuse("copy", "its axes are not a permutation");
  for (const Axis& axis : axes) {
    const double reach = std::abs(1. * axis.start) + std::abs(1. * axis.step) * axis.size;
    if (pads(axis) && reach + from[axis.source] >= kElementLimit / 2) {
      refuse("copy", "an axis with its padding must be shorter than 2^29");
    }
  }
}

Operand Copy::output() const {
  Shape shape;
  for (const Axis& axis : axes) shape.push_back(axis.size);
  return {shape, dtype};
}

Doubles Copy::reference(const std::vector<Doubles>& inputs, const Constants&) const {
  Shape strides(from.size(), 1);
  for (std::size_t i = from.size() - 1; i > 0; --i) strides[i - 1] = strides[i] * from[i];
  Doubles y(element_count(output().shape));
  for (std::size_t i = 0; i < y.size(); ++i) {
    std::int64_t rest = i, offset = 0;
    bool is_inside = true;
    for (auto axis = axes.rbegin(); axis != axes.rend(); rest /= axis++->size) {
      const std::int64_t index =
          padded_index(axis->start + rest % axis->size * axis->step, from[axis->source], mode);
      is_inside &= index >= 0;
      offset += index * strides[axis->source];
    }
    y[i] = is_inside ? inputs[0][offset] : fill;
  }
  return y;
}

std::vector<std::int64_t> Copy::signature() const {
  std::vector<std::int64_t> all = {int(from_dtype), int(dtype), int(mode)};
  for (const auto& [source, size, start, step] : axes) {
    all.insert(all.end(), {source, from[source], size, start, step});
  }
  return all;
}

Paths Copy::paths() const {
  Paths all = {int(from_dtype), int(dtype), int(mode)};
  for (const Axis& axis : axes) all.insert(all.end(), {axis.source, is_whole(axis), pads(axis)});
  return all;
}

bool Copy::shrink(const Shrinker& shrinker) {
  fill = 0.5f;  // A caller's own might hide every other value.
  return shrinker.halve_axes(*this, output().shape, [](Copy& c, std::size_t i, std::int64_t size) {
    Axis& axis = c.axes[i];
    std::int64_t& source = c.from[axis.source];
    const std::int64_t fewer = (axis.size - size) * std::abs(axis.step);
    source = std::max<std::int64_t>(source - fewer, 1);
    if (axis.step < 0) axis.start -= fewer;
    axis.size = size;
  });
}

}  // namespace mtlconv::detail
