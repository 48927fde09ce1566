// Runs a 1-D depthwise layer on (N, C, L) as that lies, in place of two transpositions around it.
#include "graph/passes/editor.h"
#include "ops/convolution.h"
#include "ops/copy.h"

namespace mtlconv::detail {
namespace {

// Whether it transposes each of some matrices of these sides.
bool turns_matrices(const Node& node, std::int64_t rows, std::int64_t columns) {
  const auto* copy = node.as<Copy>();
  if (!copy || !copy->only_transposes() || !copy->is_dense() || node.home >= 0) return false;
  std::vector<int> sources;
  for (const Copy::Axis& axis : copy->axes) {
    if (axis.size > 1) sources.push_back(axis.source);
  }
  const std::size_t count = sources.size();
  if (count < 2) return false;
  std::swap(sources[count - 2], sources[count - 1]);
  return std::is_sorted(sources.begin(), sources.end()) && copy->from[sources[count - 2]] == rows &&
         copy->from[sources[count - 1]] == columns;
}

}  // namespace

void keep_channels_first(Graph& whole, const Gain& gain) {
  Editor graph(whole);
  for (int id = 0; id < graph.size(); ++id) {
    const auto* given = graph[id].as<Convolution>();
    if (!given || !given->suits_channels_first() || given->has_residual) continue;
    Convolution conv = *given;
    const int before = graph[id].inputs[0], after = graph.only_reader(id);
    if (after < 0 || graph.only_reader(before) != id ||
        !turns_matrices(graph[before], conv.filter.in_channels, conv.in_width) ||
        !turns_matrices(graph[after], conv.out_width, conv.filter.out_channels)) {
      continue;
    }
    conv.channels_first = true;
    Node node(conv, graph[before].inputs, graph[id].name, graph[id].constants);
    if (gain({graph[before].op, graph[id].op, graph[after].op}, {node.op}) > 0) {
      graph.replace(after, std::move(node));
    }
  }
}

}  // namespace mtlconv::detail
