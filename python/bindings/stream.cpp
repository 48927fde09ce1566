#include "stream.h"

#include "tensor.h"

namespace mtlconv::python {
namespace {

// A stream holds its lock while it may ask for Python's, so no call of it holds that.
struct NamedStream {
  explicit NamedStream(const Layer& layer) : op(name_of(layer.op())), stream(layer.stream()) {}

  py::object call(py::handle chunk, py::handle out) {
    const Argument target{op, "out", out};
    if (const Tensor* x = as_tensor(chunk)) {
      if (out.is_none()) return py::cast(without_gil([&] { return stream(*x); }));
      Tensor* y = as_tensor(out);
      if (!y) target.refuse(PyExc_TypeError, "be a Tensor, as chunk is");
      without_gil([&] { stream.run(*x, *y); });
      return py::reinterpret_borrow<py::object>(out);
    }
    Array x(Argument{op, "chunk", chunk});
    if (!out.is_none() || !x.is_dense()) {
      const auto [shape, dtype] = without_gil([&] {
        return std::pair(stream.output_shape(x.shape()), stream.output_dtype(x.dtype()));
      });
      if (!out.is_none()) check_out(target, shape, dtype);
    }
    const ArrayView& values = x.values();
    py::array result = to_numpy(without_gil([&] { return stream(values); }));
    if (out.is_none()) return std::move(result);
    out[py::ellipsis()] = result;
    return py::reinterpret_borrow<py::object>(out);
  }

  const char* op;
  Stream stream;
};

}  // namespace

void bind_stream(py::module_& module) {
  py::class_<NamedStream>(module, "Stream")
      .def(py::init<const Layer&>())
      .def("call", &NamedStream::call)
      .def("output_shape",
           [](const NamedStream& self, py::handle shape) {
             const Shape chunk = Argument{self.op, "shape", shape}.shape();
             return to_tuple(without_gil([&] { return self.stream.output_shape(chunk); }));
           })
      .def("flush",
           [](NamedStream& self) { return without_gil([&] { return self.stream.flush(); }); })
      .def("reset", [](NamedStream& self) { without_gil([&] { self.stream.reset(); }); });
}

}  // namespace mtlconv::python
