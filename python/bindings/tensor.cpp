#include "tensor.h"

namespace mtlconv::python {
namespace {

PyTypeObject* tensor_type = nullptr;

Tensor copy_to_device(py::handle x, py::handle dtype_value, py::handle device_value) {
  constexpr const char* kOp = "to_device";
  const auto dtype = Argument{kOp, "dtype", dtype_value}.dtype();
  const auto device = Argument{kOp, "device", device_value}.device();
  if (const Tensor* tensor = as_tensor(x)) {
    return without_gil([&] { return to_device(*tensor, dtype, device); });
  }
  Array array({kOp, "x", x});
  return upload(array, dtype, device);
}

// Runs a conversion between tensors on `x`, and returns the same kind of thing.
py::object convert(const Argument& x, py::handle dtype_value, py::handle device_value,
                   const std::function<Shape(const Shape&)>& check,
                   const std::function<Tensor(const Tensor&, std::optional<DType>)>& conversion) {
  const auto dtype = Argument{x.op, "dtype", dtype_value}.dtype();
  auto device = Argument{x.op, "device", device_value}.device();
  follow_tensor(x, device);
  if (const Tensor* tensor = as_tensor(x.value)) {
    return py::cast(without_gil([&] { return conversion(*tensor, dtype); }));
  }
  Array array(x);
  check(array.shape());
  const Tensor tensor = upload(array, {}, device);
  return to_numpy(without_gil([&] { return conversion(tensor, dtype); }));
}

py::object convert_to_slices(py::handle x, py::handle dtype, py::handle device) {
  return convert({"to_slices", "x", x}, dtype, device, to_slices_shape,
                 [](const Tensor& from, auto to) { return to_slices(from, to); });
}

py::object convert_from_slices(py::handle slices, py::handle count, py::handle dtype,
                               py::handle device) {
  const std::int64_t channels = Argument{"from_slices", "channels", count}.integer();
  return convert(
      {"from_slices", "s", slices}, dtype, device,
      [=](const Shape& shape) { return from_slices_shape(shape, channels); },
      [=](const Tensor& from, auto to) { return from_slices(from, channels, to); });
}

py::object as_numpy_asks(const Tensor& tensor, py::handle dtype, py::handle copy) {
  if (const Argument argument{"Tensor.__array__", "copy", copy}; argument.flag() == false) {
    argument.refuse(PyExc_ValueError,
                    "be None or True (numpy.from_dlpack shares a tensor on the CPU)");
  }
  const py::array array = to_numpy(tensor);
  return dtype.is_none() ? py::object(array) : array.attr("astype")(dtype, py::arg("copy") = false);
}

}  // namespace

Tensor* as_tensor(py::handle value) {
  return Py_TYPE(value.ptr()) == tensor_type ? value.cast<Tensor*>() : nullptr;
}

void follow_tensor(const Argument& argument, std::optional<Device>& device) {
  const Tensor* tensor = as_tensor(argument.value);
  if (!tensor || tensor->is_traced()) return;
  if (device && *device != tensor->device()) {
    argument.refuse(PyExc_ValueError, "be on the call's device, '" + device->name() + "'");
  }
  device = tensor->device();
}

Tensor upload(Array& array, std::optional<DType> dtype, const std::optional<Device>& device) {
  check_tensor_shape(array.shape());
  const ArrayView& values = array.values();
  return without_gil([&] { return to_device(values, dtype, device ? *device : Device()); });
}

void bind_tensor(py::module_& module) {
  TensorClass tensor(module, "Tensor", py::is_final(), R"(A dense array on a device.

A layer that is given a Tensor queues its work and returns another; only reading waits.

>>> t = mtlconv.to_device(np.ones((1, 8, 8, 3)), dtype="float16", device="cpu")
>>> t
Tensor(shape=(1, 8, 8, 3), dtype=float16, device='cpu')
>>> t.numpy().shape
(1, 8, 8, 3)
)");
  tensor_type = reinterpret_cast<PyTypeObject*>(tensor.ptr());
  tensor.attr("__module__") = "mtlconv";
  tensor.def_property_readonly("shape", [](const Tensor& self) { return to_tuple(self.shape()); })
      .def_property_readonly("ndim", [](const Tensor& self) { return self.shape().size(); })
      .def_property_readonly(
          "size", [](const Tensor& self) { return self.byte_size() / size_of(self.dtype()); })
      .def_property_readonly("nbytes", &Tensor::byte_size)
      .def_property_readonly("dtype", [](const Tensor& self) { return to_numpy(self.dtype()); })
      .def_property_readonly("device", [](const Tensor& self) { return self.device().name(); })
      .def_property_readonly("_is_traced", &Tensor::is_traced)
      .def("numpy", py::overload_cast<const Tensor&>(to_numpy),
           "Wait, and return a copy. Raises DeviceError if any work that led here failed.")
      .def("__array__", as_numpy_asks, py::arg("dtype") = py::none(), py::arg("copy") = py::none())
      .def("__reduce__",
           [](const Tensor& self) {
             return py::make_tuple(
                 py::module_::import("mtlconv").attr("to_device"),
                 py::make_tuple(to_numpy(self), py::none(), self.device().name()));
           })
      .def("__repr__", [](const Tensor& self) {
        return py::str("Tensor(shape={}, dtype={}, device={!r})")
            .format(to_tuple(self.shape()), name_of(self.dtype()), self.device().name());
      });
  bind_dlpack(module, tensor);

  module.def("to_device", copy_to_device);
  module.def("to_slices", convert_to_slices);
  module.def("from_slices", convert_from_slices);
}

}  // namespace mtlconv::python
