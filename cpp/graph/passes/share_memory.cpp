// Drops the copies of concatenations and splits. A part is written straight into its place in the
// whole, or read from there, if every op that touches it has a kernel for that, and that gains.
#include <utility>

#include "graph/arena.h"
#include "graph/passes/passes.h"
#include "ops/concatenation.h"

namespace mtlconv::detail {
namespace {

// A dense operand starts on a multiple of 16 bytes.
constexpr std::int64_t kAlignedElements = 8;
// Each attempt to move a value asks about all of them.
constexpr std::size_t kMostReaders = 32;
// A part keeps the whole alive. One under this share of it may do so only for a few more nodes.
constexpr std::size_t kSmallShare = 4;
constexpr int kFewNodes = 8;

// Where a value is: in the memory of node `root`, from `offset` on, and there maybe as a slice.
struct Place {
  int root;
  std::int64_t offset = 0;
  Slice slice = {};
  std::int64_t channels = 0;  // Of the slice.

  bool suits(const Operand& operand) const {
    return slice.is_dense() || operand.shape.back() == channels;
  }
  // Of a part of the value, which must suit this place with the whole of its last axis.
  Place part(const Place& within) const {
    if (within.slice.is_dense()) return {root, offset + within.offset, slice, channels};
    return {root,
            offset + within.offset,
            {slice.before + within.slice.before, slice.after + within.slice.after},
            within.channels};
  }
};

// Slices that span a single pixel are dense.
Place place_within(int whole, const Operand& part, Slice slice) {
  const bool is_run = element_count(part.shape) == part.shape.back();
  if (is_run && slice.before % kAlignedElements == 0) return {whole, slice.before};
  return {whole, 0, slice, part.shape.back()};
}

// Gives each concatenation a Copy node for each part, and no op of its own.
void split_concatenations(Graph& graph) {
  for (int id = 0, end = int(graph.nodes.size()); id < end; ++id) {
    const Node node = graph.nodes[id];
    const auto* op = node.as<Concatenation>();
    if (!op || node.elements() >= kElementLimit) continue;
    int index = 0;
    for (const Copy& copy : op->copies()) {
      graph.nodes.emplace_back(copy, std::vector{node.inputs[index]}, node.name).home = id;
      graph.nodes[id].inputs[index++] = int(graph.nodes.size()) - 1;
    }
    graph.nodes[id].op = nullptr;
  }
  graph.prune();
}

class Placement {
 public:
  Placement(Graph& graph, const Gain& gain)
      : nodes_(graph.nodes), gain_(gain), readers_(nodes_.size()), is_output_(nodes_.size()) {
    for (const auto& output : graph.outputs) is_output_[output.node] = true;
    for (int id = 0; id < int(nodes_.size()); ++id) {
      const Node& node = nodes_[id];
      const Slice slice = node.op ? node.op->output_slice : Slice();
      places_.push_back(node.home < 0 ? Place{id} : place_within(node.home, node.result, slice));
      lifetimes_.push_back(
          {node.bytes(), node.op || node.inputs.empty() ? id : node.inputs[0], id});
      for (const int source : node.inputs) {
        lifetimes_[source].last = id;
        if (readers_[source].empty() || readers_[source].back() != id)
          readers_[source].push_back(id);
      }
    }
  }

  // From the last, so that a concatenation has its place before its own parts take theirs.
  void write_parts_in_place() {
    for (int id = int(nodes_.size()); id-- > 0;) {
      if (nodes_[id].home >= 0 && nodes_[id].as<Copy>())
        drop_copy(id, nodes_[id].inputs[0], places_[id]);
    }
  }

  void read_parts_in_place() {
    for (int id = 0; id < int(nodes_.size()); ++id) {
      const auto* copy = nodes_[id].as<Copy>();
      const auto window = copy ? copy->channel_window() : std::nullopt;
      if (!window || copy->pads(copy->axes.back()) || copy->largest() >= kElementLimit) continue;
      const int source = nodes_[id].inputs[0];
      const Place within = place_within(source, nodes_[id].result, *window);
      if (fits(within, places_[source])) drop_copy(id, id, places_[source].part(within));
    }
  }

  void apply() {
    for (int id = 0; id < int(nodes_.size()); ++id) {
      Node& node = nodes_[id];
      if (node.op && !node.as<Concatenation>()) node.op = placed(id);
      node.home = places_[id].root == id ? -1 : places_[id].root;
      node.offset = places_[id].offset;
    }
  }

 private:
  // Whether the place of a part in a value can be found in that value's own place.
  static bool fits(const Place& part, const Place& whole) {
    return whole.slice.is_dense() ||
           (!part.slice.is_dense() && part.slice.pitch(part.channels) == whole.channels);
  }

  // The op of node `id` with the slices of its operands' places; null if it cannot have them.
  std::shared_ptr<const Operation> placed(int id) const {
    const Node& node = nodes_[id];
    if (node.inputs.size() > kMostInputs || !places_[id].suits(node.result)) return nullptr;
    auto op = node.op->clone();
    op->output_slice = places_[id].slice;
    const std::vector<Operand> operands = op->inputs();
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Place& place = places_[node.inputs[i]];
      // No kernel expects to write the memory that it reads.
      if (!place.suits(operands[i]) || place.root == places_[id].root) return nullptr;
      op->input_slices[i] = place.slice;
    }
    return op;
  }

  // Moves `value`, which is the source or the result of node `copy`, to where the other one is.
  void drop_copy(int copy, int value, const Place place) {
    const Node& node = nodes_[value];
    if (places_[value].root != value || is_output_[value] || node.inputs.empty()) return;
    if (readers_[value].size() > kMostReaders) return;
    // What scatter_channels has laid out stays where it is.
    if (!node.op && !nodes_[node.inputs[0]].as<Copy>()) return;
    const Lifetime own = lifetimes_[value], whole = lifetimes_[place.root];
    const Lifetime both = {whole.bytes, std::min(own.first, whole.first),
                           std::max(own.last, whole.last)};
    const bool in_arena = !is_output_[place.root] && !nodes_[place.root].inputs.empty();
    if (in_arena && own.bytes < whole.bytes / kSmallShare &&
        (both.last - both.first) - (whole.last - whole.first) > kFewNodes) {
      return;
    }
    // A concatenation takes its parts along.
    const std::vector<int> writers = node.op ? std::vector{value} : node.inputs;
    std::vector<int> touched = writers;
    touched.insert(touched.end(), readers_[value].begin(), readers_[value].end());

    Ops before, after;
    for (const int id : touched) {
      if (!nodes_[id].op || nodes_[id].as<Concatenation>()) return;
      if (id != value && places_[id].root == value && !fits(places_[id], place)) return;
      before.push_back(placed(id));
    }
    std::vector<std::pair<int, Place>> undo = {{value, places_[value]}};
    for (const int id : writers) {
      if (id != value) undo.emplace_back(id, std::exchange(places_[id], place.part(places_[id])));
    }
    places_[value] = place;
    for (const int id : touched) {
      if (id != copy) after.push_back(placed(id));
    }
    if (std::count(after.begin(), after.end(), nullptr) == 0 && gain_(before, after) > 0) {
      nodes_[copy].op = nullptr;
      lifetimes_[place.root] = both;
    } else {
      for (const auto& [id, old] : undo) places_[id] = old;
    }
  }

  std::vector<Node>& nodes_;
  const Gain& gain_;
  std::vector<Place> places_;
  std::vector<Lifetime> lifetimes_;  // In nodes.
  std::vector<std::vector<int>> readers_;
  std::vector<bool> is_output_;
};

}  // namespace

void share_memory(Graph& graph, const Gain& gain) {
  split_concatenations(graph);
  Placement placement(graph, gain);
  placement.write_parts_in_place();
  placement.read_parts_in_place();
  placement.apply();
}

}  // namespace mtlconv::detail
