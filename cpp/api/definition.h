// A layer as its user defined it, validated: everything that is independent of any device.
#pragma once

#include <atomic>

#include "api/geometry.h"
#include "api/weights_format.h"
#include "ops/convolution.h"

namespace mtlconv::detail {

class Definition {
 public:
  Definition(Op layer_op, const ArrayView& weights, const std::optional<ArrayView>& bias,
             Options layer_options);

  // Refuses what the constructor would, by shapes alone.
  static WeightsFormat check(Op op, const Shape& weights, const Options& options,
                             Companions companions);

  // Refuses an input that does not fit.
  Convolution convolution(const Shape& input, DType dtype) const;
  Filter filter_for(const Shape& input, const Images& images) const;
  // One filter for any channels has only one channel here.
  const Filter& filter() const { return filter_; }
  const Geometry& geometry() const { return geometry_; }
  Shape output_shape(const Convolution& conv, std::size_t input_rank) const;

  // Refuses weights that overflow `dtype`, and warns, once, if they all but vanish in it.
  void check_range(DType dtype) const;

  // The values for `conv`: the layer's own, or a rounded or repeated copy left in `storage`.
  const Constants& weights(const Convolution& conv, Constants& storage) const;

  std::vector<float> given_weights() const { return scatter_taps(weights_[kTaps], format_); }
  std::vector<float> given_bias() const {
    return has_bias_ ? weights_[kBias] : std::vector<float>();
  }

  const Op op;
  const Options options;
  const Shape weights_shape;

 private:
  void check_channels(const Shape& input, std::int64_t channels) const;

  const WeightsFormat format_;
  const Geometry geometry_;
  const bool has_bias_;
  Filter filter_;
  Constants weights_ = Constants(3);
  float largest_tap_ = 0;  // The largest finite magnitude.
  mutable std::atomic<bool> warned_of_underflow_{false};
};

}  // namespace mtlconv::detail
