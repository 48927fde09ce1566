#include "array.h"

namespace mtlconv::python {
namespace {

constexpr int kNumpyUint8 = 2, kNumpyFloat32 = 11, kNumpyFloat16 = 23;  // NPY_UBYTE, FLOAT and HALF

py::array call_helper(const char* helper, const Argument& argument, py::handle value) {
  return py::module_::import("mtlconv._arrays").attr(helper)(argument.op, argument.name, value);
}

py::array as_array(const Argument& argument, Role role) {
  if (py::isinstance<py::array>(argument.value)) {
    auto array = py::reinterpret_borrow<py::array>(argument.value);
    if (array.dtype().kind() == 'f' || array.dtype().num() == kNumpyUint8) return array;
  }
  return call_helper(role == Role::data ? "real" : "real_parameters", argument, argument.value);
}

}  // namespace

py::dtype to_numpy(DType dtype) {
  return py::dtype(dtype == DType::float32 ? kNumpyFloat32 : kNumpyFloat16);
}

std::optional<DType> from_numpy(const py::dtype& dtype) {
  if (dtype.byteorder() == '>') return {};
  if (dtype.num() == kNumpyFloat32) return DType::float32;
  if (dtype.num() == kNumpyFloat16) return DType::float16;
  return {};
}

py::array to_numpy(HostArray result) {
  using Owner = std::shared_ptr<void>;
  const void* data = result.data.get();
  const py::capsule owner(new Owner(std::move(result.data)), nullptr, [](PyObject* capsule) {
    delete static_cast<Owner*>(PyCapsule_GetPointer(capsule, nullptr));
  });
  return py::array(to_numpy(result.dtype), result.shape, data, owner);
}

py::array to_numpy(const Tensor& tensor) {
  if (tensor.is_traced()) tensor.share();  // Refuses it, before memory is found for it.
  py::array result(to_numpy(tensor.dtype()), tensor.shape());
  void* data = result.mutable_data();
  without_gil([&] { tensor.copy_to(data); });
  return result;
}

Array::Array(const Argument& argument, Role role)
    : argument_(argument), role_(role), array_(as_array(argument, role)) {
  view_.shape.assign(array_.shape(), array_.shape() + array_.ndim());
  describe();
}

const ArrayView& Array::values_or_bytes() {
  if (array_.dtype().num() != kNumpyUint8 || size() == 0 || size() > INT32_MAX) return values();
  array_ = py::array_t<std::uint8_t, py::array::c_style>(array_);
  view_.data = array_.data(), view_.dtype = DType::uint8;
  return view_;
}

std::vector<float> Array::floats() {
  const py::array_t<float> all(py::array(to_numpy(dtype()), size(), values().data));
  return {all.data(), all.data() + all.size()};
}

void check_out(const Argument& argument, const Shape& shape, DType dtype) {
  if (!py::isinstance<py::array>(argument.value)) {
    argument.refuse(PyExc_TypeError, "be a numpy array, as the result is unless x is a Tensor");
  }
  const auto out = py::reinterpret_borrow<py::array>(argument.value);
  if (const Shape given(out.shape(), out.shape() + out.ndim()); given != shape)
    refuse_shape(argument, given, shape);
  if (from_numpy(out.dtype()) != dtype) {
    Argument{argument.op, "the dtype of out", py::str(out.dtype())}.refuse(
        PyExc_ValueError, std::string("be the result's, ") + name_of(dtype));
  }
  if (!out.writeable()) {
    throw py::value_error(argument.op + std::string(": out must be writeable, but is read-only"));
  }
}

void refuse_shape(const Argument& argument, const Shape& given, const Shape& wanted) {
  const py::tuple shape = to_tuple(given);
  const std::string name = std::string("the shape of ") + argument.name;
  Argument{argument.op, name.c_str(), shape}.refuse(
      PyExc_ValueError, "be the result's, " + std::string(py::str(to_tuple(wanted))));
}

void Array::describe() {
  const py::dtype dtype = array_.dtype();
  view_.data = array_.data();
  view_.dtype = dtype.num() == kNumpyFloat16 ? DType::float16 : DType::float32;
  is_dense_ = from_numpy(dtype) && (array_.flags() & py::array::c_style) &&
              reinterpret_cast<std::uintptr_t>(view_.data) % size_of(view_.dtype) == 0;
}

const ArrayView& Array::convert() {
  array_ = call_helper(role_ == Role::data ? "dense" : "dense_parameters", argument_, array_);
  describe();
  return view_;
}

}  // namespace mtlconv::python
