#include "ops/copy.h"

#include <cmath>

#include "base/range.h"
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

std::optional<Slice> Copy::channel_window() const {
  for (std::size_t i = 0; i + 1 < axes.size(); ++i) {
    if (axes[i].source != int(i) || !is_whole(axes[i])) return {};
  }
  const Axis& last = axes.back();
  if (from_dtype != dtype || (last.step != 1 && last.size > 1)) return {};
  return Slice{last.start, from.back() - last.start - last.size};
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
  if (dtype == DType::float16 && std::isfinite(fill) && std::abs(fill) >= kHalfOverflow) {
    refuse("pad", "a value of ", fill, " overflows float16 (at most 65504)");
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
    if (!pads(axis)) continue;
    // Any of its outputs may read any of its inputs, so it cannot be run in parts.
    Shape item(from.begin() + axis.source, from.end());
    item.back() = input_slices[0].pitch(item.back());
    if (element_count(item) >= kElementLimit) {
      refuse("copy", "an axis that is padded, with those after it, has shape ", item,
             ", but the limit is under 2^31 elements");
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

// Kernels see only a CopyWalk, and add what they make of that.
Paths Copy::paths() const {
  bool is_padded = false, is_reversed = false;
  for (const Axis& axis : axes) is_padded |= pads(axis), is_reversed |= axis.step < 0;
  return {int(from_dtype), int(dtype), is_padded ? int(mode) : -1, is_reversed};
}

// Each stretch of an axis is halved by itself, so that none of them vanishes.
bool Copy::shrink(const Shrinker& shrinker) {
  fill = 0.5f;  // A caller's own might hide every other value.
  bool smaller = false;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    // remove(axis, extent, n) takes away n of `count` things.
    const auto halve = [&](std::int64_t count, auto remove) {
      const auto resize = [&](Copy& c, std::int64_t left) {
        remove(c.axes[i], c.from[c.axes[i].source], count - left);
      };
      const bool halved =
          shrinker.halve(*this, count, 8, resize) || shrinker.halve(*this, count, 1, resize);
      return smaller |= halved, halved;
    };
    using Size = std::int64_t;
    const Size size = axes[i].size, start = axes[i].start, step = axes[i].step;
    const Size extent = from[axes[i].source], stride = std::abs(step), times = size / extent;
    if (tiles(axes[i])) {
      halve(times, [](Axis& a, Size& e, Size n) { a.size -= n * e; }) ||
          halve(extent, [&](Axis& a, Size& e, Size n) { a.size -= n * times, e -= n; });
      continue;
    }
    // From the input's start: `below` indices before it, then `inside` it, and the rest past it.
    const Size low = std::min(start, start + (size - 1) * step), high = low + (size - 1) * stride;
    const auto under = [&](Size limit) {
      if (low >= limit) return Size{0};
      return stride == 0 ? size : std::min(size, ceil_div(limit - low, stride));
    };
    const Size below = under(0), inside = under(extent) - below;
    const auto drop_low = [&](Axis& a, Size&, Size n) {
      a.size -= n, a.start += a.step > 0 ? n * stride : 0;
    };
    const auto drop_high = [&](Axis& a, Size&, Size n) {
      a.size -= n, a.start -= a.step < 0 ? n * stride : 0;
    };
    const auto drop_inside = [&](Axis& a, Size& e, Size n) { drop_high(a, e, n), e -= n * stride; };
    const auto shorten_step = [&](Axis& a, Size& e, Size n) {
      const double scale = 1 - 1. * n / stride;
      a.step += a.step < 0 ? n : -n;
      a.start = Size(std::floor(a.start * scale)), e = Size(std::ceil(e * scale));
    };
    halve(inside, drop_inside) || halve(below, drop_low) ||
        halve(size - below - inside, drop_high) ||
        halve(std::min(low, extent), [](Axis& a, Size& e, Size n) { a.start -= n, e -= n; }) ||
        halve(std::min(extent - 1 - high, extent), [](Axis&, Size& e, Size n) { e -= n; }) ||
        halve(stride, shorten_step);
  }
  return smaller;
}

}  // namespace mtlconv::detail
