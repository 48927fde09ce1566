#include "ops.h"

#include <deque>

#include "options.h"
#include "tensor.h"

namespace mtlconv::python {
namespace {

using ops::Value;
using Values = std::vector<Value>;
// An op with its options read. The first operand is a Tensor if it needs one.
using Work = std::function<Tensor(const Values&)>;

const Tensor& first(const Values& values) { return std::get<Tensor>(values[0].held); }

template <typename Function>
using Named = Choice<Function*>;

constexpr Named<Tensor(const Value&, const Value&)> kBinary[] = {{"add", ops::add},
                                                                 {"subtract", ops::subtract},
                                                                 {"multiply", ops::multiply},
                                                                 {"divide", ops::divide},
                                                                 {"pow", ops::pow},
                                                                 {"maximum", ops::maximum},
                                                                 {"minimum", ops::minimum},
                                                                 {"equal", ops::equal},
                                                                 {"less", ops::less},
                                                                 {"greater", ops::greater},
                                                                 {"leaky_relu", ops::leaky_relu},
                                                                 {"elu", ops::elu},
                                                                 {"matmul", ops::matmul}};
constexpr Named<Tensor(const Value&, const Value&, const Value&)> kTernary[] = {
    {"clip", ops::clip}, {"where", ops::where}};
constexpr Named<Tensor(const Tensor&)> kUnary[] = {
    {"negative", ops::negative}, {"abs", ops::abs},         {"trunc", ops::trunc},
    {"sqrt", ops::sqrt},         {"exp", ops::exp},         {"log", ops::log},
    {"tanh", ops::tanh},         {"sigmoid", ops::sigmoid}, {"erf", ops::erf},
    {"softplus", ops::softplus}};
constexpr Named<Tensor(const Tensor&, const ops::Axes&, bool)> kReductions[] = {
    {"sum", ops::sum},
    {"mean", ops::mean},
    {"max", ops::max},
    {"min", ops::min},
    {"vector_norm", ops::vector_norm}};

using Coordinates = ops::ResizeOptions::Coordinates;
using Rounding = ops::ResizeOptions::Rounding;
constexpr Choice<ops::Interpolation> kInterpolations[] = {{"nearest", ops::Interpolation::nearest},
                                                          {"linear", ops::Interpolation::linear}};
constexpr Choice<Coordinates> kCoordinates[] = {
    {"half_pixel", Coordinates::half_pixel},
    {"half_pixel_symmetric", Coordinates::half_pixel_symmetric},
    {"pytorch_half_pixel", Coordinates::pytorch_half_pixel},
    {"align_corners", Coordinates::align_corners},
    {"asymmetric", Coordinates::asymmetric},
    {"tf_half_pixel_for_nn", Coordinates::tf_half_pixel_for_nn}};
constexpr Choice<Rounding> kRoundings[] = {{"round_prefer_floor", Rounding::round_prefer_floor},
                                           {"round_prefer_ceil", Rounding::round_prefer_ceil},
                                           {"floor", Rounding::floor},
                                           {"ceil", Rounding::ceil}};
constexpr Choice<ops::BlockOrder> kBlockOrders[] = {{"DCR", ops::BlockOrder::dcr},
                                                    {"CRD", ops::BlockOrder::crd}};

// An op's options, by their names.
struct Keywords {
  const char* op;
  py::dict values;

  Argument operator[](const char* name) const {
    return {op, name, PyDict_GetItemString(values.ptr(), name)};
  }
  float number(const char* name) const {
    return (*this)[name].number((*this)[name].value, "be a number");
  }
  bool flag(const char* name) const { return (*this)[name].flag().value_or(false); }
  Shape integers(const char* name) const {
    const Argument argument = (*this)[name];
    return Argument::items(argument.value)
               ? argument.shape()
               : Shape{argument.integer(argument.value, "be an integer or a tuple of them")};
  }
  ops::Axes axes() const {
    return (*this)["axis"].is_none() ? ops::Axes() : ops::Axes(integers("axis"));
  }
};

template <typename Function, typename... Options>
Work on_first(Function function, Options... options) {
  return [=](const Values& values) { return function(first(values), options...); };
}

Work read_norm(std::string_view name, const Keywords& given) {
  const std::int64_t groups = name == "group_norm" ? given["groups"].integer() : 0;
  return [=, eps = given.number("eps"), has_scale = given.flag("has_scale"),
          has_shift = given.flag("has_shift")](const Values& values) {
    const auto scale = has_scale ? std::optional(values[1]) : std::nullopt;
    const auto shift = has_shift ? std::optional(values.back()) : std::nullopt;
    return name == "group_norm" ? ops::group_norm(first(values), groups, scale, shift, eps)
                                : ops::layer_norm(first(values), scale, shift, eps);
  };
}

Work read_pool(std::string_view name, const Keywords& given) {
  ops::PoolOptions options;
  if (!given["stride"].is_none()) options.stride = given["stride"].pair();
  options.padding = read_padding(given["padding"]), options.dilation = given["dilation"].pair();
  options.ceil_mode = given.flag("ceil_mode"),
  options.count_padding = name == "avg_pool" && given.flag("count_padding");
  return on_first(name == "avg_pool" ? ops::avg_pool : ops::max_pool, given["size"].pair(),
                  options);
}

// The ops whose first operand must be a Tensor.
Work read_op_on_tensor(std::string_view name, const Keywords& given) {
  if (const auto* unary = Argument::find(kUnary, name)) return on_first(*unary);
  if (const auto* reduction = Argument::find(kReductions, name))
    return on_first(*reduction, given.axes(), given.flag("keepdims"));
  if (name == "softmax" || name == "log_softmax") {
    return on_first(name == "softmax" ? ops::softmax : ops::log_softmax, given["axis"].integer());
  }
  if (name == "layer_norm" || name == "group_norm") return read_norm(name, given);
  if (name == "max_pool" || name == "avg_pool") return read_pool(name, given);
  if (name == "squeeze" || name == "expand_dims")
    return on_first(name == "squeeze" ? ops::squeeze : ops::expand_dims, given.axes());
  if (name == "reshape") return on_first(ops::reshape, given.integers("shape"));
  if (name == "broadcast_to") return on_first(ops::broadcast_to, given.integers("shape"));
  if (name == "permute_dims") return on_first(ops::permute_dims, given.integers("axes"));
  if (name == "tile") return on_first(ops::tile, given.integers("repetitions"));
  if (name == "take")
    return on_first(ops::take, given.integers("indices"), given["axis"].integer());
  if (name == "astype") {
    const auto dtype = given["dtype"].dtype();
    return [dtype](const Values& x) {
      return ops::astype(first(x), dtype.value_or(first(x).dtype()));
    };
  }
  if (name == "activation") {
    std::optional<Array> slopes;
    const Activation kind = read_activation(given["kind"], slopes);
    if (slopes) check_tensor_shape(slopes->shape());
    return on_first(ops::activation, slopes ? Activation::prelu(slopes->floats()) : kind);
  }
  if (name == "slice") {
    const Shape flat = given.integers("ranges");
    std::vector<ops::Range> ranges;
    for (std::size_t i = 2; i < flat.size(); i += 3)
      ranges.push_back({flat[i - 2], flat[i - 1], flat[i]});
    return on_first(ops::slice, ranges);
  }
  if (name == "pad") {
    const Shape flat = given.integers("widths");
    std::vector<ops::Widths> widths;
    for (std::size_t i = 1; i < flat.size(); i += 2) widths.push_back({flat[i - 1], flat[i]});
    return on_first(ops::pad, widths, read_padding_mode(given["mode"]), given.number("value"));
  }
  if (name == "resize") {
    return on_first(ops::resize, given["size"].pair(),
                    ops::ResizeOptions{given["mode"].choice(kInterpolations),
                                       given["coordinates"].choice(kCoordinates),
                                       given["rounding"].choice(kRoundings),
                                       given.number("row_scale"), given.number("column_scale")});
  }
  if (name == "sample") {
    const auto places = [&](const char* side) {
      Array array(given[side]);
      if (array.shape().size() != 1) given[side].refuse(PyExc_ValueError, "have one axis");
      return array.floats();
    };
    return on_first(ops::sample, places("rows"), places("columns"),
                    given["mode"].choice(kInterpolations));
  }
  return on_first(name == "depth_to_space" ? ops::depth_to_space : ops::space_to_depth,
                  given["block"].integer(), given["mode"].choice(kBlockOrders));
}

// The ops whose operands are all alike; empty for any other.
Work read_op_on_values(std::string_view name, const Keywords& given) {
  if (const auto* binary = Argument::find(kBinary, name))
    return [=](const Values& v) { return (*binary)(v.at(0), v.at(1)); };
  if (const auto* ternary = Argument::find(kTernary, name))
    return [=](const Values& v) { return (*ternary)(v.at(0), v.at(1), v.at(2)); };
  if (name != "concat") return {};
  return
      [axis = given["axis"].integer()](const Values& values) { return ops::concat(values, axis); };
}

py::object apply(const char* op, const py::tuple& operands, const py::dict& options,
                 py::handle dtype_value, py::handle device_value) {
  Work work = read_op_on_values(op, {op, options});
  const bool needs_first = !work;
  if (needs_first) work = read_op_on_tensor(op, {op, options});
  const auto dtype = Argument{op, "dtype", dtype_value}.dtype();
  auto device = Argument{op, "device", device_value}.device();

  std::deque<Array> arrays;
  Values values;
  bool has_tensor = false, all_half = true;
  std::size_t first_array = operands.size();
  for (const py::handle operand : operands) {
    const Argument argument{op, needs_first && values.empty() ? "x" : "an operand", operand};
    if (const Tensor* tensor = as_tensor(operand)) {
      follow_tensor(argument, device);
      values.push_back(*tensor), has_tensor = true;
    } else if (PyFloat_Check(operand.ptr()) || PyLong_Check(operand.ptr())) {
      values.push_back(argument.number(operand, "fit in a float"));
    } else {
      Array& array = arrays.emplace_back(argument);
      check_tensor_shape(array.shape());
      first_array = std::min(first_array, values.size());
      values.push_back(array.values()), all_half &= array.dtype() == DType::float16;
    }
  }
  if (values.empty()) throw py::value_error(op + std::string(": it needs at least one array"));

  Tensor result = without_gil([&] {
    // One tensor tells the library where to work, and in which type.
    const std::size_t lead = needs_first || first_array == values.size() ? 0 : first_array;
    auto& held = values[lead].held;
    if ((!has_tensor || needs_first) && !std::holds_alternative<Tensor>(held)) {
      const auto* number = std::get_if<float>(&held);
      const ArrayView view = number ? ArrayView{number, {}} : std::get<ArrayView>(held);
      const DType own = needs_first || all_half ? view.dtype : DType::float32;
      held = to_device(view, dtype.value_or(own), device ? *device : Device());
    }
    for (Value& value : values) {
      const auto* tensor = std::get_if<Tensor>(&value.held);
      if (tensor && dtype && tensor->dtype() != dtype) value = ops::astype(*tensor, *dtype);
    }
    return work(values);
  });
  return has_tensor ? py::cast(std::move(result)) : to_numpy(result);
}

}  // namespace

void bind_ops(py::module_& module) { module.def("apply", apply); }

}  // namespace mtlconv::python
