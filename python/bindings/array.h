// numpy arrays in and out.
#pragma once

#include <pybind11/numpy.h>

#include "argument.h"

namespace mtlconv::python {

py::dtype to_numpy(DType dtype);
// Nothing unless it is float32 or float16 in the machine's byte order.
std::optional<DType> from_numpy(const py::dtype& dtype);

// Shares the result's memory.
py::array to_numpy(HostArray result);
// Waits, and copies.
py::array to_numpy(const Tensor& tensor);

// Refuses an `out` that is not a writeable array of the result's shape and type.
void check_out(const Argument& argument, const Shape& shape, DType dtype);
[[noreturn]] void refuse_shape(const Argument& argument, const Shape& given, const Shape& wanted);

// A parameter is a weight, a bias or a slope. It may be PyTorch's, on any device and with a
// gradient, and a finite value of it that would become infinite is an error.
enum class Role { data, parameter };

// Anything that numpy.asarray takes. Its shape is known before its values are copied, so that a
// broadcast view that claims terabytes can be refused.
class Array {
 public:
  explicit Array(const Argument& argument, Role role = Role::data);

  const Shape& shape() const { return view_.shape; }
  DType dtype() const { return view_.dtype; }  // That of values().
  py::ssize_t size() const { return array_.size(); }
  // Whether the library can read it in place.
  bool is_dense() const { return is_dense_; }

  // As float16 if it is that, else as float32. Valid while this object lives.
  const ArrayView& values() { return is_dense_ ? view_ : convert(); }
  // The same, but uint8 stays so, as a model takes it.
  const ArrayView& values_or_bytes();
  std::vector<float> floats();

 private:
  void describe();
  const ArrayView& convert();

  Argument argument_;
  Role role_;
  py::array array_;
  ArrayView view_;
  bool is_dense_ = false;
};

}  // namespace mtlconv::python
