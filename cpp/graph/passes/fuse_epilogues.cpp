// Gives a convolution the residual and the activation that follow it, and a norm its scale and
// shift. A fused node takes the place of the later one, and is met again there.
#include <cmath>

#include "base/range.h"
#include "graph/passes/editor.h"
#include "ops/convolution.h"
#include "ops/normalize.h"

namespace mtlconv::detail {
namespace {

// The epilogue's order is fixed: residual, slopes, clamp, smooth activation.
std::optional<Node> with_epilogue(const Editor& graph, Node node, Convolution conv,
                                  const Link& link) {
  Filter& filter = conv.filter;
  if (filter.smooth != Smooth::none) return {};
  if (link.takes_whole(Opcode::add) && !conv.has_residual && !filter.has_activation()) {
    conv.has_residual = true;
    node.inputs.push_back(link.other);
  } else if (link.code == Opcode::leaky_relu && !filter.has_activation()) {
    const auto slopes = graph.per_channel(link, filter.out_channels);
    if (!slopes || !magnitudes_of(*slopes).all_finite) return {};
    auto weights = std::make_shared<Constants>(*node.constants);
    (*weights)[kSlopes] = *slopes;
    filter.has_slopes = true, node.constants = weights;
  } else if (link.is(Opcode::maximum) && !std::isnan(link.number)) {
    for (float* bound : {&filter.low, &filter.high}) *bound = std::max(*bound, link.number);
  } else if (link.is(Opcode::minimum) && !std::isnan(link.number)) {
    for (float* bound : {&filter.low, &filter.high}) *bound = std::min(*bound, link.number);
  } else if (link.code >= Opcode::sigmoid && link.code <= Opcode::gelu) {
    filter.smooth = Smooth(int(link.code) - int(Opcode::softplus));
  } else {
    return {};
  }
  return Node(conv, node.inputs, {}, node.constants);
}

std::optional<Node> with_affine(Editor& graph, Node node, Normalize norm, const Link& link) {
  const bool scales = link.code == Opcode::multiply && !norm.has_scale;
  if (norm.kind != Normalize::Kind::standardize || norm.has_shift || link.other < 0) return {};
  if (!scales && link.code != Opcode::add) return {};
  const auto values = graph.per_channel(link, norm.channels());
  (scales ? norm.has_scale : norm.has_shift) = true;
  if (!values || norm.largest() >= kElementLimit) return {};
  node.inputs.push_back(graph.add(Node::literal(norm.inputs().back(), *values)));
  return Node(norm, node.inputs, {});
}

}  // namespace

void fuse_epilogues(Graph& whole) {
  Editor graph(whole);
  for (int id = 0; id < graph.size(); ++id) {
    const auto link = graph.link_after(id);
    if (!link || link->other == id) continue;
    std::optional<Node> fused;
    if (const auto* conv = graph[id].as<Convolution>()) {
      fused = with_epilogue(graph, graph[id], *conv, *link);
    } else if (const auto* norm = graph[id].as<Normalize>()) {
      fused = with_affine(graph, graph[id], *norm, *link);
    }
    if (!fused) continue;
    fused->name = graph.joint_name(id, link->node);
    graph.replace(link->node, std::move(*fused));
  }
}

}  // namespace mtlconv::detail
