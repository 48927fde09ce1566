#include "layer.h"

#include <pybind11/stl.h>

#include "options.h"
#include "tensor.h"

namespace mtlconv::python {
namespace {

Activation copy_slopes(Op op, Array& slopes, const Array& weights) {
  // The library counts them, but only once they are copied. A shared filter fits any count.
  const py::ssize_t most = int(weights.shape().size()) == rank_of(op) ? INT32_MAX : weights.size();
  if (slopes.size() > most) {
    Argument{name_of(op), "the number of slopes in activation", py::int_(slopes.size())}.refuse(
        PyExc_ValueError, "be that of the output channels");
  }
  return Activation::prelu(slopes.floats());
}

std::optional<Shape> shape_if_evident(py::handle x) {
  if (const Tensor* tensor = as_tensor(x)) return tensor->shape();
  if (!py::isinstance<py::array>(x)) return {};
  const auto array = py::reinterpret_borrow<py::array>(x);
  return Shape(array.shape(), array.shape() + array.ndim());
}

// `x` is None, or the input of its only call, which lets an error say what would fit it.
Layer make_layer(py::handle op_name, py::handle w, py::handle b, const OptionValues& values,
                 py::handle x) {
  const Op op = read_op(op_name);
  const Argument weights_argument{name_of(op), "w", w}, bias_argument{name_of(op), "b", b};
  std::optional<Array> slopes, bias;
  Options options = read_options(op, values, slopes);
  options.single_use = !x.is_none();
  follow_tensor(weights_argument, options.device);
  follow_tensor(bias_argument, options.device);
  Array weights(weights_argument, Role::parameter);
  if (!b.is_none()) bias.emplace(bias_argument, Role::parameter);

  const auto check = [&] {
    Layer::check(op, weights.shape(), bias ? std::optional(bias->shape()) : std::nullopt, options,
                 shape_if_evident(x));
  };
  if (!weights.is_dense() || (bias && !bias->is_dense())) check();
  if (slopes) options.activation = copy_slopes(op, *slopes, weights);
  const ArrayView& taps = weights.values();
  const auto offsets = bias ? std::optional(bias->values()) : std::nullopt;
  try {
    return without_gil([&] { return Layer(op, taps, offsets, options); });
  } catch (const std::invalid_argument&) {
    check();
    throw;
  }
}

Layer construct(py::handle op, py::handle w, py::handle b, const py::tuple& geometry,
                py::handle activation, const py::tuple& storage, py::handle kernel) {
  return make_layer(op, w, b, {geometry, activation, storage, kernel}, py::none());
}

// One call of a layer. Every shape is checked before anything is copied.
class Call {
 public:
  Call(const Layer& layer, py::handle x, py::handle residual, py::handle out)
      : layer_(layer),
        x_{name_of(layer.op()), "x", x},
        residual_{x_.op, "residual", residual},
        out_{x_.op, "out", out} {}

  py::object run() const {
    if (const Tensor* x = as_tensor(x_.value)) return on_tensor(*x);
    Array x(x_);
    if (!out_.is_none()) {
      check_out(out_, layer_.output_shape(x.shape()), layer_.options().dtype.value_or(x.dtype()));
    }
    if (const Tensor* residual = as_tensor(residual_.value)) {
      std::optional<Device> device = layer_.options().device;
      follow_tensor(residual_, device);
      layer_.output_shape(x.shape());
      const Tensor uploaded = upload(x, {}, device);
      return deliver(to_numpy(without_gil([&] { return layer_(uploaded, residual); })));
    }
    return on_array(x);
  }

 private:
  Array read_residual(const Shape& input) const {
    Array residual(residual_);
    const Shape wanted = layer_.output_shape(input);
    if (residual.shape() != wanted) refuse_shape(residual_, residual.shape(), wanted);
    return residual;
  }

  py::object on_tensor(const Tensor& x) const {
    Tensor* out = as_tensor(out_.value);
    if (!out && !out_.is_none()) out_.refuse(PyExc_TypeError, "be a Tensor, as x is");
    const Tensor* residual = as_tensor(residual_.value);
    std::optional<Tensor> uploaded;
    if (!residual && !residual_.is_none()) {
      Array array = read_residual(x.shape());
      residual = &uploaded.emplace(upload(array, {}, x.device()));
    }
    if (!out) return py::cast(without_gil([&] { return layer_(x, residual); }));
    without_gil([&] { layer_.run(x, *out, residual); });
    return py::reinterpret_borrow<py::object>(out_.value);
  }

  py::object on_array(Array& x) const {
    if (!x.is_dense()) layer_.output_shape(x.shape());
    std::optional<Array> residual_array;
    if (!residual_.is_none()) residual_array.emplace(read_residual(x.shape()));
    const ArrayView& input = x.values();
    const ArrayView* residual = residual_array ? &residual_array->values() : nullptr;
    if (!out_.is_none()) {
      if (Array out(out_); out.is_dense()) {
        const auto& [data, shape, dtype] = out.values();
        const MutableArrayView destination{const_cast<void*>(data), shape, dtype};
        without_gil([&] { layer_.run(input, destination, residual); });
        return py::reinterpret_borrow<py::object>(out_.value);
      }
    }
    return deliver(to_numpy(without_gil([&] { return layer_(input, residual); })));
  }

  py::object deliver(py::array result) const {
    if (out_.is_none()) return std::move(result);
    out_.value[py::ellipsis()] = result;
    return py::reinterpret_borrow<py::object>(out_.value);
  }

  const Layer layer_;  // A copy, as another thread may assign to the caller's.
  const Argument x_, residual_, out_;
};

py::object call_layer(const Layer& layer, py::handle x, py::handle residual, py::handle out) {
  return Call(layer, x, residual, out).run();
}

py::object convolve(py::handle op, py::handle x, py::handle w, py::handle b, py::handle residual,
                    py::handle out, const py::tuple& geometry, py::handle activation,
                    const py::tuple& storage) {
  const Layer layer = make_layer(op, w, b, {geometry, activation, storage, py::none()}, x);
  return call_layer(layer, x, residual, out);
}

// Calls one of Layer's methods that take a shape, a type and a device. As in Call, on a copy.
template <typename Method>
auto ask(Method method, const Layer layer, py::handle shape, py::handle dtype, py::handle device) {
  const char* op = name_of(layer.op());
  const Shape input = Argument{op, "shape", shape}.shape();
  const auto type = Argument{op, "dtype", dtype}.dtype();
  const auto where = Argument{op, "device", device}.device();
  return without_gil([&] { return std::invoke(method, layer, input, type, where); });
}

py::tuple fields_of(const Plan& plan) {
  return py::make_tuple(plan.kernel, plan.device, plan.threads, plan.splits, plan.tuned,
                        plan.seconds);
}

template <auto kMethod>
py::tuple ask_plan(const Layer& layer, py::handle shape, py::handle dtype, py::handle device) {
  return fields_of(ask(kMethod, layer, shape, dtype, device));
}

py::list survey(const Layer& layer, py::handle shape, double seconds) {
  const auto method = [seconds](const Layer& self, const Shape& input, auto dtype, auto device) {
    return self.survey(input, seconds, dtype, device);
  };
  py::list plans;
  for (const Plan& plan : ask(method, layer, shape, py::none(), py::none())) {
    plans.append(fields_of(plan));
  }
  return plans;
}

}  // namespace

void bind_layer(py::module_& module) {
  py::class_<Layer>(module, "Layer")
      .def(py::init<const Layer&>())
      .def("_assign", [](Layer& self, const Layer& other) { self = other; })
      .def("_call", call_layer)
      .def("_output_shape",
           [](const Layer& self, py::handle shape) {
             return to_tuple(
                 self.output_shape(Argument{name_of(self.op()), "shape", shape}.shape()));
           })
      .def("_kernels",
           [](const Layer& self, py::handle shape, py::handle dtype, py::handle device) {
             return ask(&Layer::kernels, self, shape, dtype, device);
           })
      .def("_plan", ask_plan<&Layer::plan>)
      .def("_tune", ask_plan<&Layer::tune>)
      .def("_survey", survey)
      .def("_options", [](const Layer& self) { return to_keywords(self.op(), self.options()); })
      .def("_weights_shape", [](const Layer& self) { return to_tuple(self.weights_shape()); })
      .def("_weights",
           [](const Layer& self) {
             return py::array_t<float>(self.weights_shape(), self.weights().data());
           })
      .def("_bias", [](const Layer& self) -> py::object {
        const std::vector<float> bias = self.bias();
        if (bias.empty()) return py::none();
        return py::array_t<float>(bias.size(), bias.data());
      });
  module.def("make_layer", construct);
  module.def("convolve", convolve);
}

}  // namespace mtlconv::python
