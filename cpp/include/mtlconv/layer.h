// The convolutions, as layers that pack their weights once and take any input size.
#pragma once

#include <mtlconv/options.h>
#include <mtlconv/stream.h>
#include <mtlconv/tensor.h>

namespace mtlconv {

/// How a layer runs one input shape. Fields other than `kernel` may change between releases.
struct Plan {
  std::string kernel;
  std::string device;
  int threads = 0;     ///< In a threadgroup; 0 on the CPU.
  int splits = 1;      ///< Parts that a reduction, or a strip of rows, is split into.
  bool tuned = false;  ///< Whether `seconds` was measured rather than estimated.
  double seconds = 0;
};

/// What the layers share. Inputs are (N, H, W, C), (H, W, C) or (H, W), or have their
/// channels first with Layout::nchw. In place of H, W, 1-D has L and 3-D has D, H, W. Results are
/// activation(convolution + bias + residual). Copies of a layer share its packed weights and its
/// tuning.
class MTLCONV_API Layer {
 public:
  /// Copies the weights and the bias, which has one value for each output channel.
  Layer(Op op, const ArrayView& weights, const std::optional<ArrayView>& bias, Options options);

  /// Throws what the constructor would for these shapes, without needing the values. Given the
  /// shape of the `input` in mind, the message suggests only options that would fit it.
  static void check(Op op, const Shape& weights, const std::optional<Shape>& bias,
                    const Options& options, const std::optional<Shape>& input = {});

  /// Queues the work and returns without waiting.
  Tensor operator()(const Tensor& x, const Tensor* residual = nullptr) const;
  /// The same into `out`, which has the result's shape and type and may overlap an input.
  void run(const Tensor& x, Tensor& out, const Tensor* residual = nullptr) const;

  /// Host memory in, a finished result out.
  HostArray operator()(const ArrayView& x, const ArrayView* residual = nullptr) const;
  void run(const ArrayView& x, const MutableArrayView& out,
           const ArrayView* residual = nullptr) const;

  /// Throws what a call would for an input of this shape.
  Shape output_shape(const Shape& input) const;

  // In these four, `dtype` is by default the layer's, else float32, and `device` is by default
  // the layer's, else Device().

  /// The names of all the kernels that can run this input, the most promising first.
  std::vector<std::string> kernels(const Shape& input, std::optional<DType> dtype = {},
                                   const std::optional<Device>& device = {}) const;
  /// The kernel that will run. It is built and checked, and the weights are packed for it.
  Plan plan(const Shape& input, std::optional<DType> dtype = {},
            const std::optional<Device>& device = {}) const;
  /// Times the candidates on the device, and keeps the fastest correct one for this shape. It is
  /// also stored for other layers and later processes, in MTLCONV_CACHE_DIR or the user's cache
  /// folder. Each call measures again.
  Plan tune(const Shape& input, std::optional<DType> dtype = {},
            const std::optional<Device>& device = {}) const;
  /// Times the candidates as tune() does, for about `seconds`, and returns them in the planner's
  /// order. It neither checks their results nor keeps any.
  std::vector<Plan> survey(const Shape& input, double seconds, std::optional<DType> dtype = {},
                           const std::optional<Device>& device = {}) const;

  /// For a 1-D layer that is transposed, or padded with zeros by a fixed amount.
  Stream stream() const;

  Op op() const;
  const Options& options() const;
  /// The weights and bias as they were given, in float32. The bias may be empty.
  const Shape& weights_shape() const;
  std::vector<float> weights() const;
  std::vector<float> bias() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::LayerState> state_;
};

/// Filters each input channel by itself.
class Depthwise : public Layer {
 public:
  explicit Depthwise(const ArrayView& weights, const std::optional<ArrayView>& bias = {},
                     Options options = {})
      : Layer(Op::depthwise, weights, bias, std::move(options)) {}
};

/// Dense or grouped convolution. The kernel is not flipped.
class Conv2d : public Layer {
 public:
  explicit Conv2d(const ArrayView& weights, const std::optional<ArrayView>& bias = {},
                  Options options = {})
      : Layer(Op::conv2d, weights, bias, std::move(options)) {}
};

/// Input pixel i and tap t add to output pixel i * stride + t * dilation - padding.
class ConvTranspose2d : public Layer {
 public:
  explicit ConvTranspose2d(const ArrayView& weights, const std::optional<ArrayView>& bias = {},
                           Options options = {})
      : Layer(Op::conv_transpose2d, weights, bias, std::move(options)) {}
};

template <Op kOp>
class LayerOf : public Layer {
 public:
  explicit LayerOf(const ArrayView& weights, const std::optional<ArrayView>& bias = {},
                   Options options = {})
      : Layer(kOp, weights, bias, std::move(options)) {}
};

/// The same three for signals, and for volumes.
using Depthwise1d = LayerOf<Op::depthwise1d>;
using Conv1d = LayerOf<Op::conv1d>;
using ConvTranspose1d = LayerOf<Op::conv_transpose1d>;
using Depthwise3d = LayerOf<Op::depthwise3d>;
using Conv3d = LayerOf<Op::conv3d>;
using ConvTranspose3d = LayerOf<Op::conv_transpose3d>;

}  // namespace mtlconv
