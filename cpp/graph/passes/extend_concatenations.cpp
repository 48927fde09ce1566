// A concatenation that starts with the parts of an earlier one reads that instead. Otherwise the
// copies of a densely connected block grow with the square of its layers.
#include <map>

#include "graph/passes/passes.h"
#include "ops/concatenation.h"

namespace mtlconv::detail {

void extend_concatenations(Graph& graph) {
  // Numbers each list of parts, from that of the list without its last: the axis, a node, a shape.
  std::map<std::tuple<std::size_t, int, int, Shape>, std::size_t> lists;
  std::map<std::size_t, int> joined;  // The latest node that has exactly that list.
  for (int id = 0; id < int(graph.nodes.size()); ++id) {
    const Node node = graph.nodes[id];
    const auto* op = node.as<Concatenation>();
    if (!op) continue;
    const std::vector<Operand> parts = op->inputs();
    std::size_t list = 0, shared = 0;
    int earlier = -1;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (joined.count(list)) earlier = joined[list], shared = i;
      list = lists.try_emplace({list, op->axis, node.inputs[i], parts[i].shape}, lists.size() + 1)
                 .first->second;
    }
    joined[list] = id;
    if (shared < 2) continue;
    Concatenation rest = *op;
    rest.lengths.erase(rest.lengths.begin(), rest.lengths.begin() + shared - 1);
    rest.lengths[0] = graph.nodes[earlier].result.shape[op->axis];
    std::vector<int> inputs(node.inputs.begin() + shared - 1, node.inputs.end());
    inputs[0] = earlier;
    graph.nodes[id] = Node(rest, inputs, node.name);
  }
}

}  // namespace mtlconv::detail
