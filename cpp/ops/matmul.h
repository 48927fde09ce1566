// Products of two batches of matrices that are both known only at run time. A product with a
// constant is a convolution.
#pragma once

#include "ops/op.h"

namespace mtlconv::detail {

struct MatMul final : Operation {
  std::int64_t rows = 1, depth = 1, columns = 1;
  bool repeats_a = false, repeats_b = false;  // Whether one matrix serves the whole batch.

  std::unique_ptr<Operation> clone() const override { return std::make_unique<MatMul>(*this); }
  void validate() const override { check_operands("matmul"); }
  std::vector<Operand> inputs() const override {
    return {{{repeats_a ? 1 : batch, rows, depth}, dtype},
            {{repeats_b ? 1 : batch, depth, columns}, dtype}};
  }
  Operand output() const override { return {{batch, rows, columns}, dtype}; }
  double multiplies() const override { return 1. * batch * rows * depth * columns; }

  Doubles reference(const std::vector<Doubles>& inputs, const Constants&) const override {
    Doubles y(batch * rows * columns);
    for (std::int64_t row = 0; row < batch * rows; ++row) {
      const double* a = &inputs[0][(repeats_a ? row % rows : row) * depth];
      const double* b = &inputs[1][(repeats_b ? 0 : row / rows) * depth * columns];
      for (std::int64_t k = 0; k < depth; ++k) {
        for (std::int64_t n = 0; n < columns; ++n)
          y[row * columns + n] += a[k] * b[k * columns + n];
      }
    }
    return y;
  }

  std::vector<std::int64_t> signature() const override {
    return {int(dtype), rows, depth, columns, repeats_a, repeats_b};
  }
  Paths paths() const override {
    return {int(dtype), repeats_a, repeats_b,   rows > 1,
            depth % 8,  depth > 8, columns % 8, columns > 8};
  }
  bool shrink(const Shrinker& shrinker) override {
    bool smaller = shrinker.halve(*this, &MatMul::rows);
    smaller |= shrinker.halve(*this, &MatMul::depth, 8);
    return shrinker.halve(*this, &MatMul::columns, 8) || smaller;
  }
  std::unique_ptr<Operation> leading(std::int64_t count) const override {
    return with_batch(*this, count);
  }
};

}  // namespace mtlconv::detail
