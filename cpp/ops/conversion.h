// A change of layout between NHWC and 4-channel slices, with any change of type.
#pragma once

#include "ops/op.h"

namespace mtlconv::detail {

// The slices' shape is (ceil(channels / 4), pixels, batch, 4), with spare lanes zero.
struct Conversion final : Operation {
  enum class Direction { to_slices, from_slices };

  std::int64_t pixels = 1, channels = 1;
  bool to_slices = true;
  DType from_dtype = DType::float32;

  Conversion() = default;
  Conversion(const Images& x, Direction direction, DType given, DType wanted)
      : pixels(x.height * x.width),
        channels(x.channels),
        to_slices(direction == Direction::to_slices),
        from_dtype(given) {
    batch = x.batch, dtype = wanted;
  }

  std::unique_ptr<Operation> clone() const override { return std::make_unique<Conversion>(*this); }

  void validate() const override {
    if (std::min({batch, pixels, channels}) < 1) refuse("conversion", "no size may be 0");
  }

  std::vector<Operand> inputs() const override { return {{shape(!to_slices), from_dtype}}; }
  Operand output() const override { return {shape(to_slices), dtype}; }

  Doubles reference(const std::vector<Doubles>& inputs, const Constants&) const override {
    Doubles y(element_count(shape(to_slices)));
    for (std::int64_t i = 0; i < batch * pixels * channels; ++i) {
      const std::int64_t image = i / channels / pixels, pixel = i / channels % pixels;
      const std::int64_t channel = i % channels;
      const std::int64_t sliced =
          ((channel / 4 * pixels + pixel) * batch + image) * 4 + channel % 4;
      y[to_slices ? sliced : i] = inputs[0][to_slices ? i : sliced];
    }
    return y;
  }

  std::vector<std::int64_t> signature() const override {
    return {pixels, channels, to_slices, int(from_dtype), int(dtype)};
  }

  Paths paths() const override {
    return {to_slices, int(from_dtype), int(dtype), pixels > 1, channels % 4, channels > 4};
  }

  bool shrink(const Shrinker& shrinker) override {
    return shrinker.halve(*this, &Conversion::pixels) ||
           shrinker.halve(*this, &Conversion::channels, 4);
  }

 private:
  Shape shape(bool is_sliced) const {
    if (is_sliced) return {ceil_div<std::int64_t>(channels, 4), pixels, batch, 4};
    return {batch, pixels, channels};
  }
};

}  // namespace mtlconv::detail
