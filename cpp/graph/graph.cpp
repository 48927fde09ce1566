#include "graph/graph.h"

#include <cmath>

#include "ops/convolution.h"
#include "ops/copy.h"
#include "ops/resize.h"

namespace mtlconv::detail {
namespace {

bool has_sizes(const Node& node, const std::vector<double>& sizes) {
  if (!node.constants) return sizes.empty();
  return std::equal(sizes.begin(), sizes.end(), node.constants->begin(), node.constants->end(),
                    [](double size, const auto& values) { return size == values.size(); });
}

bool constants_fit(const Node& node) {
  if (!node.op) return !node.constants || has_sizes(node, {double(node.elements())});
  if (const auto* conv = node.as<Convolution>()) {
    const Filter& f = conv->filter;
    const double outputs = f.out_channels;
    return has_sizes(
        node, {outputs * f.planes.size * f.rows.size * f.columns.size * f.group_inputs(), outputs,
               f.has_slopes * outputs});
  }
  const auto* resize = node.as<Resize>();
  if (!resize) return has_sizes(node, {});
  const auto within = [&](const std::vector<float>& places, std::int64_t size) {
    return std::all_of(places.begin(), places.end(), [&](float at) {
      return at >= 0 && at <= size - 1 && (resize->linear || at == std::floor(at));
    });
  };
  return has_sizes(node, {double(resize->out_height), double(resize->out_width)}) &&
         within((*node.constants)[0], resize->in_height) &&
         within((*node.constants)[1], resize->in_width);
}

}  // namespace

Node::Node(const Operation& operation, std::vector<int> sources, std::string label,
           SharedConstants values)
    : op(operation.clone()),
      result(operation.output()),
      inputs(std::move(sources)),
      constants(std::move(values)),
      name(std::move(label)) {}

Node::Node(Operand value, SharedConstants elements)
    : result(std::move(value)), constants(std::move(elements)) {}

Node Node::literal(Operand value, std::vector<float> elements) {
  auto constants = std::make_shared<Constants>();
  constants->push_back(std::move(elements));
  return Node(std::move(value), std::move(constants));
}

Constants Node::all_constants() const {
  Constants all = constants ? *constants : Constants();
  for (const auto& each : layer_constants) all.insert(all.end(), each->begin(), each->end());
  return all;
}

int Graph::add(Node node) {
  if (nodes.size() >= kMostNodes)
    refuse("model", "it has more than the limit of ", kMostNodes, " nodes");
  nodes.push_back(std::move(node));
  return int(nodes.size()) - 1;
}

std::vector<Shape> Graph::input_shapes() const {
  std::vector<Shape> shapes;
  for (int id = 0; id < input_count; ++id) shapes.push_back(nodes[id].result.shape);
  return shapes;
}

void Graph::validate() const {
  const auto fits = [&](int source, int before, const Shape& shape) {
    return source >= 0 && source < before && nodes[source].elements() == element_count(shape);
  };
  const int count = int(nodes.size());
  if (input_count < 0 || input_count > count)
    refuse("graph", "it has too few nodes for its inputs");
  for (int id = 0; id < count; ++id) {
    const Node& node = nodes[id];
    check_countable("graph", "a value", node.result.shape);
    if (node.op) node.op->validate();
    const auto operands = node.op ? node.op->inputs() : std::vector<Operand>();
    const bool has_operands = std::equal(node.inputs.begin(), node.inputs.end(), operands.begin(),
                                         operands.end(), [&](int source, const Operand& operand) {
                                           return fits(source, id, operand.shape) &&
                                                  nodes[source].result.dtype == operand.dtype;
                                         });
    if (!has_operands || !constants_fit(node) ||
        (id < input_count) != (!node.op && !node.constants)) {
      refuse("graph", "node ", id, " does not fit its operands or its weights");
    }
  }
  for (const auto& [node, shape] : outputs) {
    check_countable("graph", "an output", shape);
    if (!fits(node, count, shape)) refuse("graph", "an output does not fit its node");
  }
}

void Graph::prune() {
  std::vector<bool> needed(nodes.size());
  std::vector<int> stack;
  for (const Output& output : outputs) stack.push_back(output.node);
  while (!stack.empty()) {
    const int id = stack.back();
    stack.pop_back();
    if (!needed[id]) stack.insert(stack.end(), nodes[id].inputs.begin(), nodes[id].inputs.end());
    needed[id] = true;
  }

  std::vector<Node> kept;
  std::vector<int> places(nodes.size(), -1);
  // Only late nodes are met before their turn, and their chains are short.
  const std::function<int(int)> place = [&](int id) {
    if (places[id] >= 0) return places[id];
    for (int& source : nodes[id].inputs) source = place(source);
    kept.push_back(std::move(nodes[id]));
    return places[id] = int(kept.size()) - 1;
  };
  for (int id = 0; id < int(nodes.size()); ++id) {
    if (needed[id] || id < input_count) place(id);
  }
  for (Output& output : outputs) output.node = places[output.node];
  for (Node& node : kept) node.home = node.home < 0 ? -1 : places[node.home];
  nodes = std::move(kept);
}

std::unique_ptr<Operation> retyped(const Operation& op, DType dtype) {
  auto other = op.clone();
  other->dtype = dtype;
  if (auto* copy = dynamic_cast<Copy*>(other.get())) copy->from_dtype = dtype;
  return other;
}

void Graph::retype(DType dtype) {
  for (Node& node : nodes) {
    node.result.dtype = dtype;
    if (node.op) node.op = retyped(*node.op, dtype);
  }
}

}  // namespace mtlconv::detail
