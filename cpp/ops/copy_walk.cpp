#include "ops/copy_walk.h"

namespace mtlconv::detail {

CopyWalk::CopyWalk(const Copy& op) : mode(op.mode) {
  const int count = int(op.axes.size());
  std::array<std::int64_t, kMostAxes> inputs, outputs;
  std::int64_t input = 1, output = 1;
  int spare = kMostAxes;
  for (int i = count - 1; i >= 0; --i) {
    inputs[i] = input, outputs[i] = output;
    input *= i == count - 1 ? op.input_slices[0].pitch(op.from[i]) : op.from[i];
    output *= i == count - 1 ? op.output_slice.pitch(op.axes[i].size) : op.axes[i].size;
    spare -= op.axes[i].size > 1 || op.pads(op.axes[i]);
  }
  for (int i = 0; i < count; ++i) {
    const auto [source, size, start, step] = op.axes[i];
    const std::int64_t extent = op.from[source], stride = inputs[source];
    if (!op.pads(op.axes[i])) {
      from += start * stride;
      if (size > 1) axes[rank++] = {size, step * stride, outputs[i]};
    } else if (extent == 1 && mode != PaddingMode::zeros) {
      axes[rank++] = {size, 0, outputs[i]};
    } else if (op.tiles(op.axes[i]) && spare-- > 0) {
      axes[rank++] = {size / extent, 0, extent * outputs[i]};
      axes[rank++] = {extent, stride, outputs[i]};
    } else {
      axes[rank++] = {size, stride, outputs[i], extent, start, step};
    }
  }
  merge();
}

std::int64_t CopyWalk::count() const {
  std::int64_t product = 1;
  for (const Axis& axis : *this) product *= axis.size;
  return product;
}

bool CopyWalk::pads() const {
  return std::any_of(begin(), end(), [](const Axis& axis) { return axis.pads(); });
}

int CopyWalk::transposed_axis() const {
  if (last().from == 1 || last().from == 0 || last().to != 1) return -1;
  for (int i = rank - 2; i >= 0; --i) {
    if (axes[i].from == 1) return i;
  }
  return -1;
}

void CopyWalk::merge() {
  const auto continues = [&](const Axis& outer, const Axis& inner) {
    if (inner.pads() || outer.to != inner.size * inner.to) return false;
    if (outer.from != inner.size * inner.from) return false;
    // The other modes would not keep the inner axis's order.
    const bool keeps_order = mode == PaddingMode::zeros || mode == PaddingMode::wrap;
    const double reach = 1. * (std::abs(outer.start) + outer.size + outer.extent) * inner.size;
    return !outer.pads() || (keeps_order && outer.step == 1 && reach < kElementLimit / 2);
  };
  int kept = 0;
  for (const Axis& axis : *this) {
    if (axis.size == 1 && !axis.pads()) continue;
    if (kept == 0 || !continues(axes[kept - 1], axis)) {
      axes[kept++] = axis;
      continue;
    }
    Axis& outer = axes[kept - 1];
    const std::int64_t n = axis.size;
    outer = {outer.size * n, axis.from, axis.to, outer.extent * n, outer.start * n};
  }
  if (kept == 0) axes[kept++] = {};
  rank = kept;
}

}  // namespace mtlconv::detail
