// From a picture's bytes to a model's values, in one pass. A table for each channel, which is its
// one constant, does the cast and any arithmetic. The layout may change on the way.
#pragma once

#include "base/elements.h"
#include "ops/op.h"

namespace mtlconv::detail {

struct Frame final : Operation {
  static constexpr std::int64_t kMostChannels = 4, kLevels = 256;

  std::int64_t pixels = 1, from_channels = 1, channels = 1;
  std::int64_t first = 0, step = 1;  // Channel c is the input's first + c * step.
  bool from_planes = false, to_planes = false;

  // In the input, from one pixel to the next, and from one of its channels to the next.
  std::int64_t pixel_step() const { return from_planes ? 1 : from_channels; }
  std::int64_t channel_step() const { return from_planes ? pixels : 1; }

  std::unique_ptr<Operation> clone() const override { return std::make_unique<Frame>(*this); }
  void validate() const override {
    const std::int64_t last = first + (channels - 1) * step;
    if (std::min(first, last) < 0 || std::max(first, last) >= from_channels ||
        channels > kMostChannels)
      refuse("frame", "its channels are not the input's");
    if (std::min({batch, pixels, channels}) < 1 || largest() >= kElementLimit)
      refuse("model", "the limit for an input of uint8 is under 2^31 elements");
  }
  std::vector<Operand> inputs() const override {
    return {{{batch, pixels * from_channels}, DType::uint8}};
  }
  Operand output() const override { return {{batch, pixels * channels}, dtype}; }
  Constants random_constants() const override {
    return {random_values(channels * kLevels, dtype, /*seed=*/10)};
  }

  Doubles reference(const std::vector<Doubles>& inputs, const Constants& table) const override {
    Doubles y(batch * pixels * channels);
    for (std::int64_t i = 0; i < std::int64_t(y.size()); ++i) {
      const std::int64_t image = i / pixels / channels;
      const std::int64_t pixel = (to_planes ? i : i / channels) % pixels;
      const std::int64_t c = (to_planes ? i / pixels : i) % channels, source = first + c * step;
      const double level =
          inputs[0][from_planes ? (image * from_channels + source) * pixels + pixel
                                : (image * pixels + pixel) * from_channels + source];
      y[i] = table[0][c * kLevels + std::int64_t(level)];
    }
    return y;
  }

  std::vector<std::int64_t> signature() const override {
    return {int(dtype), pixels, from_channels, channels, from_planes, to_planes};
  }
  Paths paths() const override {
    return {int(dtype), from_channels, channels,  first,
            step,       from_planes,   to_planes, batch * pixels % 4};
  }
  bool shrink(const Shrinker& shrinker) override {
    return shrinker.halve(*this, &Frame::pixels, 4);
  }
};

}  // namespace mtlconv::detail
