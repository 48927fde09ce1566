// Checks an op's kernels against its reference, with the output poisoned first.
#pragma once

#include "api/access.h"
#include "checks.h"
#include "ops/block.h"
#include "ops/stream_step.h"
#include "runtime/trial.h"

namespace mtlconv::test {

inline void check_choice(Backend& backend, const Operation& op, const Choice& choice,
                         unsigned seed) {
  Trial trial(backend, op);
  require(trial.agrees(trial.result(choice), trial.reference()), "seed ", seed, " is wrong on ",
          backend.name, ", in these steps:\n", trial.compile(choice));
}

// Often dense, and otherwise at any alignment.
inline Slice draw_slice(Random& random) {
  if (random.one_in(4)) return {};
  return {random.among({0, 1, 2, 4, 8, 8, 16, 19}), random.among({0, 0, 1, 2, 4, 8, 8, 24})};
}

// Runs each of the test devices' kernels for `Op` on `count` ops from `draw(random)` that it takes.
// With a name, `only` that kernel runs. Returns the names of those that took none. The planner's
// own choice runs too, so that a slice which no kernel takes goes through its copies.
template <typename Op, typename Draw>
std::vector<std::string> check_every_kernel(int count, Draw draw, const char* only = nullptr) {
  std::vector<std::string> idle;
  for (const Device& device : test_devices()) {
    Backend& backend = Access::backend(device);
    std::map<std::string, int> runs;
    for (const auto& kernel : backend.kernels) {
      if (kernel->kind != typeid(Op) || (only && kernel->name != only)) continue;
      int left = count;
      for (unsigned seed = 0; seed < 15000 && left > 0; ++seed) {
        Random random(seed);
        const Op op = draw(random);
        op.validate();
        Choices choices;
        kernel->offer(op, choices);
        if (choices.empty()) continue;
        check_choice(backend, op, choices[random.between(0, int(choices.size()) - 1)], seed);
        --left;
      }
      runs[kernel->name] += count - left;
    }
    require(!runs.empty(), backend.name, " has no kernel for this op");
    for (const auto& [name, times] : runs) {
      std::cout << backend.name << ' ' << name << ": " << times << " ops\n";
      if (times == 0) idle.push_back(name);
    }
    for (int seed = 0; seed < count && !only; ++seed) {
      Random random(seed);
      const Op op = draw(random);
      // Only a block or a stream's step may have no kernel.
      const Choices choices = rank(backend, op);
      if ((typeid(Op) != typeid(Block) && typeid(Op) != typeid(StreamStep)) || !choices.empty())
        check_choice(backend, op, choices.at(0), seed);
    }
  }
  return idle;
}

}  // namespace mtlconv::test
