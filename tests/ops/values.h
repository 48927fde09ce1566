// Runs an op's kernels on chosen values, such as NaN and the infinities, and on its sample.
#pragma once

#include <iomanip>

#include "ops/every_kernel.h"
#include "runtime/first_use.h"

namespace mtlconv::test {

// Each kernel must pass its first-use check, on a small sample with the same paths. Tests start
// with this, so that tests/metal/test_first_use.py can plant mistakes for it to find.
inline void check_first_use(const Operation& op) {
  for (const Device& device : test_devices()) {
    Backend& backend = Access::backend(device);
    if (backend.is_host) continue;
    for (Choice choice : rank(backend, op)) {
      const auto failure = obstacle(backend, op, choice, /*may_check=*/true, /*warn=*/false);
      require(!failure, failure.value_or(""));
      const auto sample = sample_of(op, choice);
      require(sample->work() < 2e5 && paths_of(*sample, choice) == paths_of(op, choice),
              choice.kernel->name, " has no small sample");
    }
  }
}

// Mostly from -1 to 1.
inline Doubles with_special_values(const Operand& operand, Random& random, int rarity) {
  constexpr double kSpecial[] = {NAN, INFINITY, -INFINITY};
  Doubles values(element_count(operand.shape));
  for (double& value : values) {
    value = random.one_in(rarity) ? kSpecial[random.between(0, 2)] : random.value(operand.dtype);
  }
  return values;
}

// Each result must be the reference's NaN or infinity, or within `relative` or `absolute` of it.
inline void check_values(const Operation& op, const std::vector<Doubles>& inputs,
                         const Constants& constants, double relative, double absolute) {
  const Doubles expected = op.reference(inputs, constants);
  for (const Device& device : test_devices()) {
    Backend& backend = Access::backend(device);
    std::vector<std::shared_ptr<Buffer>> buffers;
    Inputs bound = {};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto bytes = stored_as({inputs[i].begin(), inputs[i].end()}, op.dtype);
      bound[i] = buffers.emplace_back(backend.upload(bytes.data(), bytes.size())).get();
    }
    for (const Choice& choice : rank(backend, op)) {
      // NaN may be right here, so the poison is a number.
      auto bytes = stored_as(Floats(expected.size(), -12345), op.dtype);
      const auto output = backend.upload(bytes.data(), bytes.size());
      const auto packed = choice.kernel->pack(op, constants, choice, backend);
      const Program program = compile(backend, backend, op, choice, packed);
      backend.encode(program, bound, *output);
      backend.download(*output, bytes.data());
      for (std::size_t i = 0; i < expected.size(); ++i) {
        const double actual = element(bytes.data(), op.dtype, i), want = expected[i];
        const double error = std::abs(actual - want);
        require(std::isnan(want) ? std::isnan(actual)
                : std::isinf(rounded(float(want), op.dtype))
                    ? actual == want * INFINITY
                    : error <= std::max(relative * std::abs(want), absolute),
                std::setprecision(9), "element ", i, " is ", actual, ", not ", want, ", on ",
                backend.name, " in these steps:\n", program);
      }
    }
  }
}

}  // namespace mtlconv::test
