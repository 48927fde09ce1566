// Where a call of an op happens: on a device at once, or in a trace. Every op goes through here.
#pragma once

#include <mtlconv/ops.h>

#include "api/trace.h"

namespace mtlconv::detail {

class Site {
 public:
  // Its tensors decide the place and, unless that is given, the type.
  Site(const char* op, const std::vector<ops::Value>& operands, std::optional<DType> type = {});

  // The value as a tensor of this type, here.
  Tensor tensor(const ops::Value& value) const;
  // Runs or records `op`, and gives its result the shape `shape`. It does nothing for an empty one.
  Tensor apply(const Operation& op, const std::vector<Tensor>& inputs, Shape shape,
               SharedConstants constants = {}) const;
  // For a result that has elements although an operand has none.
  Tensor filled(const Shape& shape, float value) const;
  bool is_traced() const { return trace_ != nullptr; }

  const char* const name;
  DType dtype = DType::float32;

 private:
  std::shared_ptr<Trace> trace_;
  std::optional<Device> device_;
};

// On the queue of their device.
void encode_tensors(const Program& program, const std::vector<Tensor>& inputs, Tensor& result);

const Shape& shape_of(const ops::Value& value);

// From 0. Refuses one that `shape`, with `added` more axes, does not have.
int axis_index(const char* op, std::int64_t axis, const Shape& shape, std::size_t added = 0);
// Whether each axis is among them. Refuses one that is named twice.
std::vector<bool> axis_flags(const char* op, const ops::Axes& axes, const Shape& shape,
                             std::size_t added = 0);
// Refuses more than kMostAxes.
void check_rank(const char* op, const Shape& shape);
// Refuses shapes that do not broadcast.
Shape broadcast(const char* op, const Shape& a, const Shape& b);
// With axes of 1 in front, up to `rank`.
Shape with_rank(const Shape& shape, std::size_t rank);

}  // namespace mtlconv::detail
