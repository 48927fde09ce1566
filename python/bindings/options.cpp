#include "options.h"

#include <cmath>

namespace mtlconv::python {
namespace {

using Kind = Activation::Kind;

constexpr Choice<Op> op_choice(Op op) { return {name_of(op), op}; }
constexpr Choice<Op> kOps[] = {
    op_choice(Op::depthwise),   op_choice(Op::conv2d), op_choice(Op::conv_transpose2d),
    op_choice(Op::depthwise1d), op_choice(Op::conv1d), op_choice(Op::conv_transpose1d),
    op_choice(Op::depthwise3d), op_choice(Op::conv3d), op_choice(Op::conv_transpose3d)};
constexpr Choice<PaddingMode> kPaddingModes[] = {{"zeros", PaddingMode::zeros},
                                                 {"edge", PaddingMode::edge},
                                                 {"reflect", PaddingMode::reflect},
                                                 {"symmetric", PaddingMode::symmetric},
                                                 {"wrap", PaddingMode::wrap}};
constexpr Choice<Layout> kLayouts[3][2] = {{{"NLC", Layout::nlc}, {"NCL", Layout::ncl}},
                                           {{"NHWC", Layout::nhwc}, {"NCHW", Layout::nchw}},
                                           {{"NDHWC", Layout::ndhwc}, {"NCDHW", Layout::ncdhw}}};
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

Sizes read_sizes(const Argument& sizes, int rank) {
  if (rank == 2) return sizes.pair();
  const char* rule = rank == 1 ? "be an integer" : "be an integer or (planes, rows, columns)";
  const auto each = Argument::items(sizes.value);
  if (!each) return sizes.integer(sizes.value, rule);
  if (int(each->size()) != rank) sizes.refuse(PyExc_ValueError, rule);
  const auto at = [&](int axis) { return sizes.integer((*each)[axis], rule); };
  return rank == 1 ? Sizes(at(0)) : Sizes(at(0), at(1), at(2));
}

// One number if that serves for every axis.
py::object from_sizes(const Sizes& sizes, int rank) {
  if (sizes.rows == sizes.columns && (rank < 3 || sizes.planes == sizes.rows))
    return py::int_(sizes.rows);
  if (rank < 3) return py::make_tuple(sizes.rows, sizes.columns);
  return py::make_tuple(sizes.planes, sizes.rows, sizes.columns);
}

py::object from_padding(const Padding& p, int rank) {
  if (p.is_same || p.is_causal) return py::str(p.is_same ? "same" : "causal");
  if (p.top != p.bottom || p.left != p.right || p.front != p.back) {
    const auto rows = py::make_tuple(p.top, p.bottom), columns = py::make_tuple(p.left, p.right);
    if (rank < 3) return py::make_tuple(rows, columns);
    return py::make_tuple(py::make_tuple(p.front, p.back), rows, columns);
  }
  if (p.front == 0 && p.top == 0 && p.left == 0) return py::str("valid");
  return from_sizes({p.front, p.top, p.left}, rank);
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

Padding read_padding(const Argument& padding, int rank) {
  constexpr const char* kRules[] = {
      "be 'valid', 'same', 'causal', an integer or (left, right)",
      "be 'valid', 'same', an integer, (rows, columns) or ((top, bottom), (left, right))",
      ("be 'valid', 'same', an integer, (planes, rows, columns) or ((front, back), (top, bottom), "
       "(left, right))")};
  const char* rule = kRules[rank - 1];
  if (padding.is_text()) {
    const std::string_view name = padding.text(rule);
    if (name == "valid" || name == "VALID") return 0;
    if (name == "same" || name == "SAME") return Padding::same();
    if (rank == 1 && (name == "causal" || name == "CAUSAL")) return Padding::causal();
    padding.refuse(PyExc_ValueError, rule);
  }
  const auto axes = Argument::items(padding.value);
  if (!axes) return padding.integer(padding.value, rule);
  const bool is_pair = rank == 1 && axes->size() == 2;
  if (int(axes->size()) != rank && !is_pair) padding.refuse(PyExc_ValueError, rule);
  const auto sides = [&](int axis) { return padding.pair((*axes)[axis], rule); };
  const auto [first, second] = is_pair ? padding.pair(padding.value, rule) : sides(0);
  if (rank == 1) return {first, second};
  const auto [third, fourth] = sides(1);
  if (rank == 2) return {first, second, third, fourth};
  const auto [left, right] = sides(2);
  return {first, second, third, fourth, left, right};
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
  const int rank = rank_of(op);
  Options options;
  options.stride = read_sizes(named("stride", geometry[0]), rank);
  options.padding = read_padding(named("padding", geometry[1]), rank);
  options.dilation = read_sizes(named("dilation", geometry[2]), rank);
  if (is_depthwise(op)) {
    options.multiplier = named("multiplier", geometry[3]).integer();
  } else {
    options.groups = named("groups", geometry[3]).integer();
  }
  if (is_transposed(op)) {
    options.output_padding = read_sizes(named("output_padding", geometry[4]), rank);
  } else {
    options.padding_mode = read_padding_mode(named("padding_mode", geometry[4]));
  }
  options.activation = read_activation(named("activation", activation), slopes);
  options.layout = named("layout", storage[0]).choice(kLayouts[rank - 1]);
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
  const int rank = rank_of(op);
  py::dict keywords;
  keywords["stride"] = from_sizes(options.stride, rank);
  keywords["padding"] = from_padding(options.padding, rank);
  keywords["dilation"] = from_sizes(options.dilation, rank);
  if (is_depthwise(op)) {
    keywords["multiplier"] = options.multiplier;
  } else {
    keywords["groups"] = options.groups;
  }
  if (is_transposed(op)) {
    keywords["output_padding"] = from_sizes(options.output_padding, rank);
  } else {
    keywords["padding_mode"] = name_in<PaddingMode>(kPaddingModes, options.padding_mode);
  }
  keywords["activation"] = from_activation(options.activation);
  keywords["layout"] = name_in<Layout>(kLayouts[rank - 1], options.layout);
  keywords["weights_layout"] = name_in(kWeightsLayouts, options.weights_layout);
  keywords["dtype"] = options.dtype ? py::cast(name_of(*options.dtype)) : none;
  keywords["device"] = options.device ? py::cast(options.device->name()) : none;
  keywords["precision"] = from_precision(options.precision);
  keywords["kernel"] = options.kernel.empty() ? none : py::cast(options.kernel);
  return keywords;
}

}  // namespace mtlconv::python
