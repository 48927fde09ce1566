// The ops that only move elements, or not even that.
#include <utility>

#include "api/ops/site.h"
#include "ops/concatenation.h"
#include "ops/resize.h"

namespace mtlconv::ops {

using namespace detail;

namespace {

// `edit` gives a copy of the whole of x its axes.
template <typename Edit>
Tensor copied(const char* name, const Tensor& x, Edit edit) {
  check_rank(name, x.shape());
  Copy copy(x.shape(), x.dtype(), x.dtype());
  edit(copy);
  const Site site(name, {x});
  const Shape shape = x.shape().empty() ? Shape() : copy.output().shape;
  check_countable(name, "the result", shape);
  if (x.byte_size() > 0 || element_count(shape) == 0) return site.apply(copy, {x}, shape);
  if (copy.mode != PaddingMode::zeros)
    refuse(name, "x of shape ", x.shape(), " has nothing to repeat");
  return site.filled(shape, copy.fill);
}

}  // namespace

Tensor reshape(const Tensor& x, Shape shape) {
  const Shape given = shape;
  const std::int64_t count = element_count(x.shape());
  const auto free = std::find(shape.begin(), shape.end(), -1);
  if (free != shape.end()) *free = 1;
  const bool is_shape =
      std::all_of(shape.begin(), shape.end(), [](auto size) { return size >= 0; });
  const std::int64_t rest = is_shape ? element_count(shape) : 0;
  if (free != shape.end()) *free = rest ? count / rest : 0;
  if (!is_shape || (free != shape.end() && !rest) || element_count(shape) != count) {
    refuse("reshape", "x of shape ", x.shape(), " cannot take the shape ", given);
  }
  check_countable("reshape", "the result", shape);
  return Access::reshaped(x, std::move(shape));
}

Tensor squeeze(const Tensor& x, const Axes& axes) {
  const std::vector<bool> dropped = axis_flags("squeeze", axes, x.shape());
  Shape shape;
  for (std::size_t axis = 0; axis < dropped.size(); ++axis) {
    if (dropped[axis] && x.shape()[axis] == 1) continue;
    if (dropped[axis] && axes.list)
      refuse("squeeze", "axis ", axis, " of shape ", x.shape(), " is not of size 1");
    shape.push_back(x.shape()[axis]);
  }
  return Access::reshaped(x, shape);
}

Tensor expand_dims(const Tensor& x, const Axes& axes) {
  if (!axes.list) refuse("expand_dims", "it needs an axis");
  Shape shape;
  auto size = x.shape().begin();
  for (const bool is_new : axis_flags("expand_dims", axes, x.shape(), axes.list->size())) {
    shape.push_back(is_new ? 1 : *size++);
  }
  return Access::reshaped(x, shape);
}

Tensor astype(const Tensor& x, DType dtype) {
  check_floating("astype", dtype);
  const Shape shape = x.shape().size() > kMostAxes ? Shape{element_count(x.shape())} : x.shape();
  return Site("astype", {x}).apply(Copy(shape, x.dtype(), dtype), {x}, x.shape());
}

Tensor permute_dims(const Tensor& x, const std::vector<std::int64_t>& axes) {
  constexpr const char* kOp = "permute_dims";
  axis_flags(kOp, axes, x.shape());
  if (axes.size() != x.shape().size())
    refuse(kOp, "the axes ", axes, " are not all those of shape ", x.shape());
  Permutation order;
  for (const std::int64_t axis : axes) order.push_back(axis_index(kOp, axis, x.shape()));
  return copied(kOp, x, [&](Copy& copy) { copy = Copy(x.shape(), x.dtype(), x.dtype(), order); });
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  constexpr const char* kOp = "broadcast_to";
  check_countable(kOp, "the result", shape);
  if (broadcast(kOp, x.shape(), shape) != shape)
    refuse(kOp, "shape ", x.shape(), " does not broadcast to ", shape);
  return copied(kOp, Access::reshaped(x, with_rank(x.shape(), shape.size())), [&](Copy& copy) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      copy.axes[axis].step = std::exchange(copy.axes[axis].size, shape[axis]) == shape[axis];
    }
  });
}

Tensor tile(const Tensor& x, const Shape& repetitions) {
  check_countable("tile", "repetitions", repetitions);
  const Shape times = with_rank(repetitions, x.shape().size());
  return copied("tile", Access::reshaped(x, with_rank(x.shape(), times.size())), [&](Copy& copy) {
    copy.mode = PaddingMode::wrap;
    for (std::size_t axis = 0; axis < times.size(); ++axis) {
      copy.axes[axis].size = element_count({copy.from[axis], times[axis]});
    }
  });
}

Tensor slice(const Tensor& x, const std::vector<Range>& ranges) {
  if (ranges.size() > x.shape().size())
    refuse("slice", "there are ", ranges.size(), " ranges for shape ", x.shape());
  return copied("slice", x, [&](Copy& copy) {
    for (int axis = 0; axis < int(ranges.size()); ++axis) {
      const auto [start, count, step] = ranges[axis];
      const auto exists = [&](double index) { return index >= 0 && index < x.shape()[axis]; };
      if (count < 0 || (count > 0 && !(exists(start) && exists(start + (count - 1.) * step)))) {
        refuse("slice", count, " indices from ", start, " by ", step, " are not all on axis ", axis,
               " of shape ", x.shape());
      }
      copy.axes[axis] = {axis, count, start, count > 1 ? step : 1};
    }
  });
}

Tensor pad(const Tensor& x, const std::vector<Widths>& widths, PaddingMode mode, float value) {
  if (widths.size() != x.shape().size())
    refuse("pad", "there are ", widths.size(), " pairs of widths for shape ", x.shape());
  return copied("pad", x, [&](Copy& copy) {
    copy.mode = mode, copy.fill = value;
    for (int axis = 0; axis < int(widths.size()); ++axis) {
      const auto [before, after] = widths[axis];
      if (std::min(before, after) < 0 || std::max(before, after) >= kElementLimit) {
        refuse("pad", "the widths ", Shape{before, after}, " must be at least 0 and under 2^31");
      }
      copy.axes[axis] = {axis, before + x.shape()[axis] + after, -before};
    }
  });
}

Tensor concat(const std::vector<Value>& arrays, std::int64_t axis) {
  if (arrays.empty()) refuse("concat", "it needs at least one array");
  const Site site("concat", arrays);
  Concatenation op;
  op.dtype = site.dtype, op.shape = shape_of(arrays[0]), op.lengths = {};
  check_rank("concat", op.shape);
  op.axis = axis_index("concat", axis, op.shape);
  op.shape[op.axis] = 0;
  for (const Value& array : arrays) {
    Shape rest = shape_of(array);
    const bool has_axis = rest.size() == op.shape.size();
    const std::int64_t length = has_axis ? std::exchange(rest[op.axis], op.shape[op.axis]) : 0;
    if (rest != op.shape) {
      refuse("concat", "shapes ", shape_of(arrays[0]), " and ", shape_of(array),
             " may differ only on axis ", op.axis);
    }
    op.shape[op.axis] += length;
    check_countable("concat", "the result", op.shape);
    if (length > 0) op.lengths.push_back(length);
  }
  std::vector<Tensor> parts;
  for (const Value& array : arrays) {
    if (shape_of(array)[op.axis] > 0) parts.push_back(site.tensor(array));
  }
  return site.apply(op, parts, op.shape);
}

Tensor take(const Tensor& x, const std::vector<std::int64_t>& indices, std::int64_t axis) {
  Shape shape = x.shape();
  const auto along = shape.begin() + axis_index("take", axis, shape);
  Resize op;
  op.dtype = x.dtype(), op.batch = element_count({shape.begin(), along});
  op.channels = element_count({along + 1, shape.end()});
  op.in_width = *along, op.out_width = *along = indices.size();
  if (std::max(op.in_width, op.out_width) > Resize::kLongestSide) {
    refuse("take", "the limit for the axis, and for the number of indices, is 2^24");
  }
  Constants places = {{0}, {}};
  for (const std::int64_t index : indices) {
    if (index < -op.in_width || index >= op.in_width) {
      refuse("take", "index ", index, " is out of range on axis ", axis, " of shape ", x.shape());
    }
    places[1].push_back(float(index < 0 ? index + op.in_width : index));
  }
  return Site("take", {x}).apply(op, {x}, shape, std::make_shared<Constants>(std::move(places)));
}

}  // namespace mtlconv::ops
