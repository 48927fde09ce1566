// What the tests of reductions and norms share.
#pragma once

#include "ops/draws.h"
#include "ops/every_kernel.h"
#include "ops/first_uses.h"

namespace mtlconv::test {

// With an axis for each of (outer, rows, inner, width).
template <typename Op>
Op grouped_op(typename Op::Kind kind, DType dtype, const Shape& folded) {
  Op op;
  op.kind = kind, op.dtype = dtype, op.shape = folded, op.axes = 0b1010;
  return op;
}

// Now and then, gives an op two runs of axes, or groups that take a threadgroup several turns.
template <typename Op>
Op with_larger_groups(Op op, Random& random) {
  if (random.one_in(2)) return op;
  op.axes = 0b1010;
  do {
    op.shape = {random.among({1, 2, 7}), random.among({1, 1, 5, 49, 700}),
                random.among({1, 1, 3, 8, 36}), random.among({1, 1, 2, 10, 16, 77, 600, 9000})};
  } while (element_count(op.shape) > 30000);
  return op;
}

// Checks each result by itself, where the input's element i is `value(i, random)`. Each kernel runs
// its first choice, and its first that splits the groups. Errors are a share of the result, or of
// `least` if that is larger.
template <typename Value>
void check_values(const char* what, const Grouped& op, double least, Value value) {
  Random random(1);
  Floats x(element_count(op.shape));
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = rounded(value(i, random), op.dtype);
  const Doubles expected = op.reference({Doubles(x.begin(), x.end())}, {});
  const double tolerance = op.dtype == DType::float32 ? 2e-5 : 1e-3;

  for (const Device& device : test_devices()) {
    Backend& backend = Access::backend(device);
    const auto input = backend.upload(stored_as(x, op.dtype).data(), x.size() * size_of(op.dtype));
    std::set<std::pair<const Kernel*, bool>> seen;
    for (const Choice& choice : rank(backend, op)) {
      if (!seen.emplace(choice.kernel, choice.splits > 1).second) continue;
      // No NaN, which may be the right result.
      auto bytes = stored_as(Floats(expected.size(), -12345), op.dtype);
      const auto output = backend.upload(bytes.data(), bytes.size());
      const Program program =
          compile(backend, backend, op, choice, choice.kernel->pack(op, {}, choice, backend));
      backend.encode(program, {input.get()}, *output);
      backend.download(*output, bytes.data());
      for (std::size_t i = 0; i < expected.size(); ++i) {
        const double got = element(bytes.data(), op.dtype, i);
        const double want = rounded(float(expected[i]), op.dtype);
        const bool agrees =
            std::isfinite(want)
                ? std::abs(got - want) <= tolerance * std::max(std::abs(want), least)
                : got == want || (std::isnan(got) && std::isnan(want));
        require(agrees, what, " is wrong on ", backend.name, ": element ", i, " is ", got, ", not ",
                want, ", in these steps:\n", program);
      }
    }
  }
}

// Groups that lie along memory and across it, long enough to be split, and short rows.
inline const Shape kHardShapes[] = {{3, 1, 1, 2100}, {1, 700, 4, 1}, {3, 1, 1, 40}};

// The group and the place in it of element i, for one of those.
inline std::pair<Index, Index> place_of(Index i, const Shape& folded) {
  return folded[1] == 1 ? std::pair(i / folded[3], i % folded[3])
                        : std::pair(i % folded[2], i / folded[2]);
}

}  // namespace mtlconv::test
