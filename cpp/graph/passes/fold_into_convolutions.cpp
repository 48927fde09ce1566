// Folds zero padding, and scales and shifts on either side, into a convolution's own padding, taps
// and bias. The sums are float64, and come before any narrowing. A graph may be saved in float32
// and opened as float16, so whatever its type, nothing is folded that float16 would then hold
// worse.
#include <cmath>

#include "base/range.h"
#include "graph/passes/editor.h"
#include "ops/convolution.h"
#include "ops/copy.h"

namespace mtlconv::detail {
namespace {

// Before the taps, a large shift would be cancelled only after their rounding, and a small scale
// would leave them subnormal beside the other channels'.
constexpr double kLargestInputShift = 4, kSmallestInputScale = 0x1p-9;

using Affines = std::vector<Affine>;

std::optional<Affines> affines_of(const Editor& graph, const std::optional<Link>& link,
                                  int channels) {
  if (!link || !Affine::of(link->code, 1)) return {};
  const auto values = graph.per_channel(*link, channels);
  if (!values) return {};
  Affines all;
  for (const float value : *values) all.push_back(*Affine::of(link->code, value));
  return all;
}

bool reads_zeros(const Convolution& c) {
  const auto pads = [](const Window& w, std::int64_t before, int inputs, int outputs) {
    return before > 0 || std::int64_t{outputs - 1} * w.stride + w.span() > inputs;
  };
  return c.filter.padding_mode == PaddingMode::zeros &&
         (c.filter.transposed || pads(c.filter.planes, c.pad_front, c.in_depth, c.out_depth) ||
          pads(c.filter.rows, c.pad_top, c.in_height, c.out_height) ||
          pads(c.filter.columns, c.pad_left, c.in_width, c.out_width));
}

// The weights with `inputs` or `outputs` folded in; null if float16 could not hold them as well.
SharedConstants folded(const Node& node, const Affines& inputs, const Affines& outputs) {
  const Filter& filter = node.as<Convolution>()->filter;
  const std::vector<float>& taps = (*node.constants)[kTaps];
  auto weights = std::make_shared<Constants>(*node.constants);
  const int depth = filter.group_inputs();
  float* tap = (*weights)[kTaps].data();
  for (int o = 0; o < filter.out_channels; ++o) {
    const Affine* before = &inputs[std::size_t(o / filter.group_outputs()) * depth];
    double bias = (*weights)[kBias][o];
    for (int place = 0; place < filter.taps(); ++place) {
      for (int i = 0; i < depth; ++i, ++tap) {
        if (before[i].shift != 0) bias += *tap * before[i].shift;
        *tap = float(*tap * before[i].scale * outputs[o].scale);
      }
    }
    (*weights)[kBias][o] = float(bias * outputs[o].scale + outputs[o].shift);
  }
  const auto [largest, finite] = magnitudes_of((*weights)[kTaps]);
  if (!finite || !magnitudes_of((*weights)[kBias]).all_finite) return nullptr;
  if (largest == 0 || (largest >= 0x1p-13f && largest < kHalfOverflow)) return weights;
  const float before = magnitudes_of(taps).largest_finite;
  return (largest < 1 ? largest >= before : largest <= before) ? weights : nullptr;
}

// The axis of `other` that is `axis` of `shape`, where both are shapes of one array; else -1.
int same_axis(const Shape& shape, int axis, const Shape& other) {
  const auto inner = [](const Shape& all, int i) {
    return element_count({all.begin() + i + 1, all.end()});
  };
  for (int i = 0; i < int(other.size()); ++i) {
    if (other[i] == shape[axis] && inner(other, i) == inner(shape, axis)) return i;
  }
  return -1;
}

void fold_padding(Editor& graph, int id) {
  Convolution conv = *graph[id].as<Convolution>();
  if (conv.filter.transposed || conv.filter.padding_mode != PaddingMode::zeros) return;
  int source = graph[id].inputs[0];
  const auto* pad = graph[source].as<Copy>();
  if (!pad) return;
  // An NCHW model's input is padded before it is transposed.
  const bool transposes = pad->only_transposes();
  Copy order = transposes ? *pad : Copy(pad->output().shape, conv.dtype, conv.dtype);
  if (transposes && graph.only_reader(source) != id) return;
  if (transposes) pad = graph[source = graph[source].inputs[0]].as<Copy>();
  if (!pad || pad->mode != PaddingMode::zeros || pad->fill != 0 || pad->from_dtype != pad->dtype)
    return;

  const Shape padded = pad->output().shape, unordered = order.from, ordered = order.output().shape;
  const Shape x = shape_of(conv.x_images(), 5, Layout::nhwc, 3);
  int* const sizes[] = {&conv.in_depth, &conv.in_height, &conv.in_width};
  int* const pads[] = {&conv.pad_front, &conv.pad_top, &conv.pad_left};
  bool grows = false;
  for (int i = 0; i < int(padded.size()); ++i) {
    const Copy::Axis& axis = pad->axes[i];
    if (axis.source != i) return;
    if (pad->is_whole(axis)) continue;
    if (axis.step != 1 || axis.start > 0 || axis.start + axis.size < pad->from[i]) return;
    const int before = same_axis(padded, i, unordered);
    const auto after = std::find_if(order.axes.begin(), order.axes.end(),
                                    [&](const Copy::Axis& each) { return each.source == before; });
    if (before < 0) return;
    const int side = same_axis(ordered, int(after - order.axes.begin()), x) - 1;
    if (side < 0 || side > 2) return;
    *sizes[side] = int(after->size = order.from[before] = pad->from[i]);
    *pads[side] -= int(axis.start);
    grows = true;
  }
  if (!grows) return;
  std::vector<int> inputs = graph[id].inputs;
  inputs[0] = graph[source].inputs[0];
  if (transposes) inputs[0] = graph.add(Node(order, {inputs[0]}, graph[id].name));
  graph.replace(id, Node(conv, inputs, graph.joint_name(source, id), graph[id].constants));
}

void fold_before(Editor& graph, int id) {
  Node node = graph[id];
  const Convolution& conv = *node.as<Convolution>();
  // Padding is added after a shift, so it would have to be shifted too.
  const double most_shift = reads_zeros(conv) ? 0 : kLargestInputShift;
  Affines all(conv.filter.in_channels);
  int& x = node.inputs[0];
  while (!conv.has_residual || x != node.inputs[1]) {
    const auto link = graph.link_before(x);
    auto next = affines_of(graph, link, conv.filter.in_channels);
    if (!next) break;
    std::transform(next->begin(), next->end(), all.begin(), next->begin(),
                   std::mem_fn(&Affine::then));
    const auto is_mild = [&](const Affine& each) {
      return std::abs(each.shift) <= most_shift && std::abs(each.scale) >= kSmallestInputScale;
    };
    if (!std::all_of(next->begin(), next->end(), is_mild)) break;
    all = *next, x = link->x;
  }
  if (x == graph[id].inputs[0]) return;
  node.name = graph.joint_name(graph[id].inputs[0], id);
  node.constants = folded(node, all, Affines(conv.filter.out_channels));
  if (node.constants) graph.replace(id, std::move(node));
}

void fold_after(Editor& graph, int id) {
  Node node = graph[id];
  const Convolution& conv = *node.as<Convolution>();
  if (conv.has_residual || conv.filter.has_activation()) return;
  Affines all(conv.filter.out_channels);
  int last = id;
  while (const auto next = affines_of(graph, graph.link_after(last), conv.filter.out_channels)) {
    std::transform(all.begin(), all.end(), next->begin(), all.begin(), std::mem_fn(&Affine::then));
    last = graph.only_reader(last);
  }
  if (last == id) return;
  node.name = graph.joint_name(id, last);
  node.constants = folded(node, Affines(conv.filter.in_channels), all);
  if (node.constants) graph.replace(last, std::move(node));
}

}  // namespace

void fold_into_convolutions(Graph& whole) {
  Editor graph(whole);
  for (int id = 0; id < graph.size(); ++id) {
    if (!graph[id].as<Convolution>()) continue;
    fold_padding(graph, id);
    // Other taps would round otherwise, and integers might not stay exact.
    if (graph[id].as<Convolution>()->filter.precision == Precision::strict) continue;
    fold_before(graph, id);
    fold_after(graph, id);
  }
}

}  // namespace mtlconv::detail
