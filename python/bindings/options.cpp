#include "options.h"

#include <cmath>

namespace mtlconv::python {
namespace {

using Kind = Activation::Kind;

constexpr Choice<Op> kOps[] = {{name_of(Op::depthwise), Op::depthwise},
                               {name_of(Op::conv2d), Op::conv2d},
                               {name_of(Op::conv_transpose2d), Op::conv_transpose2d}};
constexpr Choice<PaddingMode> kPaddingModes[] = {{"zeros", PaddingMode::zeros},
                                                 {"edge", PaddingMode::edge},
                                                 {"reflect", PaddingMode::reflect},
                                                 {"symmetric", PaddingMode::symmetric},
                                                 {"wrap", PaddingMode::wrap}};
constexpr Choice<Layout> kLayouts[] = {{"NHWC", Layout::nhwc}, {"NCHW", Layout::nchw}};
constexpr Choice<WeightsLayout> kWeightsLayouts[] = {{"litert", WeightsLayout::litert},
                                                     {"torch", WeightsLayout::torch},
                                                     {"keras", WeightsLayout::keras},
                                                     {"mlx", WeightsLayout::mlx}};
constexpr Choice<Precision> kPrecisions[] = {
    {"default", Precision::standard}, {"strict", Precision::strict}, {"fast", Precision::fast}};
constexpr Choice<Kind> kSmoothActivations[] = {{"sigmoid", Kind::sigmoid},
                                               {"tanh", Kind::tanh},
                                               {"silu", Kind::silu},
                                               {"hardswish", Kind::hardswish},
                                               {"gelu", Kind::gelu}};

template <typename Value, std::size_t kCount>
py::object name_in(const Choice<Value> (&choices)[kCount], std::optional<Value> value) {
  for (const auto& option : choices) {
    if (option.value == value) return py::str(option.name);
  }
  return py::none();
}

py::object from_pair(const Pair& pair) {
  if (pair.rows == pair.columns) return py::int_(pair.rows);
  return py::make_tuple(pair.rows, pair.columns);
}

py::object from_padding(const Padding& padding) {
  if (padding.is_same) return py::str("same");
  if (padding.top != padding.bottom || padding.left != padding.right) {
    return py::make_tuple(py::make_tuple(padding.top, padding.bottom),
                          py::make_tuple(padding.left, padding.right));
  }
  if (padding.top == 0 && padding.left == 0) return py::str("valid");
  return from_pair({padding.top, padding.left});
}

py::object from_activation(const Activation& activation) {
  const auto& [kind, low, high, slopes] = activation;
  if (kind == Kind::leaky_relu) return py::make_tuple("leaky_relu", slopes.front());
  if (kind == Kind::prelu) {
    return py::make_tuple("prelu", py::array_t<float>(slopes.size(), slopes.data()));
  }
  if (kind != Kind::clamp) return name_in<Kind>(kSmoothActivations, kind);
  if (low == 0 && std::isinf(high)) return py::str("relu");
  if (low == 0 && high == 6) return py::str("relu6");
  return py::make_tuple("clamp", low, high);
}

}  // namespace

Padding read_padding(const Argument& padding) {
  constexpr const char* kRule =
      "be 'valid', 'same', an integer, (rows, columns) or ((top, bottom), (left, right))";
  if (padding.is_text()) {
    const std::string_view name = padding.text(kRule);
    if (name == "valid" || name == "VALID") return 0;
    if (name == "same" || name == "SAME") return Padding::same();
    padding.refuse(PyExc_ValueError, kRule);
  }
  const auto axes = Argument::items(padding.value);
  if (!axes) return padding.integer(padding.value, kRule);
  if (axes->size() != 2) padding.refuse(PyExc_ValueError, kRule);
  const auto [top, bottom] = padding.pair((*axes)[0], kRule);
  const auto [left, right] = padding.pair((*axes)[1], kRule);
  return {top, bottom, left, right};
}

Activation read_activation(const Argument& activation, std::optional<Array>& slopes) {
  constexpr const char* kRule =
      "be None, 'relu', 'relu6', 'sigmoid', 'tanh', 'silu', 'hardswish', 'gelu', "
      "('leaky_relu', slope), ('prelu', slopes) or ('clamp', low, high)";
  if (activation.is_none()) return {};
  if (activation.is_text()) {
    const std::string_view name = activation.text(kRule);
    if (name == "relu") return Activation::relu();
    if (name == "relu6") return Activation::relu6();
    if (const Kind* smooth = Argument::find(kSmoothActivations, name)) return *smooth;
    activation.refuse(PyExc_ValueError, kRule);
  }
  const auto parts = Argument::items(activation.value);
  if (!parts) activation.refuse(PyExc_TypeError, kRule);
  const auto is = [&](const char* name, std::size_t count) {
    return parts->size() == 1 + count && py::isinstance<py::str>((*parts)[0]) &&
           py::str((*parts)[0]).equal(py::str(name));
  };
  const auto number = [&](std::size_t index) { return activation.number((*parts)[index], kRule); };
  if (is("leaky_relu", 1)) return Activation::leaky_relu(number(1));
  if (is("clamp", 2)) return Activation::clamp(number(1), number(2));
  if (!is("prelu", 1)) activation.refuse(PyExc_ValueError, kRule);
  slopes.emplace(Argument{activation.op, "the slopes of activation", (*parts)[1]}, Role::parameter);
  return {};
}

PaddingMode read_padding_mode(const Argument& mode) { return mode.choice(kPaddingModes); }
Precision read_precision(const Argument& precision) { return precision.choice(kPrecisions); }
py::object from_precision(Precision precision) {
  return name_in<Precision>(kPrecisions, precision);
}

Op read_op(py::handle name) { return Argument{"Layer", "op", name}.choice(kOps); }

Options read_options(Op op, const OptionValues& values, std::optional<Array>& slopes) {
  const auto& [geometry, activation, storage, kernel_name] = values;
  const auto named = [op](const char* name, py::handle value) {
    return Argument{name_of(op), name, value};
  };
  Options options;
  options.stride = named("stride", geometry[0]).pair();
  options.padding = read_padding(named("padding", geometry[1]));
  options.dilation = named("dilation", geometry[2]).pair();
  if (op == Op::depthwise) {
    options.multiplier = named("multiplier", geometry[3]).integer();
  } else {
    options.groups = named("groups", geometry[3]).integer();
  }
  if (op == Op::conv_transpose2d) {
    options.output_padding = named("output_padding", geometry[4]).pair();
  } else {
    options.padding_mode = read_padding_mode(named("padding_mode", geometry[4]));
  }
  options.activation = read_activation(named("activation", activation), slopes);
  options.layout = named("layout", storage[0]).choice(kLayouts);
  if (const Argument order = named("weights_layout", storage[1]); !order.is_none()) {
    options.weights_layout = order.choice(kWeightsLayouts);
  }
  options.dtype = named("dtype", storage[2]).dtype();
  options.device = named("device", storage[3]).device();
  options.precision = read_precision(named("precision", storage[4]));
  if (const Argument kernel = named("kernel", kernel_name); !kernel.is_none()) {
    constexpr const char* kRule = "be one of the names in layer.kernels(shape), or None";
    options.kernel = kernel.text(kRule);
    if (options.kernel.empty()) kernel.refuse(PyExc_ValueError, kRule);
  }
  return options;
}

py::dict to_keywords(Op op, const Options& options) {
  const py::object none = py::none();
  py::dict keywords;
  keywords["stride"] = from_pair(options.stride);
  keywords["padding"] = from_padding(options.padding);
  keywords["dilation"] = from_pair(options.dilation);
  if (op == Op::depthwise) {
    keywords["multiplier"] = options.multiplier;
  } else {
    keywords["groups"] = options.groups;
  }
  if (op == Op::conv_transpose2d) {
    keywords["output_padding"] = from_pair(options.output_padding);
  } else {
    keywords["padding_mode"] = name_in<PaddingMode>(kPaddingModes, options.padding_mode);
  }
  keywords["activation"] = from_activation(options.activation);
  keywords["layout"] = name_in<Layout>(kLayouts, options.layout);
  keywords["weights_layout"] = name_in(kWeightsLayouts, options.weights_layout);
  keywords["dtype"] = options.dtype ? py::cast(name_of(*options.dtype)) : none;
  keywords["device"] = options.device ? py::cast(options.device->name()) : none;
  keywords["precision"] = from_precision(options.precision);
  keywords["kernel"] = options.kernel.empty() ? none : py::cast(options.kernel);
  return keywords;
}

}  // namespace mtlconv::python
