// The fit finds its way back to the table from which the times were made.
#include "gpu/idle_driver.h"
#include "ops/convolutions.h"
#include "tools/fit.h"

int main() {
  using namespace mtlconv::test;
  using namespace mtlconv::gpu;
  auto backend = idle_gpu();
  const Machine published = backend.machine;
  backend.machine.instructions *= 3;
  backend.machine.launch_seconds *= 7;
  std::vector<Measured> all;
  for (unsigned seed = 0; all.size() < 12; ++seed) {
    Random random(seed);
    const Convolution conv = draw_convolution(random, 16);
    if (conv.filter.depthwise()) all.push_back({conv.clone(), rank(backend, conv)});
  }
  require(score(backend, all).error == 1 && score(backend, all).regret == 1, "the true table errs");

  backend.machine = published;
  const double before = score(backend, all).error;
  fit(backend, all);
  const double after = score(backend, all).error;
  require(before > 1.3 && after < 1.03, "the error went from ", before, " to ", after);
}
