// The samples that stand for real ops in the first-use check. tests/metal plants mistakes for them.
#include "checks.h"
#include "gpu/idle_driver.h"
#include "ops/convolutions.h"
#include "ops/copy.h"
#include "ops/draws.h"
#include "runtime/first_use.h"

namespace mtlconv::test {
namespace {

void test_a_sample_is_small_and_takes_the_same_paths(const Backend& backend) {
  std::vector<double> works;
  for (unsigned seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const Convolution conv = seed % 4 ? draw_convolution(random, 16) : draw_any_rank(random, 8);
    const Choices choices = rank(backend, conv);
    for (const Choice& real : {choices[0], choices[random.between(0, int(choices.size()) - 1)]}) {
      Choice choice = real;
      const auto sample = sample_of(conv, choice);
      require(paths_of(*sample, choice) == paths_of(conv, real), "seed ", seed,
              " leaves the paths of ", real.kernel->name);
      works.push_back(sample->work());
    }
  }
  std::sort(works.begin(), works.end());
  require(works[works.size() / 2] < 2e5, "the median sample takes ", works[works.size() / 2]);
}

void test_vast_ops_have_small_samples(const Backend& backend) {
  constexpr int kVast = 1 << 27;
  const auto check = [&](const Operation& op) {
    for (Choice choice : rank(backend, op)) {
      const double work = sample_of(op, choice)->work();
      require(work <= 1e8, "a sample for ", choice.kernel->name, " takes ", work);
    }
  };
  check(Copy({Index{1} << 40}, DType::float32, DType::float16));
  Convolution sparse;  // Less padding at its end leaves it the same one window.
  sparse.filter.in_channels = 17, sparse.filter.out_channels = 32;
  sparse.filter.rows = {3, 2, 1}, sparse.filter.columns = {9, 1000, 24};
  sparse.set_input({2, 58, 150, 17}, Padding::same(), 0, "test", Layout::nhwc);
  check(sparse);
  Convolution extended;
  extended.filter.transposed = true;
  extended.set_input({2, 1, 1, 1}, 0, 1 << 15, "test", Layout::nhwc);
  check(extended);
  for (const bool transposed : {false, true}) {
    for (const Window window : {Window{3, kVast, 1}, Window{3, 1, kVast}, Window{kVast, 1, 1}}) {
      for (const int pad : {0, kVast / 4}) {
        Convolution conv;
        conv.filter.transposed = transposed;
        conv.filter.columns = window;
        conv.set_input({1000, 2, transposed ? 3 : 3 * kVast, 1}, {0, 0, pad, pad}, 0, "test",
                       Layout::nhwc);
        check(conv);
      }
    }
  }
}

void test_a_copys_sample_is_small_whatever_is_vast(const Backend& backend) {
  const auto check = [&](const Copy& op, unsigned seed) {
    for (const Choice& real : rank(backend, op)) {
      Choice choice = real;
      const auto sample = sample_of(op, choice);
      require(paths_of(*sample, choice) == paths_of(op, real) && sample->work() < 1e6, "seed ",
              seed, " has a sample of ", sample->work(), " for ", real.kernel->name);
    }
  };
  for (unsigned seed = 0; seed < 200; ++seed) {
    Random random(seed);
    Copy op = draw_copy(random);
    Copy::Axis& axis = op.axes[random.between(0, int(op.axes.size()) - 1)];
    Index& extent = op.from[axis.source];
    const Index more = Index{1 << 27} / op.largest() * extent / 8 * 8;
    switch (seed % 5) {
      case 0:
        extent += more;
        break;
      case 1:
        extent += more, axis.start += more;
        break;
      case 2:
        extent += more, axis.size += more;
        break;
      case 3:
        axis.size += more;
        break;
      case 4:
        axis.step *= more / extent, extent = more;
        break;
    }
    check(op, seed);
  }
}

// Its phases are merged for some sizes and not for others.
void test_a_sample_keeps_its_packing(const Backend& backend) {
  Convolution conv;
  conv.dtype = DType::float16;
  conv.filter = {true, 1024, 512, 1, {8, 2, 1}, {8, 2, 1}};
  conv.set_input({2, 32, 32, 1024}, 3, 0, "test", Layout::nhwc);
  for (Choice choice : rank(backend, conv)) {
    const auto sample = sample_of(conv, choice);
    Choices own;
    choice.kernel->offer(*sample, own);
    require(own.at(0).packing == choice.packing, choice.kernel->name, " would misread its weights");
  }
}

void test_a_callers_clamp_cannot_hide_the_sums(const Backend& backend) {
  Convolution conv;
  conv.filter.set_activation(Activation::clamp(100, 200));
  Choice choice = rank(backend, conv).at(0);
  const Filter sample = sample_of(conv, choice)->as<Convolution>().filter;
  require(sample.low < 0 && sample.high > 0 && sample.high < 2, sample.low, " to ", sample.high);
}

}  // namespace
}  // namespace mtlconv::test

int main() {
  using namespace mtlconv::test;
  const auto backend = idle_gpu();
  test_a_sample_is_small_and_takes_the_same_paths(backend);
  test_vast_ops_have_small_samples(backend);
  test_a_copys_sample_is_small_whatever_is_vast(backend);
  test_a_sample_keeps_its_packing(backend);
  test_a_callers_clamp_cannot_hide_the_sums(backend);
}
