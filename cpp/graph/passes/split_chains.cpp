// Gives each step of an elementwise chain a node of its own, which is the form that the other
// passes match. join_chains undoes it for whatever they leave.
#include <utility>

#include "graph/passes/editor.h"

namespace mtlconv::detail {

void split_chains(Graph& graph) {
  for (int id = 0, count = int(graph.nodes.size()); id < count; ++id) {
    const Node whole = graph.nodes[id];
    const auto* chain = whole.as<Elementwise>();
    if (!chain || chain->steps.size() <= 2 || chain->steps[0].source == FROM_NUMBER) continue;
    const auto is_plain = [](const Instruction& step) { return step.code > Opcode::select; };
    if (!std::all_of(chain->steps.begin() + 1, chain->steps.end(), is_plain)) continue;

    int value = whole.inputs[chain->steps[0].source];
    Shape shape = chain->operands[chain->steps[0].source];
    for (std::size_t i = 1; i < chain->steps.size(); ++i) {
      Elementwise op = *chain;
      op.operands = {std::exchange(shape, op.shape)};
      op.steps = {{Opcode::load, 0}, chain->steps[i]};
      std::vector<int> inputs = {value};
      const int source = std::exchange(op.steps[1].source, FROM_NUMBER);
      if (op.steps[1].reads() && source != FROM_NUMBER) {
        op.operands.push_back(chain->operands[source]);
        inputs.push_back(whole.inputs[source]);
        op.steps[1].source = 1;
      }
      Node part(op, inputs, whole.name);
      if (i + 1 < chain->steps.size()) {
        value = graph.add(std::move(part));
      } else {
        graph.nodes[id] = std::move(part);
      }
    }
  }
}

}  // namespace mtlconv::detail
