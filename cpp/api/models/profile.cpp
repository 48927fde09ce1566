// Times each launch of a model against what its device can do.
#include "api/models/state.h"
#include "base/elements.h"
#include "ops/convolution.h"
#include "ops/copy.h"
#include "runtime/trial.h"

namespace mtlconv {

using namespace detail;

namespace {

// The best rate of `amount` over ever larger ops, until one is long enough to fill the device. No
// table can say it for every device, nor for data that stays in a cache.
template <typename Make>
double best_rate(Backend& backend, double (Operation::*amount)() const, Make make) {
  double best = 0, seconds = 0;
  for (int scale = 1; scale <= 4096 && seconds < 3e-4; scale *= 4) {
    const auto op = make(scale);
    Trial trial(backend, op);
    const Choice choice = first_usable(backend, backend, op, rank(backend, op), "profile");
    const Program program = trial.compile(choice);
    trial.run(program), trial.wait();
    seconds = trial.time(program, 1, 0);
    for (int round = 0; round < 3; ++round)
      seconds = std::min(seconds, trial.time(program, seconds, 1e-3));
    best = std::max(best, (op.*amount)() / seconds);
  }
  return best;
}

std::vector<double> time_steps(Backend& backend, const Compiled& compiled) {
  const Graph& graph = *compiled.graph;
  std::vector<std::shared_ptr<Buffer>> kept = {backend.allocate(compiled.arena_bytes)};
  std::vector<const Buffer*> inputs, outputs;
  for (int id = 0; id < graph.input_count; ++id) {
    const DType dtype = graph.nodes[id].result.dtype;
    const auto values = stored_as(random_values(graph.nodes[id].elements(), dtype, id), dtype);
    inputs.push_back(kept.emplace_back(backend.upload(values.data(), values.size())).get());
  }
  for (const auto& output : graph.outputs) {
    outputs.push_back(kept.emplace_back(backend.allocate(graph.nodes[output.node].bytes())).get());
  }
  const auto encode = [&](const Program& program) {
    backend.encode_all(program, inputs.data(), outputs.data(), kept[0].get());
  };
  encode(compiled.program);
  backend.wait(*outputs[compiled.last_output]);

  // The steps run in their order, so each finds real operands. A GPU's clock is too coarse for one
  // short launch.
  const std::vector<Step>& steps = compiled.program.steps();
  std::vector<double> seconds(steps.size(), INFINITY);
  for (int round = 0; round < (backend.is_host ? 7 : 3); ++round) {
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const int runs =
          backend.is_host || round == 0 ? 1 : int(std::clamp(5e-4 / seconds[i], 1., 32.));
      Program program;
      for (int run = 0; run < runs; ++run) program.add(steps[i]);
      seconds[i] = std::min(seconds[i], backend.time([&] { encode(program); }) / runs);
    }
    check_interrupt();
  }
  return seconds;
}

}  // namespace

std::vector<Launch> Model::profile(const Shapes& shapes,
                                   const std::optional<Device>& device) const {
  const Device chosen = state_->device_or_default(device);
  Backend& backend = Access::backend(chosen);
  const auto compiled = state_->compiled(backend, chosen, state_->complete(shapes));
  const std::vector<double> seconds = time_steps(backend, *compiled);
  const double bytes_per_second = best_rate(backend, &Operation::bytes, [](int scale) {
    return Copy({16384 * scale}, DType::float32, DType::float32);
  });
  const double multiplies_per_second = best_rate(backend, &Operation::multiplies, [&](int scale) {
    Convolution product;
    product.dtype = dtype();
    product.filter.in_channels = product.filter.out_channels = scale < 64 ? 128 : 1024;
    product.in_width = product.out_width = scale < 64 ? 48 * scale : 12 * scale;
    return product;
  });

  const std::vector<Node>& nodes = compiled->graph->nodes;
  std::vector<double> totals(nodes.size());
  for (std::size_t i = 0; i < seconds.size(); ++i) totals[compiled->step_nodes[i]] += seconds[i];
  std::vector<Launch> launches;
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    const Node& node = nodes[compiled->step_nodes[i]];
    double bytes = node.op ? node.op->bytes() : 2. * node.bytes();
    if (node.as<Convolution>())
      bytes += (*node.constants)[kTaps].size() * size_of(node.result.dtype);
    for (const auto& each : node.layer_constants)
      bytes += (*each)[kTaps].size() * size_of(node.result.dtype);
    if (const auto* copy = node.as<Copy>())
      bytes = std::min(bytes,
                       1. * node.elements() * (size_of(copy->dtype) + size_of(copy->from_dtype)));
    const double least = std::max(bytes / bytes_per_second,
                                  node.op ? node.op->multiplies() / multiplies_per_second : 0);
    launches.push_back({node.op ? node.name : "output",
                        std::string(compiled->program.steps()[i].pipeline->name), seconds[i],
                        std::min(least / totals[compiled->step_nodes[i]], 1.)});
  }
  return launches;
}

}  // namespace mtlconv
