// Finds layer and instance norms that are spelled out as (x - mean) / sqrt(mean((x - mean)^2) +
// eps). Apart, they take six launches, and their squares may overflow float16.
#include "graph/passes/editor.h"
#include "ops/normalize.h"
#include "ops/reduce.h"

namespace mtlconv::detail {
namespace {

// The mean that a link's other operand is made from, if that is broadcast back as it was taken.
const Reduce* mean_at(const Editor& graph, int id, const Link& link) {
  const auto* mean = graph[id].as<Reduce>();
  const bool fits = mean && mean->kind == Reduce::Kind::mean && mean->shape == link.shape &&
                    mean->groups_shape() == link.other_shape;
  return fits ? mean : nullptr;
}

// The x for which `id` is x less its mean, over the groups of `like`; or -1.
int centred(const Editor& graph, int id, const Reduce& like) {
  const auto link = graph.link(id);
  if (!link || link->code != Opcode::subtract || link->other < 0) return -1;
  const Reduce* mean = mean_at(graph, link->other, *link);
  const bool fits =
      mean && mean->shape == like.shape && mean->groups_shape() == like.groups_shape();
  return fits && graph[link->other].inputs[0] == link->x ? link->x : -1;
}

// The link under the root that `quotient` divides by.
std::optional<Link> under_root(const Editor& graph, const Link& quotient) {
  auto root = graph.link_before(quotient.other);
  if (root && quotient.code == Opcode::multiply) {
    if (root->is(Opcode::pow) && root->number == -0.5f) return graph.link_before(root->x);
    if (!root->is(Opcode::divide_into) || root->number != 1) return {};
    root = graph.link_before(root->x);
  } else if (quotient.code != Opcode::divide) {
    return {};
  }
  return root && root->is(Opcode::sqrt) ? graph.link_before(root->x) : std::nullopt;
}

}  // namespace

void recognize_norms(Graph& whole) {
  Editor graph(whole);
  for (int id = 0; id < graph.size(); ++id) {
    const auto quotient = graph.link(id);
    if (!quotient || quotient->other < 0) continue;
    const auto shifted = under_root(graph, *quotient);
    if (!shifted || !shifted->is(Opcode::add)) continue;
    if (!(shifted->number >= 0 && shifted->number < __builtin_inff())) continue;
    const Reduce* variance = mean_at(graph, shifted->x, *quotient);
    const auto square = variance ? graph.link(graph[shifted->x].inputs[0]) : std::nullopt;
    if (!square || !square->takes_whole(Opcode::multiply) || square->other != square->x) continue;
    const int x = centred(graph, quotient->x, *variance);
    if (x < 0 || x != centred(graph, square->x, *variance)) continue;

    Normalize norm;
    static_cast<Grouped&>(norm) = *variance;
    norm.kind = Normalize::Kind::standardize, norm.eps = shifted->number;
    graph.replace(id, Node(norm, {x}, graph[id].name));
  }
}

}  // namespace mtlconv::detail
