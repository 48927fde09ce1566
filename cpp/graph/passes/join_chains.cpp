// Joins an elementwise node to the one that alone reads it, so that a chain is one pass over
// memory.
#include "graph/passes/editor.h"

namespace mtlconv::detail {
namespace {

// False unless it has no operand that repeats along only some axes.
bool reshape_chain(Elementwise& op, const Shape& shape) {
  const auto is_flat = [&](const Shape& each) {
    return each == op.shape || element_count(each) == 1;
  };
  if (!std::all_of(op.operands.begin(), op.operands.end(), is_flat)) return false;
  for (Shape& operand : op.operands) operand = operand == op.shape ? shape : Shape(shape.size(), 1);
  op.shape = shape;
  return true;
}

// The chain of node `source`, and then that of `id`.
std::optional<Node> joined(const Editor& graph, int source, int id) {
  Elementwise first = *graph[source].as<Elementwise>(), second = *graph[id].as<Elementwise>();
  if (graph[source].elements() != graph[id].elements() || second.largest() >= kElementLimit)
    return {};
  if (first.shape != second.shape && !reshape_chain(first, second.shape) &&
      !reshape_chain(second, first.shape)) {
    return {};
  }
  const std::vector<int>& given = graph[id].inputs;
  const auto reads_source = [&](const Instruction& step) {
    return step.reads() && step.source < FROM_NUMBER && given[step.source] == source;
  };
  std::vector<Instruction>& steps = second.steps;
  if (steps.size() > 1 && !reads_source(steps[0]) && reads_source(steps[1])) {
    mirror_first_step(steps);
  }
  if (reads_source(steps[0])) steps.erase(steps.begin());

  // The first chain's result is saved for the steps that read it, which leaves them no save of
  // their own.
  const auto last_read = std::find_if(steps.rbegin(), steps.rend(), reads_source).base();
  const auto saves = [](const Instruction& step) { return step.code == Opcode::save; };
  if (std::any_of(steps.begin(), last_read, saves)) return {};
  if (last_read != steps.begin()) first.steps.push_back({Opcode::save});

  std::vector<int> inputs = graph[source].inputs;
  for (Instruction step : steps) {
    if (reads_source(step)) {
      step.source = FROM_SAVED;
    } else if (step.reads() && step.source < FROM_NUMBER) {
      const int node = given[step.source];
      const Shape& shape = second.operands[step.source];
      std::size_t i = 0;
      while (i < inputs.size() && (inputs[i] != node || first.operands[i] != shape)) ++i;
      if (i == inputs.size()) inputs.push_back(node), first.operands.push_back(shape);
      step.source = int(i);
    } else if (!step.reads()) {
      step.source = FROM_NUMBER;
    }
    first.steps.push_back(step);
  }
  if (inputs.size() > kMostInputs || first.steps.size() > MOST_INSTRUCTIONS) return {};
  return Node(first, inputs, graph.joint_name(source, id));
}

}  // namespace

void join_chains(Graph& whole) {
  Editor graph(whole);
  for (int id = 0; id < graph.size(); ++id) {
    if (!graph[id].as<Elementwise>()) continue;
    for (std::size_t i = 0; i < graph[id].inputs.size();) {
      const int source = graph[id].inputs[i++];
      if (graph.only_reader(source) != id || !graph[source].as<Elementwise>()) continue;
      // What both had read may now have one reader.
      if (auto node = joined(graph, source, id)) graph.replace(id, std::move(*node)), i = 0;
    }
  }
}

}  // namespace mtlconv::detail
