// Times every promising choice for the layers that fit_costs.py lists, and prints the fitted table.
// usage: fit_costs [DEVICE] < LAYERS
#include <iostream>

#include "api/access.h"
#include "fit.h"
#include "ops/convolution.h"
#include "runtime/first_use.h"
#include "runtime/trial.h"

using namespace mtlconv;
using namespace mtlconv::gpu;

namespace {

constexpr double kHopelessRatio = 4;

std::istream& operator>>(std::istream& in, Convolution& conv) {
  Filter& filter = conv.filter;
  int is_half = 0;
  in >> is_half >> filter.transposed >> filter.groups >> conv.batch;
  in >> conv.in_height >> conv.in_width >> filter.in_channels;
  in >> conv.out_height >> conv.out_width >> filter.out_channels;
  in >> filter.rows.size >> filter.rows.stride >> filter.rows.dilation >> conv.pad_top;
  in >> filter.columns.size >> filter.columns.stride >> filter.columns.dilation >> conv.pad_left;
  conv.dtype = is_half ? DType::float16 : DType::float32;
  return in;
}

Measured measure(Backend& backend, const Operation& op) {
  Measured measured = {op.clone(), {}};
  Trial trial(backend, op);
  const Choices choices = rank(backend, op);
  for (Choice choice : choices) {
    if (choice.seconds > kHopelessRatio * choices[0].seconds) break;
    if (obstacle(backend, op, choice, false, true)) continue;
    const Program program = trial.compile(choice);
    trial.run(program);
    choice.seconds = trial.time(program, choice.seconds, 2e-4);
    choice.seconds = std::min(choice.seconds, trial.time(program, choice.seconds, 5e-4));
    measured.choices.push_back(choice);
  }
  return measured;
}

void report(const char* table, Score score) {
  std::printf("%s: estimates miss by %.2fx, and the first choice takes %.3fx the fastest's time\n",
              table, score.error, score.regret);
}

}  // namespace

int main(int argc, char** argv) try {
  const Device device = argc > 1 ? Device(argv[1]) : Device();
  auto* backend = dynamic_cast<GpuBackend*>(&Access::backend(device));
  if (!backend) throw std::invalid_argument(device.name() + " is not a GPU, and has no table");
  std::vector<Measured> all;
  for (Convolution conv; std::cin >> conv;) all.push_back(measure(*backend, conv));

  std::cout << device.info().at(0).second << ", " << all.size() << " layers\n";
  const Machine before = backend->machine;
  report("present table", score(*backend, all));
  fit(*backend, all);
  report("fitted table", score(*backend, all));
  std::printf("/*cores=*/%g\n", before.cores);
  for (const auto& [name, constant] : kFitted) {
    std::printf("/*%s=*/%.3g  // was %.3g\n", name, backend->machine.*constant, before.*constant);
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
