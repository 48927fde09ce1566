// Runs the first-use check of an op's kernels. tests/metal/test_first_use.py plants mistakes for
// it.
#pragma once

#include "api/access.h"
#include "checks.h"
#include "runtime/first_use.h"

namespace mtlconv::test {

// Each kernel's first choice, or its first that splits, must pass on a small sample.
inline void check_first_use(const char* path, const Operation& op, bool splits = false) {
  for (const Device& device : test_devices()) {
    Backend& backend = Access::backend(device);
    if (backend.is_host) continue;
    std::set<const Kernel*> seen;
    for (Choice choice : rank(backend, op)) {
      if (choice.threads > choice.kernel->build(op)) continue;
      if ((choice.splits > 1) != splits || !seen.insert(choice.kernel).second) continue;
      const auto failure = obstacle(backend, op, choice, /*may_check=*/true, /*warn=*/false);
      require(!failure, path, ": ", failure.value_or(""));
      require(sample_of(op, choice)->work() < 5e6, path, ": ", choice.kernel->name,
              " has a large sample");
    }
    require(!seen.empty(), path, ": nothing is offered");
  }
}

}  // namespace mtlconv::test
