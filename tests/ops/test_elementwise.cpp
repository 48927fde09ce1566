// Every elementwise kernel of every device, each function's accuracy, and the first-use sample.
#include "ops/draws.h"
#include "ops/values.h"

using namespace mtlconv;
using namespace mtlconv::test;

namespace {

// Each operand repeats along its own axes, of up to six.
Elementwise draw_broadcast(Random& random) {
  Elementwise op;
  op.dtype = draw_dtype(random), op.shape.resize(random.between(4, kMostAxes));
  for (auto& size : op.shape) size = random.among({2, 3, 4, 4, 5});
  op.operands.assign(kMostInputs, op.shape);
  for (int i = 0; i < kMostInputs; ++i) {
    for (std::size_t axis = 0; axis < op.shape.size(); ++axis) {
      if (i < 2 ? (axis + i) % 2 : random.one_in(2)) op.operands[i][axis] = 1;
    }
    op.steps.push_back({i ? Opcode::subtract_from : Opcode::load, i});
  }
  return op;
}

// Operands for each channel, for each pixel and for each image's channels.
Elementwise draw_image(Random& random) {
  Elementwise op = draw_broadcast(random);
  const Index pixels = random.between(200, 900),
              channels = random.among({2, 3, 3, 5, 6, 8, 19, 20, 33});
  op.shape = {2, pixels, channels};
  op.operands = {op.shape, {1, 1, channels}, {2, pixels, 1}, {2, 1, channels}};
  return op;
}

// Every pair of special values, and then numbers of all sizes.
std::vector<Doubles> hard_pairs(DType dtype) {
  Doubles special = {NAN};
  for (const double size : {0., 1e-30, 1e-7, 0.5, 1., 2., 2.5, 3., 4., 5., 14., 50., 88., 100.,
                            200., 0x1p23 + 1, 0x1p24 + 2, 1e30, double(INFINITY)}) {
    special.insert(special.end(), {size, -size});
  }
  std::vector<Doubles> pairs(2);
  const auto add = [&](double a, double b) {
    pairs[0].push_back(rounded(float(a), dtype)), pairs[1].push_back(rounded(float(b), dtype));
  };
  for (const double a : special) {
    for (const double b : special) add(a, b);
  }
  // Next to 1 a logarithm is small, and a large exponent magnifies its error.
  for (int i = -64; i <= 64; ++i) add(1 + i / 2048., i ? 16000. / i : 1);
  Random random(0);
  for (int i = 0; i < 3000; ++i) {
    const double a = std::ldexp(random.value(), random.between(i % 4 ? 0 : -40, i % 2 ? 4 : 7));
    add(a, i % 3 ? 4 * random.value() : random.between(-6, 6));
  }
  return pairs;
}

void test_functions(DType dtype) {
  const std::vector<Doubles> pairs = hard_pairs(dtype);
  Elementwise op;
  op.dtype = dtype, op.shape = {Index(pairs[0].size())}, op.operands = {op.shape, op.shape};
  const auto check = [&](const Instruction& step) {
    op.steps = {{Opcode::load, 0}, {Opcode::save}, step};
    // Metal and OpenCL allow their pow 16 ulps. Results near the subnormal ones may be flushed.
    const int ulps = step.code == Opcode::pow || step.code == Opcode::pow_of ? 16 : 6;
    if (dtype == DType::float32) check_values(op, pairs, {}, ulps * 0x1p-23, 1e-35);
    if (dtype == DType::float16) check_values(op, pairs, {}, 0x1p-10, 0x1p-24);
  };
  for (int code = int(Opcode::select); code <= int(Opcode::gelu); ++code) check({Opcode(code), 1});
  for (const float exponent : {0.f, 2.f, -3.f, 0.4f, INFINITY})
    check({Opcode::pow, FROM_NUMBER, exponent});
}

// A jump would show the least error in the function before it.
void test_exact_cubes() {
  Elementwise op;
  op.dtype = DType::float16, op.shape = {40}, op.operands = {op.shape};
  op.steps = {{Opcode::load, 0}, {Opcode::pow, FROM_NUMBER, 3}, {Opcode::trunc}};
  Doubles x;
  for (int i = 0; i < 40; ++i) x.push_back(i % 13);
  check_values(op, {x}, {}, 0, 0);
}

// However wild a chain is, its sample passes, has its opcodes, and notices any step going wrong.
void test_sample(const Elementwise& op) {
  for (const Device& device : test_devices()) {
    Backend& backend = Access::backend(device);
    if (backend.is_host) continue;
    Choice choice = rank(backend, op).at(0);
    const auto made = sample_of(op, choice);
    const auto& sample = made->as<Elementwise>();
    sample.validate();
    require(paths_of(sample, choice) == paths_of(op, choice), "the sample has other paths");
    for (const Instruction& step : op.steps) {
      const auto same = [&](const Instruction& other) { return other.code == step.code; };
      require(std::any_of(sample.steps.begin(), sample.steps.end(), same),
              "the sample lacks opcode ", int(step.code));
    }
    Trial trial(backend, sample);
    const Floats result = trial.result(choice);
    require(trial.agrees(result, trial.reference()), "a sample fails on ", backend.name);
    for (std::size_t i = 0; i < sample.steps.size(); ++i) {
      Elementwise skipping = sample;
      skipping.steps[i] = {Opcode::add, FROM_NUMBER, 0};
      require(!trial.agrees(result, Trial(backend, skipping).reference()),
              "the sample does not need step ", i);
    }
  }
}

}  // namespace

int main() {
  Elementwise image;
  image.shape = {8, 300, 256, 3}, image.operands = {image.shape, image.shape};
  image.steps = {{Opcode::load, 0}, {Opcode::divide, 1}};
  for (const Shape& other : {image.shape, {1, 1, 1, 3}, {8, 1, 1, 3}, {8, 1, 1, 1}}) {
    image.operands[1] = other;
    check_first_use(image);
  }
  image.steps.push_back({Opcode::tanh});
  check_first_use(image);

  require(check_every_kernel<Elementwise>(100, draw_elementwise).empty(), "a kernel never ran");
  check_every_kernel<Elementwise>(20, draw_broadcast);
  check_every_kernel<Elementwise>(20, draw_image);
  test_exact_cubes();
  for (const DType dtype : {DType::float32, DType::float16}) {
    test_functions(dtype);
    // Between them these have every opcode, and the first needs the longest sample.
    for (const auto& [first, last] : {std::pair(Opcode::divide_into, Opcode::hardswish),
                                      {Opcode::select, Opcode::divide},
                                      {Opcode::gelu, Opcode::gelu}}) {
      Elementwise op;
      op.dtype = dtype, op.shape = {70, 3}, op.operands = {{1, 1}, {70, 3}, {1, 3}, {70, 1}};
      op.steps = {{Opcode::load, 0}, {Opcode::save}};
      for (int code = int(first); code <= int(last); ++code) {
        op.steps.push_back({Opcode(code), FROM_NUMBER, -1e30f});
      }
      test_sample(op);
    }
  }
}
