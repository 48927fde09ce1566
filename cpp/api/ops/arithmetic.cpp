// The ops that are elementwise chains.
#include <cmath>

#include "api/ops/site.h"
#include "base/elements.h"
#include "ops/elementwise.h"

namespace mtlconv::ops {

using namespace detail;

namespace {

// A single value from the host travels with the steps, in float32 whatever the type.
std::optional<float> number_of(const Value& value) {
  if (const auto* number = std::get_if<float>(&value.held)) return *number;
  const auto* array = std::get_if<ArrayView>(&value.held);
  if (!array || element_count(array->shape) != 1) return {};
  return element(array->data, array->dtype, 0);
}

// The sources of `steps` count `values`.
Tensor chain(const char* name, const std::vector<Value>& values, std::vector<Instruction> steps) {
  const Site site(name, values);
  Shape shape;
  for (const Value& value : values) shape = broadcast(name, shape, shape_of(value));
  check_rank(name, shape);
  Elementwise op;
  op.dtype = site.dtype, op.shape = with_rank(shape, 1);
  std::vector<Tensor> inputs;
  std::vector<Instruction> sources;
  const bool all_numbers = std::all_of(values.begin(), values.end(), number_of);
  for (const Value& value : values) {
    if (const auto number = number_of(value); number && !(all_numbers && inputs.empty())) {
      sources.push_back({{}, FROM_NUMBER, *number});
      continue;
    }
    sources.push_back({{}, int(inputs.size())});
    inputs.push_back(site.tensor(value));
    op.operands.push_back(with_rank(shape_of(value), op.shape.size()));
  }
  for (Instruction& step : steps) {
    if (step.source < FROM_NUMBER)
      step = {step.code, sources[step.source].source, sources[step.source].number};
  }
  if (steps[0].source == FROM_NUMBER) {
    mirror_first_step(steps);
  }
  op.steps = std::move(steps);
  return site.apply(op, inputs, shape);
}

Tensor binary(const char* name, Opcode code, const Value& a, const Value& b) {
  return chain(name, {a, b}, {{Opcode::load, 0}, {code, 1}});
}

Tensor unary(const char* name, Opcode code, const Tensor& x) {
  return chain(name, {x}, {{Opcode::load, 0}, {code}});
}

}  // namespace

Tensor add(const Value& a, const Value& b) { return binary("add", Opcode::add, a, b); }
Tensor subtract(const Value& a, const Value& b) {
  return binary("subtract", Opcode::subtract, a, b);
}
Tensor multiply(const Value& a, const Value& b) {
  return binary("multiply", Opcode::multiply, a, b);
}
Tensor divide(const Value& a, const Value& b) { return binary("divide", Opcode::divide, a, b); }
Tensor maximum(const Value& a, const Value& b) { return binary("maximum", Opcode::maximum, a, b); }
Tensor minimum(const Value& a, const Value& b) { return binary("minimum", Opcode::minimum, a, b); }
Tensor equal(const Value& a, const Value& b) { return binary("equal", Opcode::equal, a, b); }
Tensor less(const Value& a, const Value& b) { return binary("less", Opcode::less, a, b); }
Tensor greater(const Value& a, const Value& b) { return binary("greater", Opcode::greater, a, b); }
Tensor leaky_relu(const Value& a, const Value& b) {
  return binary("leaky_relu", Opcode::leaky_relu, a, b);
}
Tensor elu(const Value& a, const Value& b) { return binary("elu", Opcode::elu, a, b); }

Tensor negative(const Tensor& x) { return binary("negative", Opcode::multiply, x, -1); }
Tensor abs(const Tensor& x) { return unary("abs", Opcode::abs, x); }
Tensor trunc(const Tensor& x) { return unary("trunc", Opcode::trunc, x); }
Tensor sqrt(const Tensor& x) { return unary("sqrt", Opcode::sqrt, x); }
Tensor exp(const Tensor& x) { return unary("exp", Opcode::exp, x); }
Tensor log(const Tensor& x) { return unary("log", Opcode::log, x); }
Tensor tanh(const Tensor& x) { return unary("tanh", Opcode::tanh, x); }
Tensor sigmoid(const Tensor& x) { return unary("sigmoid", Opcode::sigmoid, x); }
Tensor erf(const Tensor& x) { return unary("erf", Opcode::erf, x); }
Tensor softplus(const Tensor& x) { return unary("softplus", Opcode::softplus, x); }

Tensor pow(const Value& a, const Value& b) {
  if (const auto* array = std::get_if<ArrayView>(&b.held)) check_address("pow", "an array", *array);
  const std::optional<float> exponent = number_of(b);
  std::vector<Instruction> steps = {{Opcode::load, 0}, {Opcode::pow, 1}};
  // The usual powers are quicker and more exact as products.
  if (exponent == 2.f || exponent == 3.f)
    steps.resize(1), steps.resize(int(*exponent), {Opcode::multiply, 0});
  return chain("pow", {a, b}, steps);
}

Tensor clip(const Value& x, const Value& low, const Value& high) {
  return chain("clip", {x, low, high},
               {{Opcode::load, 0}, {Opcode::maximum, 1}, {Opcode::minimum, 2}});
}

Tensor where(const Value& condition, const Value& a, const Value& b) {
  return chain("where", {condition, a, b},
               {{Opcode::load, 0}, {Opcode::save}, {Opcode::load, 1}, {Opcode::select, 2}});
}

Tensor activation(const Tensor& x, const Activation& kind) {
  using Kind = Activation::Kind;
  constexpr const char* kOp = "activation";
  if (kind.kind == Kind::none) return astype(x, x.dtype());
  if (kind.kind >= Kind::sigmoid) {
    return unary(kOp, Opcode(int(Opcode::sigmoid) + int(kind.kind) - int(Kind::sigmoid)), x);
  }
  if (kind.kind == Kind::clamp) {
    if (!(kind.low <= kind.high))
      refuse(kOp, "('clamp', ", kind.low, ", ", kind.high, ") must have low <= high");
    return kind.high == INFINITY ? binary(kOp, Opcode::maximum, x, kind.low)
                                 : clip(x, kind.low, kind.high);
  }
  const std::int64_t count = kind.kind == Kind::prelu ? with_rank(x.shape(), 1).back() : 1;
  if (std::int64_t(kind.slopes.size()) != count) {
    refuse(kOp, "there are ", kind.slopes.size(), " slopes, but x of shape ", x.shape(), " needs ",
           count);
  }
  return binary(kOp, Opcode::leaky_relu, x,
                ArrayView{kind.slopes.data(), count == 1 ? Shape() : Shape{count}});
}

}  // namespace mtlconv::ops
