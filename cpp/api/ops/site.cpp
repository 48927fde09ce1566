#include "api/ops/site.h"

#include "graph/lower.h"
#include "ops/copy.h"

namespace mtlconv::detail {

Site::Site(const char* op, const std::vector<ops::Value>& operands, std::optional<DType> type)
    : name(op) {
  std::vector<Tensor> tensors;
  std::optional<DType> of_tensors, of_arrays;
  const auto promote = [](std::optional<DType>& all, DType one) {
    all = std::min(all.value_or(one), one);
  };
  for (const ops::Value& value : operands) {
    if (const auto* tensor = std::get_if<Tensor>(&value.held)) {
      tensors.push_back(*tensor);
    } else if (const auto* array = std::get_if<ArrayView>(&value.held)) {
      check_countable(op, "an array", array->shape);
      check_address(op, "an array", *array);
      promote(of_arrays, array->dtype);
    }
  }
  if (Trace* trace = trace_of(tensors)) trace_ = trace->shared_from_this();
  device_ = tensors.empty() ? Device() : tensors[0].device();
  for (const Tensor& tensor : tensors) {
    if (trace_ && !tensor.is_traced()) continue;  // A constant, like an array.
    promote(of_tensors, tensor.dtype());
    if (trace_ || tensor.device() == *device_) continue;
    refuse(op, "one operand is on device ", device_->name(), ", but another is on ",
           tensor.device().name(), "; devices cannot be mixed");
  }
  dtype = type.value_or(of_tensors.value_or(of_arrays.value_or(DType::float32)));
}

Tensor Site::tensor(const ops::Value& value) const {
  if (const auto* number = std::get_if<float>(&value.held)) return tensor(ArrayView{number, {}});
  if (const auto* array = std::get_if<ArrayView>(&value.held)) {
    return trace_ ? trace_->literal(*array, dtype) : to_device(*array, dtype, *device_);
  }
  const Tensor& x = std::get<Tensor>(value.held);
  if (trace_ && !x.is_traced()) return tensor(on_host(x).view());
  if (x.dtype() == dtype) return x;
  return apply(Copy({element_count(x.shape())}, x.dtype(), dtype), {x}, x.shape());
}

Tensor Site::apply(const Operation& op, const std::vector<Tensor>& inputs, Shape shape,
                   SharedConstants constants) const {
  check_countable(name, "the result", shape);
  if (element_count(shape) == 0) {
    return trace_ ? trace_->literal({nullptr, shape}, op.dtype) : Tensor(shape, op.dtype, *device_);
  }
  op.validate();
  if (trace_) {
    std::vector<int> sources;
    for (const Tensor& input : inputs) sources.push_back(trace_->node_of(input));
    return trace_->add(Node(op, sources, {}, std::move(constants)), std::move(shape), name);
  }
  Backend& backend = Access::backend(*device_);
  Tensor result(std::move(shape), op.dtype, *device_);
  const Program program = lower(op, [&](const Operation& part) {
    return constants ? plan(backend, backend, part, name, *constants)
                     : plan(backend, backend, part, name);
  });
  encode_tensors(program, inputs, result);
  return result;
}

Tensor Site::filled(const Shape& shape, float value) const {
  Copy copy({1}, dtype, dtype);
  copy.axes[0] = {0, element_count(shape), 0, 0};
  return apply(copy, {tensor(value)}, shape);
}

void encode_tensors(const Program& program, const std::vector<Tensor>& inputs, Tensor& result) {
  std::vector<const Buffer*> buffers;
  for (const Tensor& input : inputs) buffers.push_back(Access::buffer(input).get());
  const Buffer* const output = Access::buffer(result).get();
  Access::backend(result.device()).encode_all(program, buffers.data(), &output);
}

const Shape& shape_of(const ops::Value& value) {
  static const Shape& scalar = *new Shape;
  if (const auto* tensor = std::get_if<Tensor>(&value.held)) return tensor->shape();
  const auto* array = std::get_if<ArrayView>(&value.held);
  return array ? array->shape : scalar;
}

int axis_index(const char* op, std::int64_t axis, const Shape& shape, std::size_t added) {
  const std::int64_t rank = shape.size() + added;
  if (axis < -rank || axis >= rank) refuse(op, "axis ", axis, " is out of range for shape ", shape);
  return int(axis < 0 ? axis + rank : axis);
}

std::vector<bool> axis_flags(const char* op, const ops::Axes& axes, const Shape& shape,
                             std::size_t added) {
  std::vector<bool> flags(shape.size() + added, !axes.list);
  for (const std::int64_t axis : axes.list.value_or(Shape())) {
    const int index = axis_index(op, axis, shape, added);
    if (flags[index]) refuse(op, "the axes ", *axes.list, " name one twice");
    flags[index] = true;
  }
  return flags;
}

void check_rank(const char* op, const Shape& shape) {
  if (shape.size() > kMostAxes)
    refuse(op, "shape ", shape, " is past the limit of ", kMostAxes, " axes");
}

Shape broadcast(const char* op, const Shape& a, const Shape& b) {
  Shape shape = with_rank(a, b.size());
  const Shape other = with_rank(b, a.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) shape[axis] = other[axis];
    if (other[axis] != 1 && other[axis] != shape[axis])
      refuse(op, "shapes ", a, " and ", b, " do not broadcast");
  }
  return shape;
}

Shape with_rank(const Shape& shape, std::size_t rank) {
  Shape longer(rank - std::min(rank, shape.size()), 1);
  longer.insert(longer.end(), shape.begin(), shape.end());
  return longer;
}

}  // namespace mtlconv::detail
