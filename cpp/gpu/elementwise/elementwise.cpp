// The host's half of shaders/elementwise/elementwise.metal.
#include "ops/elementwise.h"

#include <numeric>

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
  operand.how = uint(!keeps_fours     ? ChainRead::singly
                     : operand.stride ? ChainRead::together
                                      : ChainRead::repeated);
  return operand;
}

struct ChainPlan {
  ElementwiseParams p = {};
  std::vector<ChainSource> sources;  // Of each operand.
};

// The lanes are chosen so that each of a thread's fours starts at the same place in an operand that
// repeats with one period, such as a value for each channel.
ChainPlan plan_chain(const Elementwise& op, int width) {
  constexpr int64_t kMostLanes = 1024;
  ChainPlan plan;
  ElementwiseParams& p = plan.p;
  const auto [sizes, strides] = op.walk();
  int64_t lanes = 32;
  for (std::size_t i = 0; i < strides.size(); ++i) {
    p.operands[i] = chain_operand(sizes, strides[i]);
    plan.sources.push_back(ChainSource::operand);
    if (p.operands[i].term_count != 1 || strides[i][0] != 0) continue;
    const int64_t period = p.operands[i].terms[0].period.value;
    const int64_t needed = std::lcm(4 * lanes, period) / 4;
    if (needed > kMostLanes) continue;
    lanes = needed;
    plan.sources[i] = period % 4 ? ChainSource::periodic_singly : ChainSource::periodic;
  }
  p.width = width;
  p.count = uint(element_count(op.shape));
  p.lanes = divisor(lanes);
  p.whole_threads = uint(p.count / (lanes * width) * lanes);
  const int leading = op.steps[0].source;
  p.leading = leading < FROM_NUMBER && op.is_whole(leading) ? uint(leading) : FROM_NUMBER;

  const auto has_number = [&](std::size_t i, Opcode code) {
    return i < op.steps.size() && op.steps[i].code == code && op.steps[i].reads(FROM_NUMBER);
  };
  for (const Instruction& step : op.steps) {
    const uint i = p.step_count++;
    const ChainSource source =
        !step.reads()               ? ChainSource::none
        : step.source == FROM_SAVED ? ChainSource::saved
        : step.source < FROM_NUMBER ? plan.sources[step.source]
        : has_number(i, Opcode::maximum) && has_number(i + 1, Opcode::minimum)
            ? ChainSource::bounds
            : ChainSource::number;
    p.steps[i] = {uint(step.code) | uint(source) << 8 | uint(step.source) << 16, step.number};
  }
  p.steps[p.step_count].action = uint(Opcode::save);
  return plan;
}

// Whether a jump follows a long function, and so could magnify a small error in it.
bool needs_precision(const Elementwise& op) {
  using O = Opcode;
  bool has_function = false;
  for (const auto& [code, source, number] : op.steps) {
    has_function |= code == O::pow || code == O::pow_of || code == O::elu || code >= O::sqrt;
    const bool jumps =
        code == O::trunc || code == O::equal || code == O::less || code == O::greater;
    if (has_function && jumps) return true;
  }
  return false;
}

bool is_rare(Opcode code) {
  using O = Opcode;
  constexpr O kRare[] = {O::pow, O::pow_of, O::elu, O::sqrt, O::log, O::erf, O::softplus};
  return std::count(std::begin(kRare), std::end(kRare), code);
}

class ElementwiseShader final : public TiledShader {
 public:
  ElementwiseShader(const char* kernel, Platforms platforms, int width, ChainFunctions functions)
      : TiledShader(typeid(Elementwise), "elementwise", kernel, platforms),
        width_(width),
        functions_(functions) {}

 private:
  std::optional<Launch> launch(const Operation& op) const override {
    const auto& chain = op.as<Elementwise>();
    const bool is_quick = functions_ == ChainFunctions::quick;
    if (is_quick && (op.dtype != DType::float16 || needs_precision(chain))) return {};
    const auto [p, sources] = plan_chain(chain, width_);
    const int block = int(p.lanes.value) * width_;
    Launch launch = {bytes_of(p), ceil_div<int64_t>(p.count, block) * p.lanes.value};
    // Only a threadgroup whose blocks are all whole loads and stores fours.
    launch.paths = {std::min<int64_t>(p.whole_threads / ANY_THREADS, 1), p.count % block != 0};
    for (std::size_t i = 0; i < kMostInputs; ++i) {
      const bool is_given = i < chain.operands.size();
      launch.bindings.push_back(is_given ? Binding::input(int(i)) : Binding());
      launch.paths.insert(launch.paths.end(), {p.operands[i].how, p.operands[i].term_count,
                                               is_given ? int(sources[i]) : 0});
    }
    launch.bindings.push_back(Binding::output());
    launch.work.registers = 16 + 3 * width_;
    launch.work.instructions = 30 + width_;
    for (const Instruction& step : chain.steps) {
      const bool loads = step.reads() && step.source < FROM_NUMBER;
      if (functions_ == ChainFunctions::common && is_rare(step.code)) return {};
      launch.work.instructions += 20 + 20 * loads +
                                  width_ * (is_rare(step.code) && !is_quick ? 50
                                            : step.code >= Opcode::exp      ? 20
                                                                            : 3);
      launch.work.round_trips += loads;
    }
    return launch;
  }

  int width_;
  ChainFunctions functions_;
};

}  // namespace

void add_elementwise(GpuBackend& backend) {
#define ADD_VARIANT(name, platforms, TYPES, width, set) \
  backend.add<ElementwiseShader>(#name, Platforms::platforms, width, ChainFunctions::set);
  ELEMENTWISE_VARIANTS(ADD_VARIANT)
#undef ADD_VARIANT
}

}  // namespace mtlconv::gpu
