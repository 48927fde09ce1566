// Runs a model a layer at a time beside the CPU. Both get the device's own operands, so a
// difference belongs to the layer that shows it.
#include <cmath>
#include <utility>

#include "api/models/state.h"
#include "api/ops/site.h"
#include "api/weights_format.h"
#include "base/range.h"
#include "graph/lower.h"
#include "ops/block.h"

namespace mtlconv {

using namespace detail;

namespace {

struct Outcome {
  Tensor result;
  std::string kernel;
};

// By the planner's choice and then, with `every_kernel`, by each other kernel that it could use.
std::vector<Outcome> run_alone(const Device& device, const Operation& op, const Node& node,
                               const std::vector<Tensor>& inputs, bool every_kernel = false) {
  Backend& backend = Access::backend(device);
  const Constants constants = node.all_constants();
  std::vector<Outcome> outcomes;
  std::set<std::pair<const Kernel*, bool>> tried;
  for (bool has_more = true; std::exchange(has_more, false);) {
    std::optional<Choice> last;
    const Program program = lower(op, [&](const Operation& part) {
      Choices choices = rank(backend, part);
      const auto is_new = [&](const Choice& choice) {
        return !tried.count({choice.kernel, choice.splits > 1});
      };
      std::stable_partition(choices.begin(), choices.end(), is_new);
      last = first_usable(backend, backend, part, choices, "check");
      has_more = every_kernel && is_new(*last);
      return compile(backend, backend, part, *last,
                     last->kernel->pack(*as_seen(part, *last), constants, *last, backend));
    });
    if (!tried.emplace(last->kernel, last->splits > 1).second) break;
    outcomes.push_back({Tensor(op.output().shape, op.dtype, device),
                        std::string(program.steps().at(0).pipeline->name)});
    encode_tensors(program, inputs, outcomes.back().result);
  }
  return outcomes;
}

Comparison compared(const Tensor& result, const std::vector<float>& expected) {
  const std::vector<float> actual = to_floats(on_host(result).view());
  Comparison row;
  row.largest = magnitudes_of(expected).largest_finite;
  // Below its smallest normal number, a type's error no longer shrinks with the values.
  const double scale = std::max(row.largest, result.dtype() == DType::float16 ? 0x1p-14 : 0x1p-100);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    const double difference = std::abs(double(actual[i]) - expected[i]) / scale;
    row.difference =
        std::max<double>(row.difference, std::isnan(difference) ? INFINITY : difference);
  }
  // More than a kernel's check allows, since an activation may hide the size of the sums.
  row.agrees = row.difference <= 5 * type_of(result.dtype()).tolerance;
  row.overflows_float16 = row.largest >= kHalfOverflow;
  return row;
}

// In float32 on the CPU, or by its reference if only other devices run it.
std::vector<float> expected_of(const Node& node, const std::vector<Tensor>& inputs) {
  const auto op = retyped(*node.op, DType::float32);
  std::vector<Tensor> copies;
  for (const Tensor& input : inputs)
    copies.push_back(to_device(input, DType::float32, cpu_device()));
  if (!node.as<Block>() || !rank(Access::backend(cpu_device()), *op).empty())
    return to_floats(on_host(run_alone(cpu_device(), *op, node, copies)[0].result).view());
  std::vector<Doubles> operands;
  for (const Tensor& copy : copies) {
    const std::vector<float> values = to_floats(on_host(copy).view());
    operands.emplace_back(values.begin(), values.end());
  }
  const Doubles exact = op->reference(operands, node.all_constants());
  return {exact.begin(), exact.end()};
}

struct Comparer {
  const Device device;
  const std::vector<ArrayView>& inputs;
  const std::vector<Port> ports;
  const bool every_kernel;
  std::vector<Comparison> rows = {};

  void run(const Graph& graph, bool only_blocks);
};

void Comparer::run(const Graph& graph, bool only_blocks) {
  std::vector<int> readers(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    for (const int source : node.inputs) ++readers[source];
  }
  std::vector<std::optional<Tensor>> values;
  for (const Node& node : graph.nodes) {
    const std::size_t id = values.size();
    if (node.is_literal()) {
      values.push_back(to_device({node.constants->front().data(), node.result.shape},
                                 node.result.dtype, device));
    } else if (!node.op) {
      values.push_back(to_device(inputs[id], node.result.dtype, device));
      if (only_blocks) continue;
      rows.push_back(compared(*values[id], to_floats(inputs[id])));
      rows.back().layers = ports[id].name;
    } else {
      std::vector<Tensor> own;
      for (const int source : node.inputs) {
        own.push_back(*values[source]);
        if (--readers[source] == 0) values[source].reset();
      }
      const bool counts = !only_blocks || node.as<Block>();
      const auto outcomes = run_alone(device, *node.op, node, own, every_kernel && counts);
      values.push_back(outcomes[0].result);
      check_interrupt();
      if (!counts) continue;
      const std::vector<float> expected = expected_of(node, own);
      for (const auto& [result, kernel] : outcomes) {
        rows.push_back(compared(result, expected));
        rows.back().layers = node.name, rows.back().kernel = kernel;
      }
    }
  }
}

}  // namespace

std::vector<Comparison> Model::compare(const std::vector<ArrayView>& inputs,
                                       const std::optional<Device>& device,
                                       bool every_kernel) const {
  Comparer comparer = {state_->device_or_default(device), inputs, this->inputs(), every_kernel};
  Graph graph = *state_->graph(shapes_of(inputs));
  comparer.run(graph, false);

  Backend& backend = Access::backend(comparer.device);
  if (backend.is_host) return comparer.rows;
  const Tunings none;
  const Gain gain = gain_on(backend, none);
  fuse_blocks(graph, [&](const Ops& before, const Ops& after) {
    const double seconds = gain(before, after);
    if (seconds <= (every_kernel ? -INFINITY : 0)) return 0.;
    try {
      first_usable(backend, backend, *after[0], rank(backend, *after[0]), "check");
    } catch (const NoUsableKernel&) {
      return 0.;  // As when the model is compiled.
    }
    return every_kernel ? double(before.size() - 1) : seconds;
  });
  const std::size_t unfused = graph.nodes.size();
  graph.prune();
  if (graph.nodes.size() < unfused) comparer.run(graph, true);
  return comparer.rows;
}

}  // namespace mtlconv
