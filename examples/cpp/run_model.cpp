// Runs a saved model on a flat grey input, and prints the range of each result:
//   python -m mtlconv convert model.onnx model.mtlconv && run_model model.mtlconv
#include <mtlconv/mtlconv.h>

#include <algorithm>
#include <cstdio>
#include <numeric>

namespace {

std::int64_t elements(const mtlconv::Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2) throw std::invalid_argument("usage: run_model MODEL.mtlconv");
  mtlconv::ModelOptions options;
  options.dtype = mtlconv::DType::float32;
  const auto model = mtlconv::Model::load(arguments[1], options);
  const mtlconv::ModelPlan plan = model.plan();
  std::printf("%zu launches on %s\n", plan.launches, plan.device.c_str());

  std::vector<std::vector<float>> arrays;
  std::vector<mtlconv::ArrayView> inputs;
  for (const mtlconv::Port& port : model.inputs()) {
    inputs.push_back({arrays.emplace_back(elements(*port.shape), 0.5f).data(), *port.shape});
  }
  for (const mtlconv::HostArray& result : model(inputs)) {  // The only wait.
    const auto* values = static_cast<const float*>(result.data.get());
    const auto [low, high] = std::minmax_element(values, values + elements(result.shape));
    if (low != values + elements(result.shape)) std::printf("from %g to %g\n", *low, *high);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
