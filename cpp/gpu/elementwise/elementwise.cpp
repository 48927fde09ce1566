// The host's half of shaders/elementwise/elementwise.metal.
#include "ops/elementwise.h"

#include "gpu/tiled_shader.h"

namespace mtlconv::gpu {

#include "shaders/elementwise/elementwise.h"

namespace {

static_assert(Elementwise::kMostSampleSteps == CHAIN_STEPS);

// An axis's index is i / period less its size times the next axis's i / period. So in an offset
// each such quotient has a factor, which is 0 where the operand runs on from the axis before.
ChainOperand chain_operand(const Shape& sizes, const Shape& strides) {
  ChainOperand operand = {};
  operand.stride = uint(strides.back());
  int64_t period = 1;
  bool keeps_fours = true;
  for (std::size_t axis = sizes.size() - 1; axis > 0; --axis) {
    period *= sizes[axis];
    const int64_t factor = strides[axis - 1] - sizes[axis] * strides[axis];
    if (factor == 0) continue;
    operand.terms[operand.term_count++] = {divisor(period), uint(factor)};
    keeps_fours &= period % 4 == 0;
  }
  const bool is_periodic = operand.term_count == 1 && strides[0] == 0 &&
                           4 * CHAIN_LANES % operand.terms[0].period.value == 0;
  operand.how = keeps_fours ? uint(operand.stride ? ChainRead::together : ChainRead::repeated)
                            : uint(is_periodic ? ChainRead::periodic : ChainRead::singly);
  return operand;
}

ElementwiseParams chain_params(const Elementwise& op, int width) {
  ElementwiseParams p = {};
  p.width = width;
  p.count = uint(element_count(op.shape));
  const auto [sizes, strides] = op.walk();
  for (std::size_t i = 0; i < strides.size(); ++i) p.operands[i] = chain_operand(sizes, strides[i]);
  for (const Instruction& step : op.steps) {
    const int source = step.reads() ? step.source : FROM_NOWHERE;
    p.steps[p.step_count++] = {uint(int(step.code) + 256 * source), step.number};
  }
  return p;
}

bool is_rare(Opcode code) {
  using O = Opcode;
  constexpr O kRare[] = {O::pow, O::pow_of, O::elu, O::sqrt, O::log, O::erf, O::softplus};
  return std::count(std::begin(kRare), std::end(kRare), code);
}

class ElementwiseShader final : public TiledShader {
 public:
  ElementwiseShader(const char* kernel, Platforms platforms, int width, bool is_lean)
      : TiledShader(typeid(Elementwise), "elementwise", kernel, platforms),
        width_(width),
        is_lean_(is_lean) {}

 private:
  std::optional<Launch> launch(const Operation& op) const override {
    if (width_ * size_of(op.dtype) > 32) return {};  // Those are HALF_ONLY.
    const auto& chain = op.as<Elementwise>();
    const ElementwiseParams p = chain_params(chain, width_);
    const int block = CHAIN_LANES * width_;
    Launch launch = {bytes_of(p), ceil_div<int64_t>(p.count, block) * CHAIN_LANES};
    // Only a threadgroup whose blocks are all whole loads and stores fours.
    launch.paths = {std::min<int64_t>(p.count / block, 2), p.count % block != 0};
    for (std::size_t i = 0; i < kMostInputs; ++i) {
      const bool is_given = i < chain.operands.size();
      launch.bindings.push_back(is_given ? Binding::input(int(i)) : Binding());
      launch.paths.insert(launch.paths.end(), {p.operands[i].how, p.operands[i].term_count});
    }
    launch.bindings.push_back(Binding::output());
    launch.work.registers = 16 + 3 * width_;
    launch.work.instructions = 30 + width_;
    for (const Instruction& step : chain.steps) {
      const bool loads = step.reads() && step.source < FROM_NUMBER;
      if (is_lean_ && is_rare(step.code)) return {};
      launch.work.instructions += 20 + 20 * loads +
                                  width_ * (is_rare(step.code)         ? 50
                                            : step.code >= Opcode::exp ? 20
                                                                       : 3);
      launch.work.round_trips += loads;
    }
    return launch;
  }

  int width_;
  bool is_lean_;
};

}  // namespace

void add_elementwise(GpuBackend& backend) {
#define ADD_VARIANT(name, platforms, TYPES, ...) \
  backend.add<ElementwiseShader>(#name, Platforms::platforms, __VA_ARGS__);
  ELEMENTWISE_VARIANTS(ADD_VARIANT)
#undef ADD_VARIANT
}

}  // namespace mtlconv::gpu
