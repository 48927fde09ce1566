// The step of a stream, at every turn of its ring.
// usage: test_stream [CASES_FOR_EACH_KERNEL]
#include "ops/convolutions.h"
#include "ops/every_kernel.h"

namespace mtlconv::test {
namespace {

StreamStep draw_step(Random& random) {
  const Convolution conv = draw_convolution(random, 3);
  StreamStep step;
  step.dtype = conv.dtype, step.filter = conv.filter, step.batch = random.between(1, 3);
  step.filter.rows = {}, step.filter.padding_mode = PaddingMode::zeros;
  step.gives = StreamStep::Gives(random.between(0, 1));
  step.channels_first = random.one_in(3);
  step.length = random.between(1, 12), step.kept = random.between(0, step.length);
  step.head = random.between(0, 2 * step.length - 1);
  step.frames = random.among({0, 1, 1, 2, 15}), step.count = random.among({0, 1, 1, 3, 9});
  step.first = random.between(-step.kept - (step.filter.transposed ? 0 : 3), 3);
  step.spacing = random.among({1, 1, 3});
  return step;
}

// So that an application with a budget for each frame meets no first-use check after its first.
void test_a_running_stream_keeps_its_paths() {
  Random random(0);
  for (int i = 0; i < 50; ++i) {
    StreamStep step = draw_step(random);
    const Paths before = step.paths();
    step.head = random.between(0, 2 * step.length - 1), step.kept = step.length, ++step.first;
    require(step.paths() == before, "step ", i, " takes new paths");
  }
}

}  // namespace
}  // namespace mtlconv::test

int main(int argc, char** argv) {
  using namespace mtlconv::test;
  test_a_running_stream_keeps_its_paths();
  const int cases = argc > 1 ? std::atoi(argv[1]) : 40;
  require(check_every_kernel<StreamStep>(5 * cases, draw_step).empty(), "a kernel never ran");
}
