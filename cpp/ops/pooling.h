// The largest or the average value in each window of NHWC images.
#pragma once

#include "ops/op.h"
#include "ops/window.h"

namespace mtlconv::detail {

// Only a window's pixels inside the image take part. Without any, the largest is minus infinity and
// the average 0. A NaN among them is the result.
struct Pooling final : Operation {
  // Output o reads input o * stride + t * dilation - before for each tap t.
  struct Side {
    Window window;
    int inputs = 1, outputs = 1;
    int before = 0, after = 0;  // The last window may reach past even this padding.
  };
  enum class Kind { max, average, padded_average };  // The last counts the padding as zeros.

  Kind kind = Kind::max;
  Side rows, columns;
  std::int64_t channels = 1;

  std::unique_ptr<Operation> clone() const override { return std::make_unique<Pooling>(*this); }
  void validate() const override;
  std::vector<Operand> inputs() const override {
    return {{{batch, rows.inputs, columns.inputs, channels}, dtype}};
  }
  Operand output() const override {
    return {{batch, rows.outputs, columns.outputs, channels}, dtype};
  }
  double multiplies() const override {
    return 1. * element_count(output().shape) * rows.window.size * columns.window.size;
  }
  Doubles reference(const std::vector<Doubles>& inputs, const Constants&) const override;
  std::vector<std::int64_t> signature() const override;
  Paths paths() const override;
  bool shrink(const Shrinker& shrinker) override;
  std::unique_ptr<Operation> leading(std::int64_t count) const override {
    return with_batch(*this, count);
  }
};

}  // namespace mtlconv::detail
