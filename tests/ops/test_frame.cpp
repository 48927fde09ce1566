// usage: test_frame [CASES_FOR_EACH_KERNEL]
#include <numeric>

#include "ops/every_kernel.h"
#include "ops/frame.h"

int main(int argc, char** argv) {
  using namespace mtlconv::test;
  Frame bgr;
  bgr.pixels = 2, bgr.from_channels = 4, bgr.channels = 2, bgr.first = 2, bgr.step = -2;
  bgr.to_planes = true;
  Floats table(2 * Frame::kLevels);
  std::iota(table.begin(), table.end(), 0);
  require(bgr.reference({{1, 2, 3, 4, 5, 6, 7, 8}}, {table}) == Doubles{3, 7, 257, 261},
          "the reference is wrong");

  const auto draw = [](Random& random) {
    Frame frame;
    frame.dtype = mtlconv::DType(random.between(0, 1));
    frame.batch = random.between(1, 3), frame.pixels = random.among({1, 7, 64, 333, 4099});
    frame.from_channels = random.between(1, 4), frame.channels = random.between(1, 4);
    frame.step = frame.channels > frame.from_channels ? 0 : random.among({1, -1});
    frame.first = frame.step > 0 ? frame.from_channels - frame.channels : frame.from_channels - 1;
    frame.from_planes = random.one_in(2), frame.to_planes = random.one_in(2);
    return frame;
  };
  require(check_every_kernel<Frame>(argc > 1 ? std::atoi(argv[1]) : 200, draw).empty(),
          "a kernel never ran");
}
