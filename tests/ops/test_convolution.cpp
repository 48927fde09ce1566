// Every convolution kernel of every device on slices of channels, which no public call makes.
// usage: test_convolution [CASES_FOR_EACH_KERNEL]
#include <numeric>

#include "ops/convolutions.h"
#include "ops/every_kernel.h"

namespace mtlconv::test {
namespace {

Convolution draw_sliced(Random& random) {
  Convolution conv = random.one_in(20) ? draw_deep(random) : draw_any_rank(random);
  const bool in_slots = random.one_in(3);  // As the kernels that copy 16 bytes at a time need.
  const auto slice = [&] {
    const Slice any = draw_slice(random);
    return in_slots ? Slice{any.before / 8 * 8, any.after / 8 * 8} : any;
  };
  conv.input_slices[0] = slice();
  const Slice y = conv.output_slice = slice();
  if (conv.has_residual) conv.input_slices[1] = {y.after, y.before};
  return conv.is_dense() || conv.work() > 2e5 ? draw_sliced(random) : conv;
}

void test_kernels_take_slices_in_place(int cases) {
  for (const std::string& name : check_every_kernel<Convolution>(cases, draw_sliced)) {
    // These read a row, or a window, as one run.
    const auto is = [&](const char* family) { return name.find(family) != std::string::npos; };
    require(is("depthwise_grey") || is("_rgb_") || is("depthwise_dot") || is("_signal_"), name,
            " took no slice");
  }
}

// A residual of another pitch than the output's is what no kernel takes.
void test_the_planner_copies_other_slices(Backend& backend) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    Random random(seed);
    Convolution conv = draw_sliced(random);
    conv.has_residual = true;
    conv.input_slices[1] = {3, conv.output_slice.pitch(0)};
    const Choice choice = first_usable(backend, backend, conv, rank(backend, conv), "test");
    require(choice.densifies, "seed ", seed, " is not copied");
    check_choice(backend, conv, choice, seed);
  }
}

void test_outputs_with_places_of_their_own(Backend& backend, int cases) {
  int taken = 0;
  for (int seed = 0; seed < 5 * cases; ++seed) {
    Random random(seed);
    Convolution conv = seed % 5 == 0 ? draw_deep(random) : draw_convolution(random);
    conv.has_residual = false, conv.output_slice.after = random.among({0, 5, 40});
    std::vector<int> places(conv.y_pitch());
    std::iota(places.begin(), places.end(), 0);
    for (int i = 1; i < int(places.size()); ++i) std::swap(places[i], places[random.between(0, i)]);
    places.resize(conv.filter.out_channels);
    conv.places = std::make_shared<std::vector<int>>(places);
    const Choices choices = rank(backend, conv);
    if (choices.empty() || conv.work() > 2e5) continue;
    check_choice(backend, conv, choices[random.between(0, int(choices.size()) - 1)], seed), ++taken;
  }
  require(cases < 8 || (taken > 0) != backend.is_host, backend.name, " took ", taken,
          " layers with places");
}

// A forced kernel passes over a setting that fails its first-use check, so no public call shows
// one.
void test_every_setting_of_the_strips_and_thin_tiles(Backend& backend) {
  for (const auto& [prefix, groups] : {std::pair("thin_", 1), std::pair("grouped", 12)}) {
    Convolution conv;
    conv.filter.in_channels = 48, conv.filter.out_channels = 3 * groups;
    conv.filter.groups = groups;
    conv.filter.rows.size = conv.filter.columns.size = 3;
    conv.set_input({2, 18, 19, 48}, Padding::same(), 0, "test", Layout::nhwc);
    for (const Choice& choice : rank(backend, conv)) {
      if (choice.kernel->name.rfind(prefix, 0) == 0) check_choice(backend, conv, choice, 0);
    }
  }
}

void test_the_reference_on_a_worked_example() {
  Convolution conv;
  conv.filter.columns = {2, 2, 1};
  conv.filter.padding_mode = PaddingMode::reflect;
  conv.set_input({1, 1, 3, 1}, {0, 0, 1, 0}, 0, "test", Layout::nhwc);
  const Constants weights = {{10, 1}, {0.5}, {}};
  require(conv.reference({{1, 2, 3}}, weights) == Doubles{21.5, 23.5}, "forward");
  conv.filter.transposed = true;
  conv.filter.padding_mode = PaddingMode::zeros;
  conv.set_input({1, 1, 2, 1}, {0, 0, 1, 0}, 0, "test", Layout::nhwc);
  require(conv.reference({{1, 2}}, weights) == Doubles{1.5, 20.5, 2.5}, "transposed");
}

}  // namespace
}  // namespace mtlconv::test

int main(int argc, char** argv) {
  using namespace mtlconv::test;
  test_the_reference_on_a_worked_example();
  for (const auto& device : test_devices())
    test_every_setting_of_the_strips_and_thin_tiles(Access::backend(device));
  const int cases = argc > 1 ? std::atoi(argv[1]) : 40;
  test_kernels_take_slices_in_place(cases);
  for (const auto& device : test_devices()) {
    test_the_planner_copies_other_slices(Access::backend(device));
    test_outputs_with_places_of_their_own(Access::backend(device), cases);
  }
}
