// Every conversion kernel of every device, also on slices of channels.
#include "ops/conversion.h"
#include "ops/every_kernel.h"

using namespace mtlconv;
using namespace mtlconv::test;

namespace {

Conversion draw(Random& random) {
  using Order = Conversion::Order;
  Conversion c;
  c.batch = random.between(1, 3);
  c.pixels = random.among({1, 1, 7, 32, 45});
  c.channels = random.among({1, 2, 3, 4, 6, 8, 32, 70});
  (random.one_in(2) ? c.from : c.to) = Order(random.between(0, 2));
  c.from_dtype = DType(random.between(0, 1));
  c.to_dtype = DType(random.between(0, 1));
  if (c.from == Order::nhwc) c.input_slices[0] = draw_slice(random);
  if (c.to == Order::nhwc) c.output_slice = draw_slice(random);
  return c;
}

}  // namespace

int main() {
  require(check_every_kernel<Conversion>(100, draw).empty(), "a kernel never ran");

  Conversion planar({1, 2, 2, 3}, Conversion::Order::nchw, Conversion::Order::nhwc, {}, {});
  planar.input_slices[0].after = 1;
  require_error("only an NHWC side", [&] { rank(*cpu::backend(), planar); });
}
