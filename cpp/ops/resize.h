// NHWC images, sampled at given rows and columns. Those are its two constants, so kernels know no
// rule for coordinates, every device breaks ties alike, and a gather is a resize too.
#pragma once

#include <cmath>

#include "base/elements.h"
#include "ops/op.h"

namespace mtlconv::detail {

// Each coordinate is from 0 to the last index, and whole unless the op is `linear`. A pixel whose
// weight is 0 is not read, so an infinity does not spread.
struct Resize final : Operation {
  static constexpr std::int64_t kLongestSide = 1 << 24;  // float32 holds every index.

  bool linear = false;
  std::int64_t in_height = 1, in_width = 1, out_height = 1, out_width = 1, channels = 1;

  std::unique_ptr<Operation> clone() const override { return std::make_unique<Resize>(*this); }
  void validate() const override {
    check_operands("resize");
    if (std::max({in_height, in_width, out_height, out_width}) > kLongestSide) {
      refuse("resize", "the limit for a side is 2^24");
    }
  }
  std::vector<Operand> inputs() const override {
    return {{{batch, in_height, in_width, channels}, dtype}};
  }
  Operand output() const override { return {{batch, out_height, out_width, channels}, dtype}; }

  // Close to an even spread, as a real resize is, but not in order.
  Constants random_constants() const override {
    const auto side = [&](std::int64_t inputs, std::int64_t outputs, int seed) {
      std::vector<float> at = random_values(outputs, DType::float32, seed);
      for (std::int64_t i = 0; i < outputs; ++i) {
        at[i] = std::clamp<float>(at[i] + 1. * i * inputs / outputs, 0, inputs - 1);
        if (!linear) at[i] = std::floor(at[i]);
      }
      return at;
    };
    return {side(in_height, out_height, 10), side(in_width, out_width, 11)};
  }

  Doubles reference(const std::vector<Doubles>& inputs, const Constants& at) const override {
    Doubles y(element_count(output().shape));
    for (std::size_t i = 0; i < y.size(); ++i) {
      const std::int64_t pixel = i / channels, line = pixel / out_width, image = line / out_height;
      const double row = at[0][line % out_height], column = at[1][pixel % out_width];
      for (auto r = std::int64_t(row); r < row + 1; ++r) {
        for (auto c = std::int64_t(column); c < column + 1; ++c) {
          y[i] += (1 - std::abs(r - row)) * (1 - std::abs(c - column)) *
                  inputs[0][((image * in_height + r) * in_width + c) * channels + i % channels];
        }
      }
    }
    return y;
  }

  std::vector<std::int64_t> signature() const override {
    return {int(dtype), linear, in_height, in_width, out_height, out_width, channels};
  }
  Paths paths() const override {
    return {int(dtype),    linear,       channels > 1,   channels > 4,
            in_height > 1, in_width > 1, out_height > 1, out_width > 1};
  }
  bool shrink(const Shrinker& shrinker) override {
    bool smaller = shrinker.halve(*this, &Resize::channels, 8);
    for (const auto side :
         {&Resize::in_height, &Resize::in_width, &Resize::out_height, &Resize::out_width}) {
      smaller |= shrinker.halve(*this, side);
    }
    return smaller;
  }
  std::unique_ptr<Operation> leading(std::int64_t count) const override {
    return with_batch(*this, count);
  }
};

}  // namespace mtlconv::detail
