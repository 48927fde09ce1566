// Every matrix product kernel of every device.
#include "ops/draws.h"
#include "ops/every_kernel.h"
#include "ops/first_uses.h"

using namespace mtlconv;
using namespace mtlconv::test;

int main() {
  MatMul product;
  product.rows = product.depth = product.columns = 8;
  check_first_use("one block", product);
  product.rows = 5000;
  check_first_use("a second block", product);
  product.depth = 1003;
  check_first_use("an odd depth", product);

  // Half have a side that takes several of the largest blocks, or steps of the longest pipeline.
  const auto draw = [](Random& random) {
    MatMul op = draw_matmul(random);
    Index* const sizes[] = {&op.rows, &op.depth, &op.columns};
    if (random.one_in(2)) *sizes[random.between(0, 2)] = random.among({128, 197, 264});
    return op;
  };
  require(check_every_kernel<MatMul>(30, draw).empty(), "a kernel never ran");
}
