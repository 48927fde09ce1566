#include "graph/passes/editor.h"

namespace mtlconv::detail {

std::optional<Affine> Affine::of(Opcode code, double b) {
  if (code == Opcode::add) return Affine{1, b};
  if (code == Opcode::subtract) return Affine{1, -b};
  if (code == Opcode::subtract_from) return Affine{-1, b};
  if (code == Opcode::multiply) return Affine{b, 0};
  if (code == Opcode::divide) return Affine{1 / b, 0};
  return {};
}

Editor::Editor(Graph& graph) : graph_(graph), readers_(graph.nodes.size()) {
  for (int id = 0; id < size(); ++id) count(id, 1);
  for (const auto& output : graph.outputs) readers_[output.node].count += 2;
}

// A node that loses its last reader no longer counts as one itself.
void Editor::count(int reader, int change) {
  for (std::vector<int> stack = {reader}; !stack.empty();) {
    reader = stack.back();
    stack.pop_back();
    std::vector<int> sources = graph_.nodes[reader].inputs;
    std::sort(sources.begin(), sources.end());
    sources.erase(std::unique(sources.begin(), sources.end()), sources.end());
    for (const int source : sources) {
      readers_[source].sum += change * reader;
      if ((readers_[source].count += change) == 0) stack.push_back(source);
    }
  }
}

int Editor::add(Node node) {
  const int id = graph_.add(std::move(node));
  readers_.emplace_back();
  count(id, 1);
  return id;
}

void Editor::replace(int id, Node node) {
  // The new sources are counted first, so that those which stay never seem unread.
  std::swap(graph_.nodes[id], node);
  count(id, 1);
  std::swap(graph_.nodes[id], node);
  count(id, -1);
  graph_.nodes[id] = std::move(node);
}

std::optional<Link> Editor::link(int id, int x) const {
  const Node& node = graph_.nodes[id];
  const auto* op = node.as<Elementwise>();
  if (!op || op->steps.size() != 2 || op->steps[0].source == FROM_NUMBER) return {};
  const Instruction& step = op->steps[1];
  const int first = op->steps[0].source, second = step.reads() ? step.source : FROM_NUMBER;
  const auto suits = [&](int operand) {
    const int source = node.inputs[operand];
    return op->is_whole(operand) && (x < 0 ? !graph_.nodes[source].is_literal() : source == x);
  };
  const auto made = [&](int operand, Opcode code, int other) {
    Link link = {id, node.inputs[operand], code, step.number, -1, op->shape, {}};
    if (other != FROM_NUMBER)
      link.other = node.inputs[other], link.other_shape = op->operands[other];
    return link;
  };
  if (suits(first)) return made(first, step.code, second);
  if (second == FROM_NUMBER || !suits(second) || mirrored(step.code) == Opcode::load) return {};
  return made(second, mirrored(step.code), first);
}

std::optional<Link> Editor::link_after(int x) const {
  return only_reader(x) < 0 ? std::nullopt : link(only_reader(x), x);
}

std::optional<Link> Editor::link_before(int id) const {
  return only_reader(id) < 0 ? std::nullopt : link(id);
}

std::optional<std::vector<float>> Editor::per_channel(const Link& link,
                                                      std::int64_t channels) const {
  if (link.other < 0) return std::vector<float>(channels, link.number);
  if (!graph_.nodes[link.other].is_literal()) return {};
  std::size_t axis = 0;
  while (axis < link.shape.size() && link.other_shape[axis] == 1) ++axis;
  if (channels % element_count({link.shape.begin() + axis, link.shape.end()}) != 0) return {};
  const std::vector<float>& elements = graph_.nodes[link.other].constants->front();
  std::vector<float> values(channels);
  for (std::int64_t c = 0; c < channels; ++c) {
    values[c] = elements[broadcast_index(c, link.shape, link.other_shape)];
  }
  return values;
}

std::string Editor::joint_name(int first, int second) const {
  return detail::joint_name(graph_.nodes[first].name, graph_.nodes[second].name);
}

std::string joint_name(const std::string& a, const std::string& b) {
  constexpr std::size_t kLongest = 1000;
  const bool ends_alike = a.size() >= b.size() && a.compare(a.size() - b.size(), b.size(), b) == 0;
  return ends_alike || a.size() > kLongest ? a : a.empty() ? b : a + " + " + b;
}

Node one_step(const Node& like, int x, Opcode code, float number) {
  Elementwise op;
  op.dtype = like.result.dtype, op.shape = like.result.shape, op.operands = {op.shape};
  op.steps = {{Opcode::load, 0}, {code, FROM_NUMBER, number}};
  return Node(op, {x}, like.name);
}

}  // namespace mtlconv::detail
