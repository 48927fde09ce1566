// Every conversion kernel of every device.
#include "ops/conversion.h"
#include "ops/every_kernel.h"

using namespace mtlconv;
using namespace mtlconv::test;

namespace {

Conversion draw(Random& random) {
  Conversion c;
  c.batch = random.between(1, 3);
  c.pixels = random.among({1, 1, 7, 32, 45});
  c.channels = random.among({1, 2, 3, 4, 6, 8, 32, 70});
  c.to_slices = random.one_in(2);
  c.from_dtype = DType(random.between(0, 1));
  c.dtype = DType(random.between(0, 1));
  return c;
}

}  // namespace

int main() { require(check_every_kernel<Conversion>(100, draw).empty(), "a kernel never ran"); }
