#include "ops/elementwise.h"

#include "base/elements.h"
#include "ops/smooth.h"

namespace mtlconv::detail {
namespace {

static_assert(FROM_NUMBER == kMostInputs);

double evaluate(Opcode code, double a, double b, double saved) {
  // clang-format off
  switch (code) {
    case Opcode::load: return b;
    case Opcode::save: return a;
    case Opcode::select: return saved != 0 ? a : b;
    case Opcode::add: return a + b;
    case Opcode::subtract: return a - b;
    case Opcode::subtract_from: return b - a;
    case Opcode::multiply: return a * b;
    case Opcode::divide: return a / b;
    case Opcode::divide_into: return b / a;
    case Opcode::maximum: return a < b || std::isnan(b) ? b : a;
    case Opcode::minimum: return a > b || std::isnan(b) ? b : a;
    case Opcode::pow: return std::pow(a, b);
    case Opcode::pow_of: return std::pow(b, a);
    case Opcode::equal: return a == b;
    case Opcode::less: return a < b;
    case Opcode::greater: return a > b;
    case Opcode::leaky_relu: return a < 0 ? a * b : a;
    case Opcode::elu: return a < 0 ? std::expm1(a) * b : a;
    case Opcode::abs: return std::abs(a);
    case Opcode::trunc: return std::trunc(a);
    case Opcode::sqrt: return std::sqrt(a);
    case Opcode::exp: return std::exp(a);
    case Opcode::log: return std::log(a);
    case Opcode::erf: return std::erf(a);
    case Opcode::softplus: return std::max(a, 0.0) + std::log1p(std::exp(-std::abs(a)));
    default: return smoothed(Smooth(int(code) - int(Opcode::softplus)), a);
  }
  // clang-format on
}

using Chain = std::vector<Instruction>;

// The long functions in groups, each of which is well conditioned on a value from -1 to 1. A sample
// has only the groups that it needs, so that a fault in one of them spares other chains.
const std::vector<Chain>& tame_functions() {
  using O = Opcode;
  constexpr int k = FROM_NUMBER;
  static const std::vector<Chain> groups = {
      {{O::pow, k, 5}, {O::add, k, 1.5f}, {O::sqrt}, {O::log}, {O::pow_of, k, 4}},
      {{O::multiply, k, 4.5f}, {O::exp}, {O::subtract, k, 1}, {O::tanh}},  // Up to 89.
      {{O::multiply, k, 4}, {O::silu}, {O::multiply, k, 3}, {O::sigmoid}},
      {{O::multiply, k, 4}, {O::hardswish}, {O::subtract_from, k, 1.5f}, {O::gelu}},
      {{O::multiply, k, 3}, {O::softplus}, {O::subtract, k, 1.5f}, {O::elu, k, 1.5f}, {O::erf}}};
  return groups;
}

bool shares_a_function(const Chain& chain, const Chain& group) {
  const auto same = [](const Instruction& a, const Instruction& b) {
    return a.code == b.code && a.code > Opcode::multiply;
  };
  return std::find_first_of(chain.begin(), chain.end(), group.begin(), group.end(), same) !=
         chain.end();
}

}  // namespace

Opcode mirrored(Opcode code) {
  using O = Opcode;
  constexpr O kPairs[][2] = {{O::add, O::add},           {O::subtract, O::subtract_from},
                             {O::multiply, O::multiply}, {O::divide, O::divide_into},
                             {O::maximum, O::maximum},   {O::minimum, O::minimum},
                             {O::pow, O::pow_of},        {O::equal, O::equal},
                             {O::less, O::greater}};
  for (const auto& [one, other] : kPairs) {
    if (code == one || code == other) return code == one ? other : one;
  }
  return O::load;
}

void mirror_first_step(std::vector<Instruction>& steps) {
  const Opcode code = mirrored(steps[1].code);
  if (code == Opcode::load) return;
  std::swap(steps[0], steps[1]);
  steps[0].code = Opcode::load, steps[1].code = code;
}

Elementwise::Walk Elementwise::walk() const {
  Walk walk = {{}, std::vector<Shape>(operands.size())};
  Shape next(operands.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1 && (axis > 0 || !walk.sizes.empty())) continue;
    bool joins = !walk.sizes.empty();
    for (std::size_t i = 0; joins && i < operands.size(); ++i) {
      joins = (operands[i][axis] == 1) == (walk.strides[i][0] == 0);
    }
    if (!joins) walk.sizes.insert(walk.sizes.begin(), 1);
    walk.sizes[0] *= shape[axis];
    for (std::size_t i = 0; i < operands.size(); ++i) {
      Shape& strides = walk.strides[i];
      if (!joins) strides.insert(strides.begin(), operands[i][axis] == shape[axis] ? next[i] : 0);
      next[i] *= operands[i][axis];
    }
  }
  return walk;
}

void Elementwise::append_tamed(Opcode code, int source) {
  using O = Opcode;
  const auto add = [&](O next, int from = FROM_NUMBER, float number = 0.75f) {
    steps.push_back({next, from, number});
  };
  if (code == O::equal || code == O::less || code == O::greater || code == O::trunc) {
    // A jump is only ever at values that are exact.
    add(O::save), add(O::load, 0);
    if (code == O::trunc) add(O::multiply, FROM_NUMBER, 2);
    return add(code, source == FROM_SAVED ? 0 : source), add(O::subtract, FROM_SAVED);
  }
  if (code == O::select) {
    return add(O::load, 0), add(O::less, FROM_NUMBER, 0), add(O::save), add(O::load, 0),
           add(code, source);
  }
  const bool needs_positive = code == O::sqrt || code == O::log || code == O::pow ||
                              code == O::pow_of || code == O::divide || code == O::divide_into;
  if (needs_positive) add(O::abs), add(O::add);
  if (code == O::divide || code == O::pow_of) {
    return add(O::save), add(O::load, source), add(code, FROM_SAVED);
  }
  if (code == O::exp) add(O::minimum, FROM_NUMBER, 1);
  add(code, source);
}

void Elementwise::validate() const {
  const auto require = [](bool holds, const char* rule) {
    if (!holds) refuse("elementwise", rule);
  };
  require(!operands.empty() && operands.size() <= kMostInputs, "it takes 1 to 4 operands");
  for (const Shape& operand : operands) {
    require(std::equal(operand.begin(), operand.end(), shape.begin(), shape.end(),
                       [](auto size, auto whole) { return size == 1 || size == whole; }),
            "an operand does not broadcast to the result");
  }
  check_operands("elementwise");
  const std::size_t most = is_sample_ ? kMostSampleSteps : MOST_INSTRUCTIONS;
  require(!steps.empty() && steps.size() <= most && steps[0].code == Opcode::load,
          "a chain starts with a load, and has at most 24 steps");
  bool has_saved = false;
  for (const Instruction& step : steps) {
    require(step.source >= 0 && step.source <= FROM_SAVED, "a step has an unknown source");
    require(step.source >= FROM_NUMBER || step.source < int(operands.size()),
            "a step reads an operand that is not there");
    require(has_saved || !(step.reads(FROM_SAVED) || step.code == Opcode::select),
            "a step reads the saved value before there is one");
    has_saved |= step.code == Opcode::save;
  }
}

std::vector<Operand> Elementwise::inputs() const {
  std::vector<Operand> all;
  for (const Shape& operand : operands) all.push_back({operand, dtype});
  return all;
}

std::optional<float> Elementwise::exactly(const std::array<float, kMostInputs>& values) const {
  float result = 0, saved = 0;
  for (const auto& [code, source, number] : steps) {
    if (code > Opcode::minimum) return {};
    const float b = source < FROM_NUMBER ? values[source] : source == FROM_NUMBER ? number : saved;
    result = float(evaluate(code, result, b, saved));
    if (code == Opcode::save) saved = result;
  }
  return rounded(result, dtype);
}

Doubles Elementwise::reference(const std::vector<Doubles>& inputs, const Constants&) const {
  Doubles y(element_count(shape));
  for (std::size_t i = 0; i < y.size(); ++i) {
    double sources[FROM_SAVED + 1] = {};
    for (std::size_t k = 0; k < operands.size(); ++k) {
      sources[k] = inputs[k][broadcast_index(i, shape, operands[k])];
    }
    for (const auto& [code, source, number] : steps) {
      sources[FROM_NUMBER] = number;
      y[i] = evaluate(code, y[i], sources[source], sources[FROM_SAVED]);
      if (code == Opcode::save) sources[FROM_SAVED] = y[i];
    }
  }
  return y;
}

std::vector<std::int64_t> Elementwise::signature() const {
  const auto [sizes, strides] = walk();
  std::vector<std::int64_t> all = {int(dtype), int(sizes.size()), int(operands.size())};
  all.insert(all.end(), sizes.begin(), sizes.end());
  for (const Shape& operand : strides) all.insert(all.end(), operand.begin(), operand.end());
  for (const Instruction& step : steps) all.insert(all.end(), {int(step.code), step.source});
  return all;
}

Paths Elementwise::paths() const {
  // A few values say little of a function.
  const auto is_long = [](const Shape& operand) { return element_count(operand) >= 64; };
  Paths all = {int(dtype), int(operands.size()),
               std::any_of(operands.begin(), operands.end(), is_long)};
  for (const Chain& group : tame_functions()) all.push_back(shares_a_function(steps, group));
  return all;
}

// A sum of terms in x, the largest operand. Each jump is at a value that is exact.
void Elementwise::tame() {
  using O = Opcode;
  constexpr int k = FROM_NUMBER;
  const auto smaller = [](auto& a, auto& b) { return element_count(a) < element_count(b); };
  const int x = int(std::max_element(operands.begin(), operands.end(), smaller) - operands.begin());
  // clang-format off
  Chain sum = {{O::load, x}, {O::less, k, 0.25f}, {O::save}, {O::load, x}, {O::select, k, 0.75f},
               {O::multiply, k, 2}, {O::trunc}, {O::save}, {O::equal, k, 1}, {O::add, FROM_SAVED}};
  std::vector<Chain> terms = {{{O::greater, k, -0.25f}, {O::subtract, x}, {O::subtract, k, 1},
                               {O::maximum, k, -0.5f}, {O::minimum, k, 0.125f},
                               {O::leaky_relu, k, 0.5f}, {O::abs}, {O::divide, k, 0.25f},
                               {O::add, k, 1}, {O::divide_into, k, 2},
                               {O::multiply, x}, {O::maximum, k, -0.5f}, {O::subtract, x},
                               {O::minimum, k, 0.25f}}};
  // clang-format on
  for (const Chain& group : tame_functions()) {
    if (shares_a_function(steps, group)) terms.push_back(group);
  }
  for (const Chain& term : terms) {
    sum.insert(sum.end(), {{O::save}, {O::load, x}});
    sum.insert(sum.end(), term.begin(), term.end());
    sum.push_back({O::add, FROM_SAVED});
  }
  for (int i = 0; i < int(operands.size()); ++i) sum.push_back({O::subtract_from, i});
  steps = sum, is_sample_ = true;
}

void Elementwise::resize(std::size_t axis, std::int64_t size) {
  shape[axis] = size;
  for (Shape& operand : operands) operand[axis] = std::min(operand[axis], size);
}

bool Elementwise::shrink(const Shrinker& shrinker) {
  if (!is_sample_) tame();
  return shrinker.halve_axes(*this, shape, std::mem_fn(&Elementwise::resize));
}

std::unique_ptr<Operation> Elementwise::leading(std::int64_t count) const {
  auto part = std::make_unique<Elementwise>(*this);
  part->resize(0, std::min(count, shape[0]));
  return part;
}

}  // namespace mtlconv::detail
