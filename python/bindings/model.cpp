#include "model.h"

#include <pybind11/stl.h>

#include <deque>
#include <system_error>

#include "options.h"
#include "tensor.h"

namespace mtlconv::python {
namespace {

// A name in a file may be any bytes.
py::object to_name(const std::string& name) {
  return py::bytes(name).attr("decode")("utf-8", "replace");
}
std::string from_name(py::handle name) {
  return py::bytes(name.attr("encode")("utf-8", "replace"));
}

ModelOptions read_model_options(const char* op, const py::tuple& storage) {
  return {Argument{op, "device", storage[0]}.device(),
          Argument{op, "dtype", storage[1]}.dtype(),
          read_precision({op, "precision", storage[2]}),
          {}};
}

// Both ways, a port is its name, its shape or None, its scale and its zero point.
std::vector<Port> read_ports(const py::list& given) {
  std::vector<Port> ports;
  for (const py::handle each : given) {
    const auto port = py::reinterpret_borrow<py::tuple>(each);
    const Argument shape{"load", "a shape", port[1]};
    ports.push_back({from_name(port[0]),
                     shape.is_none() ? std::nullopt : std::optional(shape.shape()),
                     port[2].cast<float>(), port[3].cast<float>()});
  }
  return ports;
}

template <auto kMethod>
py::list ports_of(const Model& model) {
  py::list all;
  for (const auto& [name, shape, scale, zero_point] : (model.*kMethod)()) {
    all.append(py::make_tuple(to_name(name), shape ? py::object(to_tuple(*shape)) : py::none(),
                              scale, zero_point));
  }
  return all;
}

// The caller keeps `function` alive for as long as the model, where the collector can see it.
Model trace_model(const char* op, py::handle function, const py::tuple& storage,
                  const py::list& inputs, const py::list& outputs) {
  const auto call_function = [function](const std::vector<Tensor>& arguments) {
    std::vector<Tensor> results;
    LibraryCall::call_back([&] {
      py::list tensors;
      for (const Tensor& argument : arguments) tensors.append(Tensor(argument));
      for (const py::handle result : py::list(function(*tensors))) {
        if (const Tensor* tensor = as_tensor(result)) {
          results.push_back(*tensor);
        } else {
          Array constant({"trace", "a result of the function", result});
          results.push_back(upload(constant, {}, Device("cpu")));
        }
      }
    });
    return results;
  };
  return Model::trace(call_function, read_model_options(op, storage), read_ports(inputs),
                      read_ports(outputs));
}

Model load_saved(const py::bytes& data, const py::tuple& storage, const py::list& outputs) {
  ModelOptions options = read_model_options("load", storage);
  for (const py::handle name : outputs) options.outputs.push_back(from_name(name));
  const std::string_view bytes = data;
  return without_gil([&] { return Model::load(bytes.data(), bytes.size(), options); });
}

// A call's inputs. Every shape is checked before anything is copied.
struct ModelInputs {
  ModelInputs(const Model& model, const py::tuple& given) : device(model.options().device) {
    bool is_dense = true;
    for (const py::handle each : given) {
      const Argument argument{"model", "an input", each};
      if (const Tensor* tensor = as_tensor(each)) {
        if (!device) device = tensor->device();
        shapes.push_back(tensor->shape());
      } else {
        shapes.push_back(arrays.emplace_back(argument).shape());
        is_dense &= arrays.back().is_dense();
      }
    }
    if (!is_dense) without_gil([&] { model.output_shapes(shapes); });
  }
  std::vector<ArrayView> views(bool keeps_bytes = false) {
    std::vector<ArrayView> all;
    for (Array& array : arrays)
      all.push_back(keeps_bytes ? array.values_or_bytes() : array.values());
    return all;
  }

  std::optional<Device> device;
  Model::Shapes shapes;
  std::deque<Array> arrays;
};

py::tuple call_on_tensors(const Model& model, const py::tuple& given, ModelInputs& inputs,
                          const py::tuple& out) {
  std::vector<Tensor> tensors, outputs;
  auto array = inputs.arrays.begin();
  for (const py::handle each : given) {
    const Tensor* tensor = as_tensor(each);
    tensors.push_back(tensor ? *tensor : upload(*array++, {}, inputs.device));
  }
  for (const py::handle each : out) {
    if (!as_tensor(each))
      Argument{"model", "out", each}.refuse(PyExc_TypeError, "be a Tensor, as an input is");
    outputs.push_back(*as_tensor(each));
  }
  if (!out.empty()) return without_gil([&] { model.run(tensors, outputs); }), out;
  return py::tuple(py::cast(without_gil([&] { return model(tensors); })));
}

// `out` is empty, or has an array for each result.
py::tuple call_model(const Model& model, const py::tuple& given, const py::tuple& out) {
  ModelInputs inputs(model, given);
  if (inputs.arrays.size() < given.size()) return call_on_tensors(model, given, inputs, out);
  const std::vector<ArrayView> views = inputs.views(/*keeps_bytes=*/true);
  if (!out.empty()) {
    const Model::Shapes shapes = without_gil([&] { return model.output_shapes(inputs.shapes); });
    if (out.size() != shapes.size()) {
      Argument{"model", "the number of arrays in out", py::int_(out.size())}.refuse(
          PyExc_ValueError, "be that of the results, " + std::to_string(shapes.size()));
    }
    std::vector<MutableArrayView> outputs;
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const Argument argument{"model", "out", out[i]};
      check_out(argument, shapes[i], model.dtype());
      if (Array array(argument); array.is_dense()) {
        outputs.push_back({const_cast<void*>(array.values().data), shapes[i], model.dtype()});
      }
    }
    if (outputs.size() == shapes.size())
      return without_gil([&] { model.run(views, outputs); }), out;
  }
  std::vector<HostArray> results = without_gil([&] { return model(views); });
  py::tuple arrays(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    arrays[i] = to_numpy(std::move(results[i]));
    if (!out.empty()) out[i][py::ellipsis()] = arrays[i];
  }
  return out.empty() ? arrays : out;
}

Model::Shapes read_shapes(const py::tuple& given) {
  Model::Shapes shapes;
  for (const py::handle shape : given)
    shapes.push_back(Argument{"model", "each shape", shape}.shape());
  return shapes;
}

template <auto kMethod>
auto ask_model(const Model& model, const py::tuple& given, py::handle device_value) {
  const Model::Shapes shapes = read_shapes(given);
  const auto device = Argument{"model", "device", device_value}.device();
  return without_gil([&] { return (model.*kMethod)(shapes, device); });
}

template <auto kMethod>
py::tuple ask_model_plan(const Model& model, const py::tuple& shapes, py::handle device) {
  const ModelPlan plan = ask_model<kMethod>(model, shapes, device);
  return py::make_tuple(plan.device, plan.launches, plan.arena_bytes, plan.live_bytes);
}

py::list profile(const Model& model, const py::tuple& shapes, py::handle device) {
  py::list rows;
  for (const auto& [layers, kernel, seconds, share] :
       ask_model<&Model::profile>(model, shapes, device)) {
    rows.append(py::make_tuple(to_name(layers), kernel, seconds, share));
  }
  return rows;
}

py::list compare(const Model& model, const py::tuple& given, bool every_kernel) {
  ModelInputs inputs(model, given);
  const std::vector<ArrayView> views = inputs.views();
  py::list rows;
  for (const Comparison& row :
       without_gil([&] { return model.compare(views, {}, every_kernel); })) {
    rows.append(py::make_tuple(to_name(row.layers), row.kernel, row.difference, row.largest,
                               row.agrees, row.overflows_float16));
  }
  return rows;
}

void save(const Model& model, const py::bytes& path, const py::tuple& given) {
  const Model::Shapes shapes = read_shapes(given);
  const std::string name = path;
  try {
    without_gil([&] { model.save(name, shapes); });
  } catch (const std::system_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrnoWithFilename(PyExc_OSError, name.c_str());
    throw py::error_already_set();
  }
}

}  // namespace

void bind_model(py::module_& module) {
  py::class_<Model>(module, "Model", py::is_final())
      .def("call", call_model)
      .def("inputs", ports_of<&Model::inputs>)
      .def("outputs", ports_of<&Model::outputs>)
      .def("dtype", [](const Model& self) { return to_numpy(self.dtype()); })
      .def("storage",
           [](const Model& self) {
             const ModelOptions& options = self.options();
             return py::make_tuple(options.device ? py::cast(options.device->name()) : py::none(),
                                   options.dtype ? py::cast(name_of(*options.dtype)) : py::none(),
                                   from_precision(options.precision));
           })
      .def("output_shapes",
           [](const Model& self, const py::tuple& given) {
             const Model::Shapes shapes = read_shapes(given);
             return without_gil([&] { return self.output_shapes(shapes); });
           })
      .def("plan", ask_model_plan<&Model::plan>)
      .def("tune", ask_model_plan<&Model::tune>)
      .def("profile", profile)
      .def("compare", compare)
      .def("save", save)
      .def("serialize", [](const Model& self) {
        return py::bytes(without_gil([&] { return self.serialize(); }));
      });
  module.def("trace_model", trace_model);
  module.def("load_saved", load_saved);
  module.def("label",
             [](const Tensor& x, const py::str& name) { Model::label(x, from_name(name)); });
}

}  // namespace mtlconv::python
