// Every softmax and norm kernel of every device, on random values and on hard ones.
#include <cfloat>

#include "ops/groups.h"

using namespace mtlconv;
using namespace mtlconv::test;
using Kind = Normalize::Kind;

namespace {

void test_hard_softmax(Kind kind, const Shape& shape) {
  const auto op = grouped_op<Normalize>(kind, DType::float32, shape);
  const double least = kind == Kind::softmax ? 1e-9 : 1;
  check_values("a masked softmax", op, least, [&](Index i, Random& random) {
    const auto [group, place] = place_of(i, shape);
    return group == 0 || place < shape[1] * shape[3] * 3 / 4 ? (group == 1 ? -FLT_MAX : -INFINITY)
                                                             : random.value();
  });
  check_values("a softmax of huge logits", op, least, [&](Index i, Random& random) {
    const Index group = place_of(i, shape).first;
    return group == 0 ? 1e30f * random.value() : (group == 1 ? 1e5f : -1e5f) + 9 * random.value();
  });
  check_values("a softmax with a NaN or an infinity", op, least, [&](Index i, Random& random) {
    const auto [group, place] = place_of(i, shape);
    return place != 33 || group > 1 ? random.value() : group == 0 ? NAN : INFINITY;
  });
}

void test_hard_norms(const Shape& shape) {
  auto op = grouped_op<Normalize>(Kind::standardize, DType::float32, shape);
  op.eps = 1e-5f;
  check_values("a norm far from 0", op, 1, [&](Index i, Random& random) {
    return place_of(i, shape).first == 0 ? 12345.678f : 1e4f + random.value();
  });
  // Parts of a group differ, as random values' do not.
  check_values("the norm of a ramp", op, 1, [](Index i, Random&) { return float(i); });
  op.dtype = DType::float16;
  check_values("a norm whose sums pass float16's range", op, 1,
               [](Index, Random& random) { return 30000 + 30000 * random.value(); });
}

void test_first_uses() {
  auto op = grouped_op<Normalize>(Kind::softmax, DType::float16, {1, 1, 1, 12});
  check_first_use("a short softmax", op);
  op.shape = {100000, 1, 1, 12};
  check_first_use("many short rows", op);
  op.shape = {1, 1, 1, 1000000};
  check_first_use("a split softmax", op, /*splits=*/true);
  // With no eps, a sample's group of nearly equal values would magnify the rounding.
  op.kind = Kind::standardize, op.shape = {100000, 1, 1, 2};
  check_first_use("a plain norm", op);
  op.has_shift = true;
  check_first_use("a shift", op);
}

// The kernel for short rows has blocks of 204 rows of 10, which these fill exactly.
void test_samples_are_small() {
  const auto op = grouped_op<Normalize>(Kind::softmax, DType::float32, {204 * 65521, 1, 1, 10});
  for (const Device& device : test_devices()) {
    Backend& backend = Access::backend(device);
    if (backend.is_host) continue;
    for (Choice choice : rank(backend, op)) {
      const Index elements = element_count(sample_of(op, choice)->as<Normalize>().shape);
      require(elements < 1000000, choice.kernel->name, " has a sample of ", elements, " elements");
    }
  }
}

}  // namespace

int main() {
  test_first_uses();
  test_samples_are_small();
  const auto draw = [](Random& random) {
    return with_larger_groups(draw_normalize(random), random);
  };
  require(check_every_kernel<Normalize>(40, draw).empty(), "a kernel never ran");
  for (const Shape& shape : kHardShapes) {
    for (const Kind kind : {Kind::softmax, Kind::log_softmax}) test_hard_softmax(kind, shape);
    test_hard_norms(shape);
  }
}
