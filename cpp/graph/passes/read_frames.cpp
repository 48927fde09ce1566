// Gives each input that comes as bytes a Frame, which also does the work of the nodes after it that
// only scale each channel, choose among the channels, or move them to or from planes.
#include <utility>

#include "graph/passes/editor.h"
#include "ops/copy.h"
#include "ops/frame.h"

namespace mtlconv::detail {
namespace {

// The elements from one index of an axis to the next.
std::int64_t stride_of(const Shape& shape, std::size_t axis) {
  return element_count({shape.begin() + axis + 1, shape.end()});
}

struct FrameReader {
  Frame frame;
  std::vector<float> table;

  explicit FrameReader(const Operand& input) {
    const auto& [shape, dtype] = input;
    const auto is_few = [](std::int64_t size) { return size > 1 && size <= Frame::kMostChannels; };
    const std::size_t rank = shape.size();
    frame.dtype = dtype, frame.pixels = element_count(shape);
    if (rank >= 3 && (is_few(shape.back()) || is_few(shape[rank - 3]))) {
      frame.from_planes = frame.to_planes = !is_few(shape.back());
      frame.channels = frame.from_channels = frame.to_planes ? shape[rank - 3] : shape.back();
      frame.batch = element_count({shape.begin(), shape.end() - 3});
      frame.pixels /= frame.batch * frame.channels;
    }
    for (std::int64_t i = 0; i < frame.channels * Frame::kLevels; ++i)
      table.push_back(float(i % Frame::kLevels));
  }

  // In a view of the value so far; -1 if it has none.
  int channel_axis(const Shape& shape) const {
    for (std::size_t axis = 0; axis < shape.size() && frame.channels > 1; ++axis) {
      if (shape[axis] == frame.channels &&
          stride_of(shape, axis) == (frame.to_planes ? frame.pixels : 1))
        return int(axis);
    }
    return -1;
  }

  // Both return whether they have taken the node on.
  bool take(const Editor& graph, const Node& node, const Elementwise& op, int x) {
    const int axis = channel_axis(op.shape);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const std::int64_t count = element_count(op.operands[i]);
      const bool is_per_channel = count == 1 || (axis >= 0 && count == op.operands[i][axis]);
      if (node.inputs[i] == x ? !op.is_whole(i)
                              : !graph[node.inputs[i]].is_literal() || !is_per_channel)
        return false;
    }
    if (!op.exactly({})) return false;
    for (std::size_t entry = 0; entry < table.size(); ++entry) {
      std::array<float, kMostInputs> values = {};
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        const Node& source = graph[node.inputs[i]];
        values[i] = node.inputs[i] == x
                        ? table[entry]
                        : source.constants->front()[entry / Frame::kLevels % source.elements()];
      }
      table[entry] = *op.exactly(values);
    }
    return true;
  }

  bool take(const Copy& copy) {
    const int axis = channel_axis(copy.from);
    if (axis < 0 || copy.from_dtype != copy.dtype) return false;
    Copy::Axis own;
    std::int64_t stride = 0;
    int previous = -1;
    for (std::size_t i = 0; i < copy.axes.size(); ++i) {
      const Copy::Axis& each = copy.axes[i];
      if (each.source == axis) {
        own = each, stride = stride_of(copy.output().shape, i);
      } else if (!copy.is_whole(each) ||
                 (each.size > 1 && std::exchange(previous, each.source) > each.source)) {
        return false;
      }
    }
    if (copy.pads(own) || own.size > Frame::kMostChannels ||
        (stride != 1 && stride != frame.pixels))
      return false;
    std::vector<float> chosen;
    for (std::int64_t c = 0; c < own.size; ++c) {
      const auto first = table.begin() + (own.start + c * own.step) * Frame::kLevels;
      chosen.insert(chosen.end(), first, first + Frame::kLevels);
    }
    table = chosen;
    frame.first += own.start * frame.step, frame.step *= own.size > 1 ? own.step : 0;
    frame.channels = own.size, frame.to_planes = stride > 1;
    return true;
  }
};

}  // namespace

void read_frames(Graph& whole, const std::vector<bool>& are_bytes, bool takes_nodes) {
  for (int input = 0; input < int(are_bytes.size()); ++input) {
    if (!are_bytes[input] || whole.nodes[input].elements() == 0) continue;
    const Editor graph(whole);
    FrameReader reader(graph[input].result);
    std::string name = "input";
    int last = input;
    for (int next; takes_nodes && (next = graph.only_reader(last)) >= 0; last = next) {
      const auto* chain = graph[next].as<Elementwise>();
      const auto* copy = graph[next].as<Copy>();
      if (!(chain ? reader.take(graph, graph[next], *chain, last) : copy && reader.take(*copy)))
        break;
      name = joint_name(name, graph[next].name);
    }
    const int made = graph.size();
    for (Node& node : whole.nodes) std::replace(node.inputs.begin(), node.inputs.end(), last, made);
    for (auto& output : whole.outputs) output.node = output.node == last ? made : output.node;
    whole.add(
        Node(reader.frame, {input}, name, std::make_shared<Constants>(Constants{reader.table})));
    whole.nodes[input].result.dtype = DType::uint8;
    whole.prune();
  }
}

}  // namespace mtlconv::detail
