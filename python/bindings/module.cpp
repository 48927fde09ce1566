// mtlconv._core. The public signatures and their documentation are in the package beside it.
#include <pybind11/stl.h>

#include "layer.h"
#include "model.h"
#include "ops.h"
#include "stream.h"
#include "tensor.h"

namespace mtlconv::python {
namespace {

Device open_device(const char* op, py::handle name) {
  const auto device = Argument{op, "device", name}.device();
  return device ? *device : without_gil([] { return Device(); });
}

void bind_devices(py::module_& module) {
  module.def("devices", [] { return without_gil(devices); });
  module.def(
      "device_name", [](py::handle name, const char* op) { return open_device(op, name).name(); },
      py::arg("device"), py::arg("op") = "mtlconv");
  module.def("device_info", [](py::handle name) {
    return without_gil([device = open_device("device_info", name)] { return device.info(); });
  });
  module.def("device_kernels", [](py::handle name) {
    return without_gil([device = open_device("device_kernels", name)] { return device.kernels(); });
  });
  module.def("built_kernels", [] { return without_gil(built_kernels); });
  module.def("synchronize", [](py::handle name) {
    without_gil([device = open_device("synchronize", name)] { device.synchronize(); });
  });
  module.def("time", [](py::handle name, py::handle enqueue) {
    return without_gil([enqueue, device = open_device("time", name)] {
      return device.time([&] { LibraryCall::call_back([&] { enqueue(); }); });
    });
  });
  module.def("get_num_threads", [] { return without_gil(get_num_threads); });
  module.def("set_num_threads", [](py::handle value) {
    const Argument argument{"set_num_threads", "n", value};
    const std::int64_t count = argument.integer();
    if (count != static_cast<int>(count)) argument.refuse(PyExc_ValueError, "fit in 32 bits");
    without_gil([=] { set_num_threads(static_cast<int>(count)); });
  });
}

// For __init__.pxd. The capsule owns nothing.
py::capsule unwrap(py::handle value, std::string_view name) {
  if (name == "mtlconv.Layer") {
    if (py::isinstance<Layer>(value)) return py::capsule(value.cast<Layer*>(), "mtlconv.Layer");
    Argument{"as_layer", "layer", value}.refuse(PyExc_TypeError, "be one of mtlconv's layers");
  }
  if (const Tensor* tensor = as_tensor(value)) return py::capsule(tensor, "mtlconv.Tensor");
  Argument{"as_tensor", "tensor", value}.refuse(PyExc_TypeError, "be an mtlconv.Tensor");
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  LibraryCall::install_handlers();
  module.attr("__version__") = MTLCONV_VERSION;
  const py::handle error =
      py::register_local_exception<DeviceError>(module, "DeviceError", PyExc_RuntimeError);
  error.attr("__module__") = "mtlconv";
  error.attr("__doc__") = "A device is missing, or a kernel or queued work failed on it.";
  bind_devices(module);
  bind_tensor(module);
  bind_layer(module);
  bind_stream(module);
  bind_ops(module);
  bind_model(module);
  module.def("unwrap", unwrap);
}

}  // namespace mtlconv::python
