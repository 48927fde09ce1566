// What a layer remembers. A route that is made again may upload weights, which encoding must not.
#include "api/routes.h"
#include "checks.h"

int main() {
  using namespace mtlconv;
  using namespace mtlconv::test;
  const float tap = 1;
  const Definition definition(Op::conv2d, {&tap, {1, 1, 1, 1}, DType::float32}, {}, {});
  Routes routes(definition);
  const Device cpu("cpu");
  const auto plan = [&](int width) { return routes.plan(cpu, {1, 1, width, 1}, DType::float32); };

  const auto first = plan(1);
  for (int width = 2; width <= 32; ++width) {
    plan(width);
    routes.find(Access::backend(cpu), cpu, {1, 1, width, 1}, {DType::float32, DType::float16});
  }
  require(plan(1) == first, "other kinds of call pushed out one of the last 32 shapes");
  for (int width = 2; width <= 33; ++width) plan(width);
  require(plan(1) != first, "a layer remembers shapes without limit");
}
