// Every reduction kernel of every device, on random values and on hard ones.
#include "ops/groups.h"

using namespace mtlconv;
using namespace mtlconv::test;
using Kind = Reduce::Kind;

namespace {

void test_hard_values(const Shape& shape) {
  const auto op = [&](Kind kind, DType dtype) { return grouped_op<Reduce>(kind, dtype, shape); };
  for (const Kind kind : {Kind::sum, Kind::max, Kind::min}) {
    check_values("a NaN or an infinity", op(kind, DType::float32), 1, [&](Index i, Random& random) {
      const auto [group, place] = place_of(i, shape);
      return place != 33 ? random.value() : group == 0 ? NAN : group == 1 ? INFINITY : -INFINITY;
    });
  }
  // A zero that pads a short turn would win these.
  check_values("the largest of negative values", op(Kind::max, DType::float32), 0,
               [](Index, Random& random) { return random.value() - 2; });
  check_values("the least of infinities", op(Kind::min, DType::float16), 0,
               [](Index, Random&) { return INFINITY; });
  check_values("a mean whose sum passes float16's range", op(Kind::mean, DType::float16), 0,
               [](Index, Random& random) { return 60000 + 5000 * random.value(); });
  check_values("a norm whose squares pass float16's range", op(Kind::norm, DType::float16), 0,
               [](Index, Random& random) { return 1000 * random.value(); });
}

void test_first_uses() {
  const auto mean = [](const Shape& shape) {
    return grouped_op<Reduce>(Kind::mean, DType::float16, shape);
  };
  check_first_use("a short mean", mean({1, 1, 1, 12}));
  check_first_use("a large team", mean({1, 1, 1, 500}));
  check_first_use("a second turn", mean({1, 1, 1, 100000}));
  check_first_use("a split mean", mean({1, 1, 1, 100000000}), /*splits=*/true);
  check_first_use("a second strip", mean({1, 49, 100000, 1}));
}

}  // namespace

int main() {
  test_first_uses();
  const auto draw = [](Random& random) { return with_larger_groups(draw_reduce(random), random); };
  require(check_every_kernel<Reduce>(60, draw).empty(), "a kernel never ran");
  for (const Shape& shape : kHardShapes) test_hard_values(shape);
  // One running sum in float32 would be off by 0.4%.
  check_values("a long sum", grouped_op<Reduce>(Kind::sum, DType::float32, {1, 1, 1, 500000}), 0,
               [](Index, Random&) { return 0.1f; });
}
