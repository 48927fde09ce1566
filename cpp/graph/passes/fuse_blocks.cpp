// Makes one Block of convolutions that only feed one another, with the gates or the mean before the
// first and the zeros around the last one's residual. A chain of them is cut where that gains the
// most.
#include "graph/passes/editor.h"
#include "ops/block.h"
#include "ops/copy.h"
#include "ops/reduce.h"

namespace mtlconv::detail {
namespace {

// Whether only convolution `id` reads its operand `index`, and as nothing else.
bool owns_operand(const Editor& graph, int id, std::size_t index) {
  const std::vector<int>& inputs = graph[id].inputs;
  return index < inputs.size() && graph.only_reader(inputs[index]) == id &&
         (inputs.size() == 1 || inputs[0] != inputs[1]);
}

// -1 if none can be in its block.
int layer_before(const Editor& graph, int id) {
  const int source = graph[id].inputs[0];
  const auto* conv = graph[source].as<Convolution>();
  const bool follows = conv && conv->has_form(Form::images) && !conv->has_residual &&
                       owns_operand(graph, id, 0) &&
                       conv->output().shape == graph[id].op->inputs()[0].shape;
  return follows ? source : -1;
}

std::optional<Link> gates_before(const Editor& graph, int id) {
  const auto link = owns_operand(graph, id, 0) ? graph.link(graph[id].inputs[0]) : std::nullopt;
  const Shape x = graph[id].op->inputs()[0].shape;
  const bool gates = link && link->code == Opcode::multiply && link->other >= 0 &&
                     link->shape == x && link->other_shape == Shape{x[0], 1, 1, x[3]};
  return gates ? link : std::nullopt;
}

// The pixels of each image, if convolution `id` takes their mean, and otherwise 0.
std::int64_t mean_before(const Editor& graph, int id) {
  const auto* mean = owns_operand(graph, id, 0) ? graph[graph[id].inputs[0]].as<Reduce>() : nullptr;
  if (!mean || mean->kind != Reduce::Kind::mean) return 0;
  const Reduce::Folded folded = mean->folded().value();
  const bool fits = graph[id].op->inputs()[0].shape == Shape{folded.outer, 1, 1, folded.inner};
  return fits && folded.width == 1 ? folded.rows : 0;
}

std::optional<Slice> zeros_around_residual(const Editor& graph, int id) {
  const auto* pad = owns_operand(graph, id, 1) ? graph[graph[id].inputs[1]].as<Copy>() : nullptr;
  const auto window = pad ? pad->channel_window() : std::nullopt;
  if (!window || pad->mode != PaddingMode::zeros || pad->fill != 0) return {};
  const bool pads = window->before <= 0 && window->after <= 0 &&
                    pad->axes.back().size == graph[id].result.shape.back();
  return pads ? std::optional(Slice{-window->before, -window->after}) : std::nullopt;
}

struct Candidate {
  std::vector<int> layers;
  std::optional<Link> gates;
  std::optional<Slice> zeros;
  std::int64_t averaged = 0;

  // The nodes whose work it does.
  std::vector<int> replaced(const Editor& graph) const {
    std::vector<int> all = layers;
    if (gates) all.insert(all.begin(), gates->node);
    if (averaged) all.insert(all.begin(), graph[layers[0]].inputs[0]);
    if (zeros) all.insert(all.end() - 1, graph[layers.back()].inputs[1]);
    return all;
  }

  Node node(const Editor& graph) const {
    const Node& last = graph[layers.back()];
    Block block;
    block.dtype = last.op->dtype, block.batch = last.op->batch;
    block.has_gates = gates.has_value(), block.residual_zeros = zeros.value_or(Slice());
    block.averaged = averaged;
    for (const int id : layers) block.layers.push_back(*graph[id].as<Convolution>());
    std::vector<int> inputs = {graph[layers[0]].inputs[0]};
    if (gates) inputs = {gates->x, gates->other};
    if (averaged) inputs = graph[inputs[0]].inputs;
    if (block.has_residual())
      inputs.push_back(zeros ? graph[last.inputs[1]].inputs[0] : last.inputs[1]);
    Node fused(block, inputs, {});
    for (const int id : layers) fused.layer_constants.push_back(graph[id].constants);
    for (const int id : replaced(graph)) fused.name = joint_name(fused.name, graph[id].name);
    return fused;
  }
};

// Every block that could end with convolution `id`.
std::vector<Candidate> candidates(const Editor& graph, int id) {
  std::vector<Candidate> all;
  const auto zeros = zeros_around_residual(graph, id);
  std::vector<int> layers;
  for (; id >= 0 && layers.size() < Block::kMostLayers; id = layer_before(graph, id)) {
    layers.insert(layers.begin(), id);
    const auto gates = gates_before(graph, id);
    if (layers.size() > 1) all.push_back({layers, {}, {}});
    if (gates) all.push_back({layers, gates, {}});
    if (zeros) all.push_back({layers, {}, zeros});
    if (const std::int64_t pixels = mean_before(graph, id)) all.push_back({layers, {}, {}, pixels});
    if (gates && zeros) all.push_back({layers, gates, zeros});
  }
  return all;
}

}  // namespace

void fuse_blocks(Graph& whole, const Gain& gain) {
  Editor graph(whole);
  // The best way to cut a chain as far as this layer, and the block with which it then ends.
  struct Cut {
    double gain = 0;
    std::optional<Candidate> last;
  };
  std::vector<Cut> cuts(graph.size());
  const auto gain_before = [&](int id) {
    const int before = layer_before(graph, id);
    return before < 0 ? 0 : cuts[before].gain;
  };
  for (int id = 0; id < graph.size(); ++id) {
    const auto* conv = graph[id].as<Convolution>();
    if (!conv || !conv->has_form(Form::images) || graph[id].home >= 0) continue;
    cuts[id].gain = gain_before(id);
    for (const Candidate& candidate : candidates(graph, id)) {
      Ops separate;
      for (const int each : candidate.replaced(graph)) separate.push_back(graph[each].op);
      const double total =
          gain(separate, {candidate.node(graph).op}) + gain_before(candidate.layers[0]);
      if (total > cuts[id].gain) cuts[id] = {total, candidate};
    }
    check_interrupt();
  }
  // A block's other layers lose their reader.
  for (int id = graph.size(); id-- > 0;) {
    if (cuts[id].last && graph.is_read(id)) graph.replace(id, cuts[id].last->node(graph));
  }
}

}  // namespace mtlconv::detail
