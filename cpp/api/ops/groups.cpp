// The ops that work along some axes: reductions and norms.
#include "api/ops/site.h"
#include "ops/normalize.h"
#include "ops/reduce.h"

namespace mtlconv::ops {

using namespace detail;

namespace {

Tensor reduce(const char* name, Reduce::Kind kind, const Tensor& x, const Axes& axes,
              bool keepdims) {
  using Kind = Reduce::Kind;
  check_rank(name, x.shape());
  const std::vector<bool> reduced = axis_flags(name, axes, x.shape());
  const Site site(name, {x});
  Reduce op;
  op.kind = kind, op.dtype = x.dtype(), op.shape = with_rank(x.shape(), 1);
  Shape shape, kept, others;
  for (std::size_t axis = 0; axis < reduced.size(); ++axis) {
    if (keepdims || !reduced[axis]) shape.push_back(reduced[axis] ? 1 : op.shape[axis]);
    (reduced[axis] ? others : kept).push_back(axis);
    op.axes |= unsigned(reduced[axis]) << axis;
    if (reduced[axis] && op.shape[axis] == 0 && (kind == Kind::max || kind == Kind::min)) {
      refuse(name, "axis ", axis, " of shape ", x.shape(), " has no element to choose");
    }
  }
  if (x.byte_size() == 0) return site.filled(shape, kind == Kind::mean ? NAN : 0);
  if (op.folded()) return site.apply(op, {x}, shape);
  // Axes that alternate too often are first brought together.
  op.axes = ((1u << others.size()) - 1) << kept.size();
  kept.insert(kept.end(), others.begin(), others.end());
  const Tensor sorted = permute_dims(x, kept);
  op.shape = sorted.shape();
  return site.apply(op, {sorted}, shape);
}

Tensor along_axis(const char* name, Normalize::Kind kind, const Tensor& x, std::int64_t axis) {
  check_rank(name, x.shape());
  Normalize op;
  op.kind = kind, op.dtype = x.dtype(), op.shape = x.shape();
  op.axes = 1u << axis_index(name, axis, x.shape());
  return Site(name, {x}).apply(op, {x}, x.shape());
}

// `op` has its shape and its axes.
Tensor standardize(const char* name, Normalize op, const Tensor& x,
                   const std::optional<Value>& scale, const std::optional<Value>& shift,
                   float eps) {
  if (!(eps >= 0 && eps < INFINITY)) refuse(name, "eps=", eps, " must be finite and at least 0");
  op.kind = Normalize::Kind::standardize, op.dtype = x.dtype(), op.eps = eps;
  const Site site(name, {x, scale.value_or(x), shift.value_or(x)}, x.dtype());
  std::vector<Tensor> inputs = {site.tensor(x)};
  for (const auto* factor : {&scale, &shift}) {
    if (!*factor) continue;
    if (shape_of(**factor) != Shape{x.shape().back()}) {
      refuse(name, factor == &scale ? "scale" : "shift", " has shape ", shape_of(**factor),
             ", but must have one value for each channel of x of shape ", x.shape());
    }
    inputs.push_back(site.tensor(**factor));
  }
  // Groups of a single pixel do not look like images to a kernel.
  if (x.byte_size() > 0 && op.channels() != x.shape().back()) {
    Tensor y = site.apply(op, {inputs[0]}, x.shape());
    if (scale) y = multiply(y, inputs[1]);
    return shift ? add(y, inputs.back()) : y;
  }
  op.has_scale = scale.has_value(), op.has_shift = shift.has_value();
  return site.apply(op, inputs, x.shape());
}

}  // namespace

Tensor sum(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce("sum", Reduce::Kind::sum, x, axes, keepdims);
}
Tensor mean(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce("mean", Reduce::Kind::mean, x, axes, keepdims);
}
Tensor max(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce("max", Reduce::Kind::max, x, axes, keepdims);
}
Tensor min(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce("min", Reduce::Kind::min, x, axes, keepdims);
}
Tensor vector_norm(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce("vector_norm", Reduce::Kind::norm, x, axes, keepdims);
}

Tensor softmax(const Tensor& x, std::int64_t axis) {
  return along_axis("softmax", Normalize::Kind::softmax, x, axis);
}
Tensor log_softmax(const Tensor& x, std::int64_t axis) {
  return along_axis("log_softmax", Normalize::Kind::log_softmax, x, axis);
}

Tensor layer_norm(const Tensor& x, const std::optional<Value>& scale,
                  const std::optional<Value>& shift, float eps) {
  check_rank("layer_norm", x.shape());
  Normalize op;
  op.shape = x.shape(), op.axes = 1u << axis_index("layer_norm", -1, x.shape());
  return standardize("layer_norm", op, x, scale, shift, eps);
}

Tensor group_norm(const Tensor& x, std::int64_t groups, const std::optional<Value>& scale,
                  const std::optional<Value>& shift, float eps) {
  const Shape& shape = x.shape();
  if (shape.size() < 2)
    refuse("group_norm", "x has shape ", shape, ", but needs a batch and channels");
  if (groups < 1 || shape.back() % groups != 0) {
    refuse("group_norm", "groups=", groups, " must divide the ", shape.back(),
           " channels of x of shape ", shape);
  }
  Normalize op;
  op.shape = {shape[0], element_count({shape.begin() + 1, shape.end() - 1}), groups,
              shape.back() / groups};
  op.axes = 0b1010;
  return standardize("group_norm", op, x, scale, shift, eps);
}

}  // namespace mtlconv::ops
