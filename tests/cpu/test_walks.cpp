// The CPU's kernels for every op but convolution and the copies, against float64 references.
// usage: test_walks [CASES [INSTRUCTION_SET]]
#include <cfloat>
#include <utility>

#include "ops/draws.h"

namespace mtlconv::test {
namespace {

std::string only_isa;
unsigned seed_now = 0;

using Values = std::vector<std::vector<float>>;

Values random_inputs(const Operation& op, Random& random) {
  Values inputs;
  for (const auto& [shape, dtype] : op.inputs()) {
    inputs.push_back(random_values(element_count(shape), dtype, random.between(0, 999)));
  }
  return inputs;
}

// Each kernel must be within `absolute + relative * |expected|`, beside float16's rounding, and
// give the same bits on 1 and 2 threads.
void check(const Operation& op, const Values& inputs, double absolute, double relative,
           const Constants& constants = {}, Doubles expected = {}) {
  const bool fence_end = seed_now % 4 != 3;
  std::vector<std::unique_ptr<Array>> arrays;
  std::vector<Doubles> exact;
  Inputs buffers = {};
  for (const auto& values : inputs) {
    Array& array = *arrays.emplace_back(new Array(values.size(), op.dtype, fence_end));
    buffers[exact.size()] = &array;
    Doubles& doubles = exact.emplace_back(values.size());
    for (Index i = 0; i < array.size; ++i) array.set(i, values[i]), doubles[i] = array[i];
  }
  if (expected.empty()) expected = op.reference(exact, constants);
  if (op.dtype == DType::float16) absolute += kSmallestHalf, relative += 5e-4;

  int runs = 0;
  for (const Choice& choice : rank(*cpu::backend(), op)) {
    const std::string& name = choice.kernel->name;
    if (name.find(only_isa) == name.npos) continue;
    const Prepared prepared(op, constants, choice);
    Array y(expected.size(), op.dtype, fence_end), threaded(y.size, op.dtype, !fence_end);
    set_num_threads(1);
    prepared.host.encode(prepared.program, buffers, y);
    set_num_threads(2);
    prepared.host.encode(prepared.program, buffers, threaded);
    require(y == threaded, "seed ", seed_now, ", ", name, ": threads change the result");
    for (Index i = 0; i < y.size; ++i) {
      const double value = y[i], wanted = expected[i];
      if (std::isfinite(wanted) &&
          std::abs(value - wanted) <= absolute + relative * std::abs(wanted))
        continue;
      if (std::isnan(wanted) ? std::isnan(value) : value == rounded(float(wanted), op.dtype))
        continue;
      require(false, "seed ", seed_now, ", ", name, ": output ", i, " is ", value, ", not ", wanted,
              ", off by ", value - wanted, "; that input is ", inputs[0][i % inputs[0].size()]);
    }
    ++runs;
  }
  require(runs > 0, "an op has no kernel ", only_isa);
}

// On random inputs, a third of the time with a few that are not finite.
void check_random(const Operation& op, Random& random, double absolute, bool may_be_odd = true) {
  Values inputs = random_inputs(op, random);
  for (int i = may_be_odd && random.one_in(3) ? 0 : 3; i < 3; ++i) {
    auto& values = inputs[0];
    const float odd[] = {NAN, INFINITY, -INFINITY};
    values[random.between(0, int(values.size()) - 1)] = odd[random.between(0, 2)];
  }
  check(op, inputs, absolute, 1e-5, op.random_constants());
}

// Now and then, ops that take several tiles, strips, panels and tasks.
template <typename Op>
Op enlarged(Op op, Random& random) {
  do {
    op.shape = {random.among({1, 2, 9}), random.among({1, 2, 7, 130, 1031, 9001}),
                random.among({1, 3, 20, 530}), random.among({1, 1, 2, 7, 21, 300, 4100})};
    op.axes = random.among({0b1010, 0b1010, 0b0010, 0b1000});
  } while (element_count(op.shape) > 120'000);
  return op;
}

void test_draws(unsigned seed) {
  Random random(seed_now = seed);
  const bool large = seed % 5 == 4;
  check_random(draw_elementwise(random), random, 2e-5, false);

  const Reduce reduce = large ? enlarged(draw_reduce(random), random) : draw_reduce(random);
  const double size = double(reduce.folded()->size());
  check_random(reduce, random, reduce.kind == Reduce::Kind::sum ? 1e-6 * std::sqrt(size) : 2e-7);

  const Normalize norm = large ? enlarged(draw_normalize(random), random) : draw_normalize(random);
  check_random(norm, random, norm.kind == Normalize::Kind::softmax ? 0 : 3e-6);

  Pooling pool = draw_pooling(random);
  Resize resize = draw_resize(random);
  MatMul product = draw_matmul(random);
  if (large) {
    pool.channels = random.among({1, 3, 16, 70});
    const int more = int(5000 / pool.channels / pool.columns.window.stride);
    pool.columns.outputs += more, pool.columns.inputs += more * pool.columns.window.stride;
    pool.batch = 1;
    (random.one_in(2) ? resize.channels : resize.out_width) = 2100;
    resize.batch = 1, resize.out_height = std::min<Index>(resize.out_height, 2);
    *std::array{&product.rows, &product.depth, &product.columns}[seed / 5 % 3] = 1100;
  }
  check_random(pool, random, 3e-7);
  check_random(resize, random, 3e-7);
  check_random(product, random, 1e-6 + 5e-8 * product.depth);
}

// Chains of any steps that are exact on small whole numbers, with no taming between them.
void test_chain(unsigned seed) {
  using O = Opcode;
  Random random(seed_now = seed);
  Elementwise op = draw_elementwise(random);
  const auto source = [&] {
    return random.one_in(4) ? FROM_NUMBER : random.between(0, int(op.operands.size()) - 1);
  };
  op.steps = {{O::load, source(), 2}};
  bool has_saved = false, has_power = false;
  for (int count = random.between(0, 7); count > 0; --count) {
    constexpr O kCodes[] = {O::load, O::save, O::save, O::select, O::subtract,
                            O::add,  O::less, O::abs,  O::pow};
    const O code = kCodes[random.between(0, 8)];
    if ((code == O::select && !has_saved) || (code == O::pow && std::exchange(has_power, true)))
      continue;
    const int from = code == O::pow                  ? FROM_NUMBER
                     : has_saved && random.one_in(3) ? FROM_SAVED
                                                     : source();
    op.steps.push_back({code, from, float(random.between(2, 3))});
    has_saved |= code == O::save;
  }
  Values inputs = random_inputs(op, random);
  for (auto& values : inputs) {
    for (float& value : values) value = std::round(3 * value);
  }
  check(op, inputs, 0, 0);
}

// Every step by itself, over the whole range of float32.
void test_functions(int count) {
  const std::vector<float> special = {
      0,     1,      2,           3,       0.5f,    1.5f,     1e-42f, FLT_MIN,         88.7f,
      88.8f, 103.5f, 0x1p23f + 1, 0x1p31f, FLT_MAX, INFINITY, NAN,    1 + FLT_EPSILON, 0x1p-149f};
  Values inputs(2);
  const auto add = [&](float a, float b) { inputs[0].push_back(a), inputs[1].push_back(b); };
  for (const float a : special) {
    for (const float b : special) add(a, b), add(-a, b), add(a, -b), add(-a, -b);
  }
  Random random(seed_now = 0);
  for (int i = 0; i < count; ++i) {
    const float wide = std::ldexp(random.value(), random.between(-140, 127));
    const float base = 1 + random.value() / 2;
    add(wide, random.value());
    add(std::sinh(5.5f * random.value()), std::round(20 * random.value()));
    add(base, 85 * random.value() / std::log(base));
  }
  Elementwise op;
  op.shape = {Index(inputs[0].size())}, op.operands = {op.shape, op.shape};
  for (int code = int(Opcode::add); code <= int(Opcode::gelu); ++code) {
    seed_now = code;
    op.steps = {{Opcode::load, 0}, {Opcode(code), 1}};
    // The activations' tails flush to 0.
    const double absolute = code >= int(Opcode::softplus) ? 2e-36 : 0x1p-148;
    check(op, inputs, absolute, (Opcode(code) == Opcode::gelu ? 6 : 4) * FLT_EPSILON);
  }
  // Those that level off reach their limits exactly.
  op.shape = {4}, op.operands = {op.shape};
  for (const Opcode code :
       {Opcode::erf, Opcode::sigmoid, Opcode::tanh, Opcode::silu, Opcode::gelu}) {
    op.steps = {{Opcode::load, 0}, {code}};
    check(op, {{-INFINITY, -1000, 1000, INFINITY}}, 0, 0);
  }
}

// Sums of millions of like terms, and a variance far below the square of the mean.
void test_accuracy(Index count) {
  Random random(seed_now = 0);
  for (const Index inner : {1, 3}) {
    Reduce sum;
    sum.shape = {count / inner, inner}, sum.axes = 1;
    check(sum, {std::vector<float>(element_count(sum.shape), 0.1f)}, 0, 5e-6, {},
          Doubles(inner, double(0.1f) * sum.shape[0]));
  }
  for (const unsigned axes : {0b100, 0b101, 0b001, 0b111}) {
    Normalize op;
    op.kind = Normalize::Kind::standardize, op.shape = {301, 3, 40}, op.axes = axes;
    Values inputs = random_inputs(op, random);
    for (std::size_t i = 0; i < inputs[0].size(); ++i) inputs[0][i] += i / 40 % 3 ? 1e4f : 0;
    check(op, inputs, 3e-6, 1e-6);
    // Masked entries, and logits whose exponentials would overflow.
    for (std::size_t i = 0; i < inputs[0].size(); i += 7) inputs[0][i] = -INFINITY;
    for (const auto kind : {Normalize::Kind::softmax, Normalize::Kind::log_softmax}) {
      op.kind = kind;
      check(op, inputs, 0, 2e-6);
    }
  }
}

// Global and large windows, and those that hold only padding.
void test_windows() {
  Random random(seed_now = 0);
  const Pooling::Side sides[] = {{{7}, 7, 1},          {{9}, 7, 1, 1, 1},
                                 {{13}, 20, 20, 6, 6}, {{2, 1, 9}, 3, 8, 7, 7},
                                 {{2, 3}, 4, 6, 7, 7}, {{40, 40}, 90, 2}};
  for (const Pooling::Side& side : sides) {
    for (int kind = 0; kind < 3; ++kind) {
      Pooling op;
      op.kind = Pooling::Kind(kind), op.dtype = draw_dtype(random);
      op.rows = op.columns = side, op.channels = random.among({3, 17});
      check_random(op, random, 3e-7);
    }
  }
}

// A gather of rows, and a resize whose columns stay as they are.
void test_rows() {
  Random random(seed_now = 0);
  for (const bool linear : {false, true}) {
    for (const Index width : {1, 3}) {
      Resize op;
      op.linear = linear, op.batch = 2, op.in_height = 5, op.out_height = 9, op.channels = 1500;
      op.in_width = op.out_width = width;
      Constants at = op.random_constants();
      std::iota(at[1].begin(), at[1].end(), 0.f);
      check(op, random_inputs(op, random), 3e-7, 0, at);
    }
  }
}

}  // namespace
}  // namespace mtlconv::test

int main(int argc, char** argv) {
  using namespace mtlconv::test;
  const int cases = argc > 1 ? std::atoi(argv[1]) : 1000;
  if (argc > 2) only_isa = argv[2];
  for (int seed = 0; seed < cases; ++seed) test_draws(seed), test_chain(seed);
  test_functions(20 * cases);
  test_accuracy(std::min(cases, 1000) * Index{10'000});
  test_windows();
  test_rows();
  std::cout << cases << " cases of each op agree\n";
}
