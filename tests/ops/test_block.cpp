// The GPUs' kernels for blocks, on the chains that they are made for.
// usage: test_block [CASES_FOR_EACH_KERNEL [KERNEL]]
#include "ops/block.h"
#include "ops/every_kernel.h"
#include "ops/first_uses.h"

namespace mtlconv::test {
namespace {

// Adds a layer after the others, or on `x`. With no `outputs` it is depthwise.
Convolution& add_layer(Block& block, Images x, int outputs, Activation activation = {},
                       int taps = 1, int stride = 1, const Padding& padding = Padding::same()) {
  if (!block.layers.empty()) {
    const Convolution& last = block.layers.back();
    x = {x.batch, last.out_height, last.out_width, last.filter.out_channels};
  }
  Convolution& conv = block.layers.emplace_back();
  conv.filter.in_channels = int(x.channels);
  conv.filter.groups = outputs ? 1 : int(x.channels);
  conv.filter.out_channels = outputs ? outputs : int(x.channels);
  conv.filter.rows = conv.filter.columns = {taps, stride, 1};
  conv.filter.set_activation(activation);
  conv.set_input(x, padding, 0, "draw", Layout::nhwc);
  block.batch = x.batch;
  return conv;
}

Block draw_chain(Random& random) {
  using Kind = Activation::Kind;
  const Activation all[] = {
      {},         Activation::relu6(), Kind::hardswish,          Kind::silu, Kind::sigmoid,
      Kind::gelu, Kind::tanh,          Activation::leaky_relu(0)};
  const auto inner = [&] { return all[random.between(0, 3)]; };
  const auto last = [&] { return all[random.between(0, random.one_in(2) ? 1 : 7)]; };
  const int outputs = random.among({1, 6, 8, 16, 24, 37, 72, 136});
  Block block;
  block.dtype = DType(random.between(0, 1));
  Images x = {random.among({1, 1, 2, 3}), random.between(1, 19), random.between(1, 19),
              8 * random.between(1, 6)};
  const int kind = random.between(0, 9);
  if (kind == 0) {
    block.averaged = x.height * x.width * random.among({1, 4});
    x = {x.batch, 1, 1, 4 * random.between(1, 40)};
    add_layer(block, x, random.among({1, 4, 6, 20, 150}), all[random.between(0, 5)]);
    add_layer(block, x, outputs, last());
  } else if (kind == 1) {
    block.has_gates = true;
    if (random.one_in(4)) x.height = x.width = 1;
    if (random.one_in(3))
      x = {random.between(3, 20), random.between(1, 4), 4, 8 * random.between(1, 40)};
    add_layer(block, x, outputs, last());
  } else {
    const bool expands = kind > 4, projects = kind < 8;
    if (expands)
      add_layer(block, x, 4 * random.between(1, 36), inner());
    else
      x.channels *= random.among({1, 3});
    const int taps = random.among({3, 3, 5});
    const Padding lopsided(taps + 9, 0, random.between(0, 2), taps);
    add_layer(block, x, 0, inner(), taps, random.between(1, 2),
              random.one_in(5) ? lopsided : Padding::same());
    if (projects) add_layer(block, x, outputs, last());
  }
  if (random.one_in(3))
    block.input_slices[0] = draw_slice(random), block.output_slice = draw_slice(random);
  if (kind > 0 && kind < 8 && (block.layers.back().has_residual = random.one_in(2))) {
    const int zeros = random.one_in(2) ? std::min(random.among({3, 4, 8, 16}), outputs - 1) : 0;
    const int before = random.among({0, zeros / 2, zeros});
    block.residual_zeros = {before, zeros - before};
    block.input_slices[block.residual_input()] =
        random.one_in(3) ? draw_slice(random) : block.output_slice;
  }
  return block.work() < 3e6 ? block : draw_chain(random);
}

Block inverted_residual(DType dtype, int side) {
  Block block;
  block.dtype = dtype;
  const Images x = {2, side, side, 24};
  add_layer(block, x, 136, Activation::relu6());
  add_layer(block, x, 0, Activation::relu6(), 3);
  add_layer(block, x, 24).has_residual = true;
  return block;
}

// The channels that pad a chunk meet it with weights of zero, but the bound keeps it from the
// result.
void test_an_infinity_that_a_bound_stops(Backend& backend) {
  const Block block = inverted_residual(DType::float32, 3);
  const Constants weights = block.random_constants();
  Doubles x(element_count(block.output().shape), 0.5);
  const Doubles residual = x;
  x[30] = INFINITY;
  const Doubles expected = block.reference({x, residual}, weights);
  const auto upload = [&](const Doubles& values) {
    return backend.constant(Floats(values.begin(), values.end())).constant;
  };
  for (const Choice& choice : rank(backend, block)) {
    const auto y = backend.allocate(x.size() * sizeof(float));
    const auto packed = choice.kernel->pack(block, weights, choice, backend);
    backend.encode(choice.kernel->program(block, choice, packed),
                   {upload(x).get(), upload(residual).get()}, *y);
    Floats actual(x.size());
    backend.download(*y, actual.data());
    for (std::size_t i = 0; i < x.size(); ++i) {
      require(std::abs(actual[i] - expected[i]) < 1e-3, choice.kernel->name, " gives ", actual[i]);
    }
  }
}

// For each kernel a plain block, and then a large one on further paths.
void test_first_uses() {
  const auto is_offered = [](const Block& block) {
    const std::vector<Device> all = test_devices();
    return std::all_of(all.begin(), all.end(), [&](const Device& device) {
      return Access::backend(device).is_host || !rank(Access::backend(device), block).empty();
    });
  };
  for (const int scale : {1, 14}) {
    Block whole = inverted_residual(DType::float16, 4 * scale), mean, gated;
    if (scale > 1) whole.residual_zeros = {4, 8};
    mean.averaged = 16 * scale * scale;
    add_layer(mean, {scale, 1, 1, 48 * scale}, 6, Activation::Kind::silu);
    add_layer(mean, {scale, 1, 1, 6}, 48 * scale, Activation::Kind::sigmoid);
    gated.has_gates = true;
    add_layer(gated, {scale, 7, 7, 48 * scale}, 24);
    for (const Block& block : {whole, mean, gated}) {
      if (is_offered(block)) check_first_use("a block", block);
    }
    if (scale > 1) check_first_use("a split mean", mean, /*splits=*/true);
  }
}

void test_the_mean_on_a_worked_example() {
  Block block;
  block.averaged = 2;
  add_layer(block, {2, 1, 1, 2}, 1);
  block.validate();
  require(block.reference({{1, 2, 3, 4, 5, 6, 7, 8}}, {{1, 10}, {0.5}, {}}) == Doubles{32.5, 76.5},
          "the reference is wrong");
}

}  // namespace
}  // namespace mtlconv::test

int main(int argc, char** argv) {
  using namespace mtlconv::test;
  const char* const only = argc > 2 ? argv[2] : nullptr;
  if (!only) {
    test_first_uses();
    test_the_mean_on_a_worked_example();
    for (const auto& device : test_devices())
      test_an_infinity_that_a_bound_stops(Access::backend(device));
  }
  const auto idle = check_every_kernel<Block>(argc > 1 ? std::atoi(argv[1]) : 12, draw_chain, only);
  require(idle.empty(), idle.empty() ? "" : idle[0], " never ran");
}
