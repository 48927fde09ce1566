// A few convolutions in a row, as one op, so that a kernel need not store what passes between them.
// Its inputs are x, and then its gates and its residual, if it has them.
#pragma once

#include "ops/convolution.h"

namespace mtlconv::detail {

struct Block final : Operation {
  static constexpr std::size_t kMostLayers = 4;
  static constexpr std::size_t kLayerConstants = kSlopes + 1;  // Its own are each layer's in turn.

  // Their types, batches and slices are ignored. Only the last may have a residual.
  std::vector<Convolution> layers;
  // Whether x is first multiplied by a factor for each image and channel, as in squeeze-and-excite.
  bool has_gates = false;
  // If not 0, x has this many pixels in each image, and the first layer takes their mean.
  std::int64_t averaged = 0;
  // The channels on either side for which the residual has zeros, and does not store them.
  Slice residual_zeros;

  // With the block's type and batch, and the slices of its x and its output.
  Convolution layer(std::size_t index) const;
  bool has_residual() const { return layers.back().has_residual; }
  int residual_input() const { return 1 + has_gates; }
  std::int64_t residual_channels() const {
    return layers.back().filter.out_channels - residual_zeros.pitch(0);
  }
  static Constants layer_constants(const Constants& all, std::size_t index) {
    return {all.begin() + index * kLayerConstants, all.begin() + (index + 1) * kLayerConstants};
  }

  std::unique_ptr<Operation> clone() const override { return std::make_unique<Block>(*this); }
  void validate() const override;
  std::vector<Operand> inputs() const override;
  Operand output() const override { return layer(layers.size() - 1).output(); }
  double multiplies() const override;
  Constants random_constants() const override;
  // Each layer's result may be rounded to the type.
  float tolerance() const override { return (layers.size() + has_gates) * layer(0).tolerance(); }
  void sharpen(std::vector<float>& x) const override;
  Doubles reference(const std::vector<Doubles>& inputs, const Constants& weights) const override;
  std::vector<std::int64_t> signature() const override;
  Paths paths() const override;
  bool shrink(const Shrinker& shrinker) override;
};

}  // namespace mtlconv::detail
