// Arrays joined along an axis. It has no kernel of its own: each part is a Copy into a slice.
#pragma once

#include "ops/copy.h"

namespace mtlconv::detail {

struct Concatenation final : Operation {
  Shape shape = {1};
  int axis = 0;
  Shape lengths = {1};  // Of each part along the axis. There may be more than kMostInputs.

  std::vector<Copy> copies() const {
    const std::int64_t inner = element_count({shape.begin() + axis + 1, shape.end()});
    const std::int64_t outer = element_count(shape) / shape[axis] / inner;
    std::vector<Copy> all;
    std::int64_t done = 0;
    for (const std::int64_t length : lengths) {
      all.emplace_back(Shape{outer, length * inner}, dtype, dtype).output_slice = {
          done * inner, (shape[axis] - done - length) * inner};
      done += length;
    }
    return all;
  }

  std::unique_ptr<Operation> clone() const override {
    return std::make_unique<Concatenation>(*this);
  }
  void validate() const override {
    if (axis < 0 || axis >= int(shape.size())) refuse("concat", "there is no axis ", axis);
    Copy(shape, dtype, dtype).validate();
    std::int64_t left = shape[axis];
    for (const std::int64_t length : lengths)
      left = length < 1 || length > left ? -1 : left - length;
    if (left != 0) refuse("concat", "the parts do not make up the result");
  }
  std::vector<Operand> inputs() const override {
    std::vector<Operand> parts(lengths.size(), output());
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i].shape[axis] = lengths[i];
    return parts;
  }
  Operand output() const override { return {shape, dtype}; }

  Doubles reference(const std::vector<Doubles>& parts, const Constants&) const override {
    const std::int64_t outer = element_count({shape.begin(), shape.begin() + axis});
    Doubles y;
    for (std::int64_t i = 0; i < outer; ++i) {
      for (const Doubles& part : parts) {
        const std::int64_t run = part.size() / outer;
        y.insert(y.end(), part.begin() + i * run, part.begin() + (i + 1) * run);
      }
    }
    return y;
  }

  // Only its copies are tuned and checked.
  std::vector<std::int64_t> signature() const override { return {}; }
  Paths paths() const override { return {}; }
  bool shrink(const Shrinker&) override { return false; }
};

}  // namespace mtlconv::detail
