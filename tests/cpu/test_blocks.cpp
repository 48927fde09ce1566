// The CPU's blocks against the float64 reference, on seeded random chains of layers.
// usage: test_blocks [CASES]
#include "cpu/block/bands.h"
#include "runtime/trial.h"
#include "support.h"

namespace mtlconv::test {
namespace {

Convolution draw_layer(Random& random, const Images& x, bool is_large) {
  Convolution conv;
  Filter& f = conv.filter;
  const bool depthwise = random.one_in(2);
  f.in_channels = int(x.channels), f.groups = depthwise ? f.in_channels : 1;
  f.out_channels = depthwise ? f.groups * random.among({1, 1, 1, 2})
                   : is_large && x.channels < 20
                       ? random.among({96, 150})
                       : random.among({1, 3, 8, 16, 17, is_large ? 4 : 40});
  f.transposed = random.one_in(5);
  f.rows = {depthwise ? random.among({2, 3, 3, 5}) : random.among({1, 1, 1, 3}),
            random.among({1, 1, 1, 2, 3}), 1};
  f.columns = is_large ? Window{f.rows.size, 1, 1} : f.rows;
  if (f.rows.size > 1 && random.one_in(4)) f.rows.dilation = 2;
  if (!f.transposed && random.one_in(8)) f.padding_mode = PaddingMode(random.between(1, 4));
  const Activation activations[] = {{},
                                    Activation::relu6(),
                                    Activation::leaky_relu(0),
                                    Activation::Kind::hardswish,
                                    Activation::Kind::tanh};
  f.set_activation(activations[random.between(0, 4)]);
  // Past a window's span, whole bands lie in the padding or past the last phase.
  const int spare = random.one_in(5) ? 11 : 0, rows = f.transposed ? 0 : f.rows.span() + spare;
  conv.set_input(x,
                 random.one_in(3) ? Padding(rows, rows, 0, f.transposed ? 0 : f.columns.size)
                                  : Padding::same(),
                 {f.transposed ? spare : 0, 0}, "draw", Layout::nhwc);
  return conv;
}

Block draw_block(Random& random, bool is_large) {
  const auto slice = [&] {
    return random.one_in(3) ? Slice{random.among({0, 3, 16}), random.among({0, 1, 8})} : Slice();
  };
  Block block;
  block.dtype = DType(random.one_in(3)), block.batch = random.among({1, 1, 2, 3});
  Images x = {block.batch, random.between(1, 50), random.between(1, 12) + 60 * is_large,
              random.among({1, 3, 8, 16, 19})};
  for (int left = random.between(1, Block::kMostLayers); left > 0; --left) {
    const Convolution& conv = block.layers.emplace_back(draw_layer(random, x, is_large));
    x = {x.batch, conv.out_height, conv.out_width, conv.filter.out_channels};
  }
  block.has_gates = random.one_in(3);
  block.input_slices[0] = slice(), block.output_slice = slice();
  if ((block.layers.back().has_residual = random.one_in(2))) {
    const int zeros = random.one_in(2) ? random.between(0, int(x.channels) - 1) : 0;
    const int before = random.between(0, zeros);
    block.residual_zeros = {before, zeros - before};
    block.input_slices[block.residual_input()] = slice();
  }
  if (block.has_gates) block.input_slices[1] = slice();
  return block.work() < (is_large ? 1e7 : 1e6) ? block : draw_block(random, is_large);
}

void test_random_blocks(unsigned cases) {
  Backend& backend = *cpu::backend();
  unsigned several_bands = 0;
  for (unsigned seed = 0, done = 0; done < cases; ++seed) {
    require(seed < 10 * cases, "few blocks have a kernel");
    Random random(seed);
    const Block block = draw_block(random, seed % 3 == 0);
    const Choices choices = rank(backend, block);
    if (choices.empty()) continue;
    Trial trial(backend, block);
    set_num_threads(1);
    const std::vector<float> alone = trial.result(choices[0]);
    require(trial.agrees(alone, trial.reference()), "seed ", seed, " is wrong");
    set_num_threads(random.among({2, 3, 7}));
    const std::vector<float> shared = trial.result(choices[0]);
    require(!std::memcmp(alone.data(), shared.data(), alone.size() * sizeof(float)), "seed ", seed,
            ": threads change the result");
    const cpu::Bands bands(block);
    several_bands += bands.held_bytes > 0 && bands.height < block.layers.back().out_height;
    ++done;
  }
  require(several_bands >= cases / 20, "only ", several_bands, " blocks had several bands");
  std::cout << cases << " blocks agree, " << several_bands << " in several bands\n";
}

void test_the_reference_on_a_worked_example() {
  Block block;
  block.layers.resize(2);
  block.layers[0].filter.in_channels = 2, block.layers[1].filter.out_channels = 3;
  block.layers[1].has_residual = block.has_gates = true, block.residual_zeros = {1, 1};
  block.batch = 2;
  block.validate();
  const Constants weights = {{1, 10}, {0.5}, {}, {1, 2, 3}, {0, 0, 0}, {}};
  require(block.reference({{1, 2, 3, 4}, {1, 2, 0, 1}, {100, 200}}, weights) ==
              Doubles{41.5, 183, 124.5, 40.5, 281, 121.5},
          "the reference is wrong");
}

}  // namespace
}  // namespace mtlconv::test

int main(int argc, char** argv) {
  mtlconv::test::test_the_reference_on_a_worked_example();
  mtlconv::test::test_random_blocks(argc > 1 ? std::atoi(argv[1]) : 1000);
}
