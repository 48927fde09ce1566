// A Copy as its kernels see it: the fewest axes, each with a stride on both sides.
#pragma once

#include "ops/copy.h"

namespace mtlconv::detail {

struct CopyWalk {
  // Index i is i * to into the output and i * from into the input. If the axis pads, it is
  // padded_index(start + i * step, extent) * from into the input.
  struct Axis {
    std::int64_t size = 1, from = 1, to = 1;
    std::int64_t extent = 0, start = 0, step = 1;

    bool pads() const { return extent != 0; }
    bool is_run() const { return from == 1 && to == 1 && step == 1; }
  };

  explicit CopyWalk(const Copy& op);

  Axis* begin() { return axes.data(); }
  Axis* end() { return begin() + rank; }
  const Axis* begin() const { return axes.data(); }
  const Axis* end() const { return begin() + rank; }
  Axis& last() { return axes[rank - 1]; }
  const Axis& last() const { return axes[rank - 1]; }

  std::int64_t count() const;
  bool pads() const;
  // An axis other than the last along which the input is contiguous, if it is not along the last
  // and the output is. Otherwise -1.
  int transposed_axis() const;

  // Keeps `size` indices of an axis, from `first` on.
  void narrow(int index, std::int64_t first, std::int64_t size) {
    Axis& axis = axes[index];
    axis.size = size;
    to += first * axis.to;
    axis.pads() ? axis.start += first* axis.step : from += first * axis.from;
  }
  // Drops axes of one index, and joins neighbours that are one axis on both sides.
  void merge();

  std::array<Axis, kMostAxes> axes;  // In the output's order.
  int rank = 0;                      // At least 1.
  std::int64_t from = 0, to = 0;     // In elements, from each operand's first.
  PaddingMode mode;
};

}  // namespace mtlconv::detail
