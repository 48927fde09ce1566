// Puts every transposition off until an op cannot do without it. Ops that work along any axes run
// in the order that their operands already have, and reshapes keep it. So the transpositions around
// an NCHW model's convolutions cancel, and a channel shuffle becomes one copy within each pixel.
#include <map>
#include <numeric>
#include <utility>

#include "graph/passes/editor.h"
#include "ops/concatenation.h"
#include "ops/normalize.h"
#include "ops/reduce.h"

namespace mtlconv::detail {
namespace {

Permutation natural(std::size_t rank) {
  Permutation order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Shape permuted(const Shape& shape, const Permutation& order) {
  Shape sizes;
  for (const int axis : order) sizes.push_back(shape[axis]);
  return sizes;
}

int place_of(int axis, const Permutation& order) {
  return int(std::find(order.begin(), order.end(), axis) - order.begin());
}

// A value of the old graph: a node of the new one, whose axes in memory are `order` of `shape`.
struct Held {
  int node;
  Shape shape;
  Permutation order = natural(shape.size());

  bool lies_as(const Permutation& other) const { return long_axes(order) == long_axes(other); }
  bool is_natural() const { return lies_as(natural(shape.size())); }
  Permutation long_axes(const Permutation& all) const {
    Permutation axes;
    std::copy_if(all.begin(), all.end(), std::back_inserter(axes),
                 [&](int axis) { return shape[axis] > 1; });
    return axes;
  }
};

class Carrier {
 public:
  explicit Carrier(const Graph& old) {
    made.input_count = old.input_count;
    for (const Node& node : old.nodes) {
      node_ = &node;
      held_.push_back(carried(node));
    }
    for (const auto& [id, shape] : old.outputs) {
      node_ = &old.nodes[id];
      made.outputs.push_back({plain(held_[id]), shape});
    }
  }

  Graph made;

 private:
  using Transposition = std::tuple<int, Shape, Permutation>;

  static Transposition transposition(const Held& value, const Permutation& order) {
    Permutation sources;
    for (const int axis : order) sources.push_back(place_of(axis, value.order));
    return {value.node, permuted(value.shape, value.order), sources};
  }

  // A node that has the value in this order.
  int arranged(const Held& value, const Permutation& order) {
    if (value.lies_as(order)) return value.node;
    const auto [known, is_new] = copies_.try_emplace(transposition(value, order));
    if (!is_new) return known->second;
    const auto& [id, shape, sources] = known->first;
    const Node& source = made.nodes[id];
    const Copy copy(shape, source.result.dtype, source.result.dtype, sources);
    if (!source.is_literal()) return known->second = made.add(Node(copy, {id}, node_->name));
    const std::vector<float>& elements = source.constants->front();
    const Doubles moved = copy.reference({Doubles(elements.begin(), elements.end())}, {});
    return known->second = made.add(Node::literal(copy.output(), {moved.begin(), moved.end()}));
  }

  int plain(const Held& value) { return arranged(value, natural(value.shape.size())); }

  // Axes that a reshape merges must be neighbours, in their order. The rest may stay where they
  // are.
  Held reshaped(const Held& value, const Shape& shape) {
    if (value.shape == shape) return value;
    if (value.is_natural()) return {value.node, shape};
    struct Run {
      Permutation from, to;
    };
    std::vector<Run> runs;
    std::vector<int> run_of(value.shape.size());
    Run moved;
    std::int64_t given = 1, wanted = 1;
    for (int i = 0, j = 0; i < int(value.shape.size()) || j < int(shape.size());) {
      if (i < int(value.shape.size()) && value.shape[i] == 1) {
        moved.from.push_back(i++);
      } else if (j < int(shape.size()) && shape[j] == 1) {
        moved.to.push_back(j++);
      } else if (given <= wanted) {
        if (given == wanted) runs.emplace_back();
        run_of[i] = int(runs.size()) - 1;
        runs.back().from.push_back(i), given *= value.shape[i++];
      } else {
        runs.back().to.push_back(j), wanted *= shape[j++];
      }
    }
    for (const int axis : value.long_axes(value.order)) {
      const Run run = std::exchange(runs[run_of[axis]], {});
      moved.from.insert(moved.from.end(), run.from.begin(), run.from.end());
      moved.to.insert(moved.to.end(), run.to.begin(), run.to.end());
    }
    return {arranged(value, moved.from), shape, moved.to};
  }

  std::vector<Held> operands() {
    std::vector<Held> all;
    for (const Operand& operand : node_->op->inputs()) {
      all.push_back(reshaped(held_[node_->inputs[all.size()]], operand.shape));
    }
    return all;
  }

  // That of some large operand, for which the least must be moved. In a tie, the one that a
  // convolution has left will suit the next.
  Permutation best_order(const std::vector<Held>& all, std::int64_t least_elements) const {
    std::vector<Permutation> orders;
    for (const Held& value : all) {
      const Node& source = made.nodes[value.node];
      if (!source.is_literal() && source.elements() >= least_elements)
        add_once(orders, value.order);
    }
    const Permutation usual = natural(all[0].shape.size());
    const auto cost = [&](const Permutation& order) {
      double elements = order == usual ? 0.5 : 0;
      for (const Held& value : all) {
        const bool is_free = value.lies_as(order) || made.nodes[value.node].is_literal() ||
                             copies_.count(transposition(value, order));
        elements += is_free ? 0 : element_count(value.shape);
      }
      return elements;
    };
    const auto cheaper = [&](const auto& a, const auto& b) { return cost(a) < cost(b); };
    return orders.empty() ? usual : *std::min_element(orders.begin(), orders.end(), cheaper);
  }

  // Only an op's first axis may take it past the size limit, so such an op stays as it is.
  static bool is_valid(const Operation& op) {
    try {
      return op.validate(), true;
    } catch (const std::invalid_argument&) {
      return false;
    }
  }

  // Adds the present node as `op`, which is for operands in `order`.
  std::optional<Held> run_as(const Operation& op, const std::vector<Held>& all,
                             const Permutation& order) {
    if (!is_valid(op)) return {};
    std::vector<int> inputs;
    for (const Held& value : all) inputs.push_back(arranged(value, order));
    return Held{made.add(Node(op, inputs, node_->name)), node_->result.shape, order};
  }

  std::optional<Held> carried(Elementwise op) {
    const std::vector<Held> all = operands();
    const Permutation order = best_order(all, node_->elements());
    op.shape = permuted(op.shape, order);
    for (Shape& operand : op.operands) operand = permuted(operand, order);
    return run_as(op, all, order);
  }

  std::optional<Held> carried(Concatenation op) {
    const std::vector<Held> all = operands();
    const Permutation order = best_order(all, 0);
    op.shape = permuted(op.shape, order), op.axis = place_of(op.axis, order);
    return run_as(op, all, order);
  }

  template <typename Op>
  std::optional<Held> carried_groups(Op op) {
    const std::vector<Held> all = operands();
    const Permutation& order = all[0].order;
    op.shape = permuted(op.shape, order);
    const unsigned axes = std::exchange(op.axes, 0);
    for (std::size_t i = 0; i < order.size(); ++i) op.axes |= (axes >> order[i] & 1) << i;
    return run_as(op, all, order);
  }

  std::optional<Held> carried(const Copy& copy) {
    const Held x = operands()[0];
    Copy op = copy;
    op.from = permuted(copy.from, x.order);
    Permutation order(copy.axes.size());
    for (int axis = 0; axis < int(order.size()); ++axis) {
      const int place = place_of(copy.axes[axis].source, x.order);
      order[place] = axis;
      (op.axes[place] = copy.axes[axis]).source = place;
    }
    if (!is_valid(op)) return {};
    return Held{copy.only_transposes() ? x.node : made.add(Node(op, {x.node}, node_->name)),
                node_->result.shape, order};
  }

  Held carried(Node node) {
    std::optional<Held> result;
    const auto* norm = node.as<Normalize>();
    if (const auto* op = node.as<Elementwise>()) result = carried(*op);
    if (const auto* op = node.as<Concatenation>()) result = carried(*op);
    if (const auto* op = node.as<Copy>()) result = carried(*op);
    if (const auto* op = node.as<Reduce>()) result = carried_groups(*op);
    if (norm && node.inputs.size() == 1) result = carried_groups(*norm);
    if (result) return *result;
    for (int& source : node.inputs) source = plain(held_[source]);
    return {made.add(std::move(node)), node_->result.shape};
  }

  const Node* node_ = nullptr;  // Of the old graph.
  std::vector<Held> held_;
  std::map<Transposition, int> copies_;
};

}  // namespace

void carry_layout(Graph& graph) { graph = Carrier(graph).made; }

}  // namespace mtlconv::detail
