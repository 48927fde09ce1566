// Every pooling kernel of every device.
#include "ops/draws.h"
#include "ops/values.h"

using namespace mtlconv;
using namespace mtlconv::test;

namespace {

// Half of them have the windows for which there are special kernels.
Pooling draw(Random& random) {
  Pooling op = draw_pooling(random);
  if (random.one_in(2)) return op;
  const int stride = random.between(1, 2), size = random.between(2, 3);
  const bool is_large = stride == 1 && size == 2;
  for (Pooling::Side* side : {&op.rows, &op.columns}) {
    const Window w = side->window = {is_large ? random.between(1, 14) : size, stride, 1};
    // With a whole window of padding, one is empty.
    side->before = random.between(0, w.size), side->after = random.between(0, w.size);
    side->inputs = std::max(w.size - side->before - side->after, 1) + random.between(0, 11);
    const int slack = side->before + side->inputs + side->after - w.size;
    side->outputs = (slack + random.between(0, stride - 1)) / stride + 1;
  }
  return op;
}

}  // namespace

int main() {
  for (const int size : {4, 5, 13}) {
    Pooling image;
    image.batch = 8, image.channels = 64, image.kind = Pooling::Kind::average;
    image.rows = image.columns = {{size}, 90, 90, (size - 1) / 2, size / 2};
    check_first_use(image);
  }

  require(check_every_kernel<Pooling>(30, draw).empty(), "a kernel never ran");
  for (unsigned seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const Pooling op = draw(random);
    const int rarity = 4 * op.rows.window.size * op.columns.window.size;
    const double tolerance = op.dtype == DType::float16 ? 1e-3 : 1e-6;
    check_values(op, {with_special_values(op.inputs()[0], random, rarity)}, {}, 0,
                 op.kind == Pooling::Kind::max ? 0 : tolerance);
  }
}
