// Every resize kernel of every device.
#include "ops/draws.h"
#include "ops/values.h"

using namespace mtlconv;
using namespace mtlconv::test;

namespace {

// A quarter of them are gathers.
Resize draw(Random& random) {
  Resize op = draw_resize(random);
  if (!random.one_in(4)) return op;
  op.in_width = op.out_width = 1, op.channels = random.among({1, 3, 8, 64, 301});
  return op;
}

// In order or not, and often whole, so that a neighbour has no weight.
Floats draw_coordinates(Random& random, Index inputs, Index outputs, bool linear) {
  Floats at(outputs);
  for (float& one : at) {
    one =
        linear ? random.between(0, 3 * int(inputs - 1)) / 3.f : random.between(0, int(inputs - 1));
  }
  if (random.one_in(2)) std::sort(at.begin(), at.end());
  return at;
}

}  // namespace

int main() {
  for (const int width : {600, 601}) {
    Resize image;
    image.batch = 8, image.channels = 3, image.linear = true;
    image.in_height = image.in_width = 300, image.out_height = image.out_width = width;
    check_first_use(image);
  }

  require(check_every_kernel<Resize>(50, draw).empty(), "a kernel never ran");
  for (unsigned seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const Resize op = draw(random);
    const Constants at = {draw_coordinates(random, op.in_height, op.out_height, op.linear),
                          draw_coordinates(random, op.in_width, op.out_width, op.linear)};
    const double tolerance = op.dtype == DType::float16 ? 1e-3 : 1e-6;
    check_values(op, {with_special_values(op.inputs()[0], random, 16)}, at, 0,
                 op.linear ? tolerance : 0);
  }
}
