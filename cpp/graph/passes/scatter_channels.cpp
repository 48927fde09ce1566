// Drops channel shuffles, and the concatenations and splits around them. The values that other ops
// read lie side by side in one tensor, and each convolution that feeds them writes every one of its
// channels straight to its place there.
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "graph/passes/passes.h"
#include "ops/concatenation.h"
#include "ops/convolution.h"

namespace mtlconv::detail {
namespace {

constexpr std::int64_t kSliceAlignment = 8, kMostScatteredChannels = 1 << 16;

// A value whose channels are those of convolutions, as (node, channel).
struct Origins {
  std::int64_t pixels = 0;
  std::vector<std::pair<int, int>> channels;
};

// The channel of its input that each of a copy's has, if it stays within each of `pixels`.
std::optional<Doubles> channels_copied(Copy copy, std::int64_t pixels) {
  std::size_t axis = 0;
  for (; pixels > 1 && axis < copy.axes.size(); ++axis) {
    const Copy::Axis own = copy.axes[axis];
    if (own.source != int(axis) || !copy.is_whole(own) || pixels % own.size != 0) return {};
    pixels /= own.size, copy.from[axis] = copy.axes[axis].size = 1;
  }
  const auto pads = [&](const Copy::Axis& each) { return copy.pads(each); };
  if (pixels > 1 || copy.from_dtype != copy.dtype || copy.largest() > kMostScatteredChannels ||
      std::any_of(copy.axes.begin(), copy.axes.end(), pads)) {
    return {};
  }
  Doubles numbers(element_count(copy.from));
  std::iota(numbers.begin(), numbers.end(), 0);
  return copy.reference({numbers}, {});
}

class Scatterer {
 public:
  explicit Scatterer(Graph& graph)
      : graph_(graph),
        origins_(graph.nodes.size()),
        users_(graph.nodes.size()),
        set_(graph.nodes.size()) {
    std::iota(set_.begin(), set_.end(), 0);
    for (int id = 0; id < int(set_.size()); ++id) {
      const Node& node = graph.nodes[id];
      origins_[id] = origins_of(id);
      const bool moves = origins_[id].pixels > 0 && !node.as<Convolution>();
      for (const int source : node.inputs) {
        if (moves) set_[root(source)] = id;
        if (!moves) users_[source].push_back(id);
      }
    }
    for (const auto& output : graph.outputs) users_[output.node].push_back(-1);
  }

  void run(const Gain& gain) {
    std::map<int, std::vector<int>> sets;
    for (int id = 0; id < int(set_.size()); ++id) sets[root(id)].push_back(id);
    for (const auto& [last, members] : sets) {
      if (members.size() > 1) scatter(members, gain);
    }
  }

 private:
  int root(int id) {
    while (set_[id] != id) id = set_[id] = set_[set_[id]];
    return id;
  }

  Origins origins_of(int id) const {
    const Node& node = graph_.nodes[id];
    Origins own;
    if (const auto* conv = node.as<Convolution>()) {
      const int channels = conv->filter.out_channels;
      if (channels > kMostScatteredChannels || node.elements() == channels) return {};
      for (int c = 0; c < channels; ++c) own.channels.emplace_back(id, c);
      own.pixels = node.elements() / channels;
    } else if (const auto* copy = node.as<Copy>()) {
      const Origins& from = origins_[node.inputs[0]];
      const auto numbers = from.pixels ? channels_copied(*copy, from.pixels) : std::nullopt;
      if (!numbers) return {};
      for (const double number : *numbers)
        own.channels.push_back(from.channels[std::size_t(number)]);
      own.pixels = from.pixels;
    } else if (const auto* whole = node.as<Concatenation>()) {
      own.pixels = element_count({whole->shape.begin(), whole->shape.begin() + whole->axis});
      if (node.elements() / own.pixels > kMostScatteredChannels) return {};
      for (const int part : node.inputs) {
        if (origins_[part].pixels != own.pixels) return {};
        own.channels.insert(own.channels.end(), origins_[part].channels.begin(),
                            origins_[part].channels.end());
      }
    }
    return own;
  }

  // Null unless only a dense layer needs the value, whose weights can then follow its order.
  Node* dense_user(int id) const {
    Node* const node =
        users_[id].size() == 1 && users_[id][0] >= 0 ? &graph_.nodes[users_[id][0]] : nullptr;
    const auto* conv = node ? node->as<Convolution>() : nullptr;
    const bool is_dense = conv && node->inputs[0] == id && conv->filter.groups == 1 &&
                          conv->filter.in_channels == int(origins_[id].channels.size());
    return is_dense ? node : nullptr;
  }

  // Of a needed value's channels in memory. If each convolution's stay together, it writes runs.
  std::vector<int> order_of(int id) const {
    const auto& channels = origins_[id].channels;
    std::vector<int> order(channels.size());
    std::iota(order.begin(), order.end(), 0);
    if (dense_user(id))
      std::sort(order.begin(), order.end(),
                [&](int a, int b) { return channels[a] < channels[b]; });
    return order;
  }

  void reorder_weights(int id) {
    Node* const user = dense_user(id);
    if (!user) return;
    const std::vector<int> order = order_of(id);
    const std::vector<float>& taps = (*user->constants)[kTaps];
    auto weights = std::make_shared<Constants>(*user->constants);
    for (std::size_t row = 0; row < taps.size(); row += order.size()) {
      for (std::size_t i = 0; i < order.size(); ++i)
        (*weights)[kTaps][row + i] = taps[row + order[i]];
    }
    user->constants = std::move(weights);
  }

  // `members` are some convolutions, and the nodes that move their channels, in the graph's order.
  void scatter(const std::vector<int>& members, const Gain& gain) {
    std::map<int, std::vector<int>> places;
    std::map<int, std::int64_t> starts;  // Of the values that are needed.
    std::int64_t pitch = 0;
    Ops before, after;
    bool shuffles = false;
    for (const int id : members) {
      const Node& node = graph_.nodes[id];
      if (node.as<Convolution>()) {
        if (!users_[id].empty()) return;
        places[id].assign(origins_[id].channels.size(), -1);
        before.push_back(node.op);
        continue;
      }
      // share_memory would drop the other copies too.
      if (const auto* copy = node.as<Copy>(); copy && !copy->channel_window())
        shuffles = true, before.push_back(node.op);
      if (const auto* whole = node.as<Concatenation>()) {
        const std::vector<Copy> copies = whole->copies();
        for (std::size_t i = 0; i < copies.size(); ++i) {
          if (!places.count(node.inputs[i])) before.push_back(copies[i].clone());
        }
      }
      if (users_[id].empty()) continue;
      pitch = starts[id] = round_up(pitch, kSliceAlignment);
      for (const int index : order_of(id)) {
        const auto [source, channel] = origins_[id].channels[index];
        if (std::exchange(places[source][channel], int(pitch++)) >= 0) return;
      }
    }
    if (starts.size() > 1) pitch = round_up(pitch, kSliceAlignment);
    const std::int64_t pixels = origins_[members[0]].pixels;
    if (!shuffles || pitch > kMostScatteredChannels || pixels * pitch >= kElementLimit) return;
    for (const auto& [id, own] : places) {
      if (std::count(own.begin(), own.end(), -1) > 0) return;
      Convolution conv = *graph_.nodes[id].as<Convolution>();
      conv.places = std::make_shared<std::vector<int>>(own);
      conv.output_slice = {0, pitch - conv.filter.out_channels};
      after.push_back(conv.clone());
    }
    if (gain(before, after) <= 0) return;

    // A needed value is a slice of the tensor as it stands once its own convolutions have run.
    const DType dtype = after[0]->dtype;
    int home = -1;
    for (auto start = starts.rbegin(); start != starts.rend(); ++start) {
      const auto [id, first] = *start;
      reorder_weights(id);
      Node so_far(Operand{{pixels, pitch}, dtype});
      for (const auto& origin : origins_[id].channels) add_once(so_far.inputs, origin.first);
      so_far.home = home;
      if (starts.size() == 1) {
        graph_.nodes[home = id] = so_far;
        break;
      }
      const int whole = graph_.add(so_far);
      if (home < 0) home = whole;
      Copy slice({pixels, pitch}, dtype, dtype);
      slice.axes[1].start = first, slice.axes[1].size = std::int64_t(origins_[id].channels.size());
      graph_.nodes[id] = Node(slice, {whole}, graph_.nodes[id].name);
    }
    auto op = after.begin();
    for (const auto& [id, own] : places) graph_.nodes[id].op = *op++, graph_.nodes[id].home = home;
  }

  Graph& graph_;
  std::vector<Origins> origins_;
  // The ops that need a value, and do more than move its channels, and -1 for an output.
  std::vector<std::vector<int>> users_;
  std::vector<int> set_;  // Joins each node to those whose channels it moves.
};

}  // namespace

void scatter_channels(Graph& graph, const Gain& gain) { Scatterer(graph).run(gain); }

}  // namespace mtlconv::detail
