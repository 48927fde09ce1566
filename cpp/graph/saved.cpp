#include "graph/saved.h"

#include <cmath>
#include <map>
#include <utility>

#include "graph/archive.h"
#include "ops/concatenation.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "ops/pooling.h"
#include "ops/reduce.h"
#include "ops/resize.h"

namespace mtlconv::detail {
namespace {

constexpr std::string_view kMagic = {"MTLCONV\0", 8};
constexpr std::uint32_t kFormatVersion = 1;
constexpr std::size_t kHeaderBytes = 24, kMostRank = 64;

// As zlib's, 8 bytes at a time.
std::uint32_t crc32(std::string_view bytes) {
  std::uint32_t tables[8][256];
  for (std::uint32_t i = 0; i < 256; ++i) {
    std::uint32_t value = i;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) value = value >> 1 ^ (value & 1 ? 0xedb88320 : 0);
      table[i] = value;
    }
  }
  std::uint32_t crc = ~0u;
  for (std::uint64_t word; bytes.size() >= 8; bytes.remove_prefix(8)) {
    std::memcpy(&word, bytes.data(), 8);
    word ^= std::exchange(crc, 0);
    for (int i = 0; i < 8; ++i) crc ^= tables[7 - i][word >> 8 * i & 255];
  }
  for (const unsigned char byte : bytes) crc = crc >> 8 ^ tables[0][(crc ^ byte) & 255];
  return ~crc;
}

template <typename Archive, typename... Counts>
void counts(Archive& archive, Counts&... each) {
  (archive.integer(each, 1, std::min<std::int64_t>(std::numeric_limits<Counts>::max(), kCountable)),
   ...);
}

template <typename Archive>
void fields(Archive& archive, Shape& shape, std::size_t most = kMostRank) {
  archive.list(shape, most, [&](auto& size) { archive.integer(size, 0, kCountable); });
}

template <typename Archive>
void fields(Archive& archive, Window& window) {
  counts(archive, window.size, window.stride, window.dilation);
}

template <typename Archive>
void fields(Archive& archive, Convolution& op) {
  Filter& f = op.filter;
  counts(archive, op.batch, op.in_height, op.in_width, op.out_height, op.out_width);
  counts(archive, f.in_channels, f.out_channels, f.groups);
  fields(archive, f.rows), fields(archive, f.columns);
  archive.integer(op.pad_top), archive.integer(op.pad_left);
  archive.choice(f.padding_mode, PaddingMode::wrap);
  archive.integer(f.transposed), archive.integer(op.has_residual), archive.integer(f.has_slopes);
  archive.number(f.low), archive.number(f.high);
  archive.choice(f.smooth, Smooth::gelu), archive.choice(f.precision, Precision::fast);
  if (!f.has_planes) return;
  counts(archive, op.in_depth, op.out_depth), fields(archive, f.planes);
  archive.integer(op.pad_front);
}

template <typename Archive>
void fields(Archive& archive, Elementwise& op) {
  fields(archive, op.shape);
  archive.list(op.operands, kMostInputs, [&](Shape& shape) { fields(archive, shape); });
  archive.list(op.steps, MOST_INSTRUCTIONS, [&](Instruction& step) {
    archive.choice(step.code, Opcode::gelu), archive.integer(step.source),
        archive.number(step.number);
  });
}

template <typename Archive>
void fields(Archive& archive, Copy& op) {
  archive.choice(op.from_dtype, DType::float16), fields(archive, op.from);
  archive.list(op.axes, kMostAxes, [&](Copy::Axis& axis) {
    archive.integer(axis.source), counts(archive, axis.size);
    archive.integer(axis.start, -kCountable, kCountable),
        archive.integer(axis.step, -kCountable, kCountable);
  });
  archive.choice(op.mode, PaddingMode::wrap), archive.number(op.fill);
}

template <typename Archive>
void fields(Archive& archive, Concatenation& op) {
  fields(archive, op.shape), archive.integer(op.axis), fields(archive, op.lengths, kMostNodes);
}

template <typename Archive>
void fields(Archive& archive, Reduce& op) {
  fields(archive, op.shape), archive.integer(op.axes), archive.choice(op.kind, Reduce::Kind::norm);
}

template <typename Archive>
void fields(Archive& archive, Normalize& op) {
  fields(archive, op.shape), archive.integer(op.axes);
  archive.choice(op.kind, Normalize::Kind::standardize), archive.number(op.eps);
  archive.integer(op.has_scale), archive.integer(op.has_shift);
}

template <typename Archive>
void fields(Archive& archive, Pooling& op) {
  archive.choice(op.kind, Pooling::Kind::padded_average), counts(archive, op.batch, op.channels);
  for (Pooling::Side* side : {&op.rows, &op.columns}) {
    fields(archive, side->window), counts(archive, side->inputs, side->outputs);
    archive.integer(side->before), archive.integer(side->after);
  }
}

template <typename Archive>
void fields(Archive& archive, Resize& op) {
  archive.integer(op.linear);
  counts(archive, op.batch, op.in_height, op.in_width, op.out_height, op.out_width, op.channels);
}

template <typename Archive>
void fields(Archive& archive, MatMul& op) {
  counts(archive, op.batch, op.rows, op.depth, op.columns);
  archive.integer(op.repeats_a), archive.integer(op.repeats_b);
}

template <typename Archive>
void fields(Archive& archive, Port& port) {
  archive.text(port.name), archive.number(port.scale), archive.number(port.zero_point);
}

// A node's kind is its op's place here, from 1. New ones go at the end. The second
// convolution is of volumes.
using SavedOps = std::tuple<Convolution, Elementwise, Copy, Concatenation, Reduce, Normalize,
                            Pooling, Resize, MatMul, Convolution>;
constexpr int kVolumeKind = 10;

// Calls visit(kind, an op of that kind) for each.
template <typename Visit>
void for_each_kind(Visit visit) {
  int kind = 0;
  std::apply([&](auto... ops) { (visit(++kind, ops), ...); }, SavedOps());
}

// Kernels rely on what a layer's constructor and call would have refused.
void check_as_layer(Convolution& op) {
  const Filter& f = op.filter;
  Padding padding(op.pad_front, 0, op.pad_top, 0, op.pad_left, 0);
  Sizes extra = 0;
  const auto derive = [&](const Window& w, std::int64_t inputs, std::int64_t outputs,
                          std::int64_t before, std::int64_t& after, std::int64_t& surplus) {
    const std::int64_t span = (w.size - std::int64_t{1}) * w.dilation + 1;
    if (span >= kElementLimit || (w.size == 1 && w.dilation > 1))
      refuse("convolution", "its dilation is impossible");
    if (f.transposed) std::swap(inputs, outputs);
    const std::int64_t needed = (outputs - 1) * w.stride + span - before - inputs;
    after = std::max<std::int64_t>(needed, 0), surplus = f.transposed ? after - needed : 0;
    if (before < 0 || after >= kElementLimit) refuse("convolution", "its padding is impossible");
  };
  derive(f.planes, op.in_depth, op.out_depth, padding.front, padding.back, extra.planes);
  derive(f.rows, op.in_height, op.out_height, padding.top, padding.bottom, extra.rows);
  derive(f.columns, op.in_width, op.out_width, padding.left, padding.right, extra.columns);
  const Shape x = op.inputs()[0].shape, y = op.output().shape;
  const int axes = 2 + f.has_planes;
  op.set_input(as_images("convolution", "x", x, Layout::nhwc, axes), padding, extra, "convolution",
               Layout::nhwc, axes);
  const double taps =
      1. * f.out_channels * f.planes.size * f.rows.size * f.columns.size * f.in_channels / f.groups;
  if (op.output().shape != y || taps >= kElementLimit || !(f.low <= f.high) ||
      (f.transposed && f.padding_mode != PaddingMode::zeros)) {
    refuse("convolution", "its attributes contradict one another");
  }
}

void write_node(ArchiveWriter& archive, const Node& node, std::size_t constants) {
  archive.text(node.name), archive.integer(node.result.dtype), archive.integer(constants);
  archive.list(node.inputs, 0, [&](int source) { archive.integer(source); });
  if (Shape shape = node.result.shape; !node.op) return archive.integer(0), fields(archive, shape);
  const std::size_t size = archive.bytes.size();
  const bool is_volume = node.as<Convolution>() && node.as<Convolution>()->filter.has_planes;
  for_each_kind([&](int kind, auto& op) {
    const auto* own = node.as<std::decay_t<decltype(op)>>();
    if (own && is_volume == (kind == kVolumeKind))
      archive.integer(kind), fields(archive, op = *own);
  });
  if (archive.bytes.size() == size) throw std::logic_error("an op has no saved form");
}

Node read_node(ArchiveReader& archive, const std::vector<SharedConstants>& table) {
  Node node(Operand{});
  archive.text(node.name), archive.choice(node.result.dtype, DType::float16);
  if (const std::size_t entry = archive.count(table.size())) node.constants = table[entry - 1];
  archive.list(node.inputs, kMostNodes, [&](int& source) { archive.integer(source); });
  const int stored = int(archive.count(std::tuple_size_v<SavedOps>));
  if (stored == 0) fields(archive, node.result.shape);
  for_each_kind([&](int kind, auto& op) {
    if (kind != stored) return;
    op.dtype = node.result.dtype;
    constexpr bool convolves = std::is_same_v<decltype(op), Convolution&>;
    if constexpr (convolves) op.filter.has_planes = kind == kVolumeKind;
    fields(archive, op);
    if constexpr (convolves) check_as_layer(op);
    op.validate();
    node = Node(op, node.inputs, node.name, node.constants);
  });
  return node;
}

template <typename Archive>
void fields(Archive& archive, Saved& model) {
  archive.choice(model.dtype, DType::float16), archive.choice(model.precision, Precision::fast);
  for (auto* ports : {&model.inputs, &model.outputs}) {
    archive.list(*ports, kMostNodes, [&](Port& port) { fields(archive, port); });
  }
}

Saved read_payload(ArchiveReader archive) {
  Saved model;
  fields(archive, model);
  std::vector<SharedConstants> table;
  archive.list(table, SIZE_MAX, [&](SharedConstants& entry) {
    Constants constants;
    archive.list(constants, 3, [&](auto& values) { archive.array(values); });
    entry = std::make_shared<const Constants>(std::move(constants));
  });
  archive.list(model.graphs, SIZE_MAX, [&](Graph& graph) {
    graph.input_count = int(model.inputs.size());
    for (std::size_t left = archive.count(kMostNodes); left > 0; --left)
      graph.add(read_node(archive, table));
    graph.outputs.resize(model.outputs.size());
    for (auto& [node, shape] : graph.outputs) archive.integer(node), fields(archive, shape);
    graph.validate();
    const auto is_typed = [&](int id) { return graph.nodes[id].result.dtype == model.dtype; };
    bool typed = true;
    for (int id = 0; id < graph.input_count; ++id) typed &= is_typed(id);
    for (const auto& output : graph.outputs) typed &= is_typed(output.node);
    if (!typed) refuse("graph", "an input or an output is not of the model's type");
    graph.prune();
  });
  if (!archive.is_done()) refuse("the last graph", "more follows it");
  if (model.graphs.empty() || model.outputs.empty())
    refuse("the model", "it has no graph or no output");
  return model;
}

}  // namespace

std::string serialize(const Saved& model) {
  ArchiveWriter archive;
  archive.bytes.resize(kHeaderBytes);
  fields(archive, const_cast<Saved&>(model));

  std::vector<const Constants*> table;
  std::map<const Constants*, std::size_t> entries = {{nullptr, 0}};
  for (const Graph& graph : model.graphs) {
    for (const Node& node : graph.nodes) {
      if (entries.emplace(node.constants.get(), entries.size()).second)
        table.push_back(node.constants.get());
    }
  }
  archive.list(table, 0, [&](const Constants* constants) {
    archive.list(*constants, 0, [&](const auto& values) { archive.array(values); });
  });
  archive.list(model.graphs, 0, [&](Graph& graph) {
    archive.list(graph.nodes, 0, [&](const Node& node) {
      write_node(archive, node, entries[node.constants.get()]);
    });
    for (auto& [node, shape] : graph.outputs) archive.integer(node), fields(archive, shape);
  });

  const std::string_view payload = std::string_view(archive.bytes).substr(kHeaderBytes);
  ArchiveWriter header = {std::string(kMagic)};
  header.raw(kFormatVersion), header.raw(crc32(payload)), header.integer(payload.size());
  return std::move(archive.bytes.replace(0, kHeaderBytes, header.bytes));
}

bool may_be_saved(std::string_view start) {
  return start.substr(0, kMagic.size()) == kMagic.substr(0, start.size());
}

Saved deserialize(const char* op, std::string_view bytes) {
  if (bytes.empty()) refuse(op, "the file is empty");
  if (!may_be_saved(bytes)) {
    refuse(op,
           "this is not a saved model. `python -m mtlconv convert` makes one from an ONNX or "
           "TFLite file");
  }
  if (bytes.size() < kHeaderBytes) refuse(op, "this saved model is cut off in its header");
  ArchiveReader header(bytes.substr(kMagic.size()));
  const auto version = header.raw<std::uint32_t>(), checksum = header.raw<std::uint32_t>();
  const auto size = header.raw<std::uint64_t>();
  const std::string_view payload = bytes.substr(kHeaderBytes);
  if (version != kFormatVersion) {
    refuse(op, "this release reads saved models of version ", kFormatVersion,
           ", but this one's is ", version, "; upgrade mtlconv");
  }
  if (payload.size() < size)
    refuse(op, "this saved model is cut off: it has ", payload.size(), " of its ", size, " bytes");
  if (payload.size() > size || crc32(payload) != checksum)
    refuse(op, "this saved model is damaged: its checksum is wrong");
  try {
    return read_payload(ArchiveReader(payload));
  } catch (const std::invalid_argument& error) {
    refuse(op, "this saved model is damaged, in ", error.what());
  }
}

}  // namespace mtlconv::detail
