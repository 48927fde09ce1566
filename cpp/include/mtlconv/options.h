// The options of a layer.
#pragma once

#include <mtlconv/attributes.h>
#include <mtlconv/device.h>

#include <optional>
#include <string>

namespace mtlconv {

struct Options {
  Sizes stride = 1;
  Padding padding;
  Sizes dilation = 1;
  /// Depthwise only: output channel c * multiplier + m reads input channel c.
  std::int64_t multiplier = 1;
  /// Dense and transposed layers only.
  std::int64_t groups = 1;
  /// Transposed layers only: extends the end of the output.
  Sizes output_padding = 0;
  /// Not for transposed layers.
  PaddingMode padding_mode = PaddingMode::zeros;
  Activation activation;
  Layout layout = Layout::nhwc;
  /// By default litert with channels last and torch with channels first.
  std::optional<WeightsLayout> weights_layout;
  /// How data and weights are stored, and the result's type. By default the input's, at each call.
  std::optional<DType> dtype;
  /// By default a Tensor argument's device, else Device().
  std::optional<Device> device;
  /// Forces one of Layer::kernels() by name. One that only other platforms or earlier
  /// releases have gives a warning, and the planner's choice.
  std::string kernel;
  Precision precision = Precision::standard;
  /// The layer will be called only once, so the planner passes over kernels that would gain less
  /// than their weights take to pack.
  bool single_use = false;
};

}  // namespace mtlconv
