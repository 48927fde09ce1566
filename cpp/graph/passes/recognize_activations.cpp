// Finds SiLU, hard-swish and GELU where an exporter has spelled them out. Each is x times a gate of
// x, so the order of the products and the place of the constants do not matter.
#include <cmath>

#include "graph/passes/editor.h"

namespace mtlconv::detail {
namespace {

// Exporters round a sixth and the root of a half to six or seven digits.
bool is_near(double value, double wanted) { return std::abs(value / wanted - 1) < 2e-6; }

// Moves `id` back over scales and shifts by numbers, as far as `stop`, and returns what they do.
Affine skip_affine(const Editor& graph, int& id, int stop, bool with_shifts) {
  Affine all;
  for (int steps = 0; id != stop && steps < 4; ++steps) {
    const auto link = graph.link_before(id);
    const auto affine =
        link && link->other < 0 ? Affine::of(link->code, link->number) : std::nullopt;
    if (!affine || (affine->shift != 0 && !with_shifts)) break;
    all = affine->then(all);
    id = link->x;
  }
  return all;
}

struct Gated {
  Opcode activation;
  double scale;
};

// What x times `gate` is.
std::optional<Gated> gated(const Editor& graph, int x, int gate) {
  const Affine outer = skip_affine(graph, gate, x, true);
  auto core = graph.link_before(gate);
  if (!core) return {};
  float high = 0;
  if (core->is(Opcode::minimum) || core->is(Opcode::maximum)) {
    const auto first = graph.link_before(core->x);
    if (!first) return {};
    const Link& lower = core->is(Opcode::maximum) ? *core : *first;
    const Link& upper = core->is(Opcode::maximum) ? *first : *core;
    if (!lower.is(Opcode::maximum) || !upper.is(Opcode::minimum) || lower.number != 0) return {};
    high = upper.number, core = first;
  }
  const Affine inner = skip_affine(graph, core->x, x, true);
  if (core->x != x) return {};
  if (high > 0 && outer.shift == 0 && is_near(inner.scale * 6, high) &&
      is_near(inner.shift * 2, high)) {
    return Gated{Opcode::hardswish, outer.scale * high};
  }
  if (inner.shift != 0) return {};
  if (core->is(Opcode::sigmoid) && inner.scale == 1 && outer.shift == 0)
    return Gated{Opcode::silu, outer.scale};
  if (core->is(Opcode::erf) && is_near(inner.scale, std::sqrt(0.5)) && outer.scale == outer.shift) {
    return Gated{Opcode::gelu, 2 * outer.scale};
  }
  return {};
}

}  // namespace

void recognize_activations(Graph& whole) {
  Editor graph(whole);
  // From the end, so that a pattern starts with its last scale.
  for (int id = graph.size() - 1; id >= 0; --id) {
    auto product = graph.is_read(id) ? graph.link(id) : std::nullopt;
    if (!product) continue;
    double scale = 1;
    if (product->is(Opcode::multiply) || product->is(Opcode::divide)) {
      scale = Affine::of(product->code, product->number)->scale;
      product = graph.link_before(product->x);
    }
    if (!product || !product->takes_whole(Opcode::multiply)) continue;
    for (auto [x, gate] :
         {std::pair(product->x, product->other), std::pair(product->other, product->x)}) {
      const double before = skip_affine(graph, x, -1, false).scale;
      const auto found = gated(graph, x, gate);
      const double rest = found ? scale * before * found->scale : 0;
      if (!std::isnormal(float(rest))) continue;
      Node node = one_step(graph[id], x, found->activation);
      if (!is_near(rest, 1)) node = one_step(node, graph.add(node), Opcode::multiply, float(rest));
      graph.replace(id, std::move(node));
      break;
    }
  }
}

}  // namespace mtlconv::detail
