// Every Copy kernel of every device.
#include "ops/draws.h"
#include "ops/every_kernel.h"

using namespace mtlconv;
using namespace mtlconv::test;

namespace {

// Axes that fill several tiles or boxes, or that whole vectors fit.
Copy draw_permutation(Random& random) {
  for (;;) {
    Shape shape(random.between(2, random.one_in(3) ? 5 : 3));
    for (auto& size : shape) size = random.among({2, 3, 4, 8, 12, 33, 64, 68, 131, 260, 1500});
    if (element_count(shape) > 20000) continue;
    Permutation order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    for (int i = int(order.size()) - 1; i > 0; --i)
      std::swap(order[i], order[random.between(0, i)]);
    const DType given = draw_dtype(random);
    return Copy(shape, given, draw_dtype(random), order);
  }
}

// Tiling, and padding with any step, which may miss the input altogether.
Copy draw_padding(Random& random) {
  for (;;) {
    Copy op = draw_copy(random);
    op.mode = PaddingMode(random.between(0, 4)), op.fill = 0.1f;
    for (Copy::Axis& axis : op.axes) {
      const int extent = int(op.from[axis.source]);
      if (random.one_in(2)) continue;
      axis = {axis.source, extent * random.between(1, 3)};
      if (random.one_in(2)) continue;
      axis.start = random.between(-2 * extent, 2 * extent), axis.step = random.between(-3, 3);
    }
    if (op.largest() < 20000) return op;
  }
}

Copy draw(Random& random) {
  Copy op = random.one_in(2)   ? draw_copy(random)
            : random.one_in(2) ? draw_permutation(random)
                               : draw_padding(random);
  if (random.one_in(3)) op.input_slices[0] = draw_slice(random);
  if (random.one_in(3)) op.output_slice = draw_slice(random);
  return op;
}

}  // namespace

int main(int argc, char** argv) {
  const int count = argc > 1 ? std::stoi(argv[1]) : 150;
  require(check_every_kernel<Copy>(count, draw).empty(), "a kernel never ran");
}
