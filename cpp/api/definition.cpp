#include "api/definition.h"

#include <algorithm>
#include <cmath>

#include "base/elements.h"
#include "base/range.h"
#include "base/report.h"
#include "base/shapes.h"

namespace mtlconv::detail {
namespace {

using std::int64_t;
using Kind = Activation::Kind;

bool in_range(int64_t value, int64_t least) { return value >= least && value < kElementLimit; }

void check_count(const char* op, const char* name, int64_t value) {
  if (!in_range(value, 1)) refuse(op, name, '=', value, " must be at least 1 and under 2^31");
}

Geometry check_options(Op op, const Options& options) {
  const char* name = name_of(op);
  const Geometry geometry(op, options, 1);
  check_count(name, "multiplier", options.multiplier);
  check_count(name, "groups", options.groups);

  const bool depthwise = is_depthwise(op), transposed = is_transposed(op);
  if (!depthwise && options.multiplier != 1) {
    refuse(name, "multiplier=", options.multiplier, " is an option of depthwise only");
  }
  if (depthwise && options.groups != 1) {
    refuse(name, "groups=", options.groups, " is not an option: each channel is a group");
  }
  const Sizes extra = geometry.output_padding;
  if (!transposed && (extra.planes || extra.rows || extra.columns)) {
    refuse(name, "output_padding is an option of conv_transpose", rank_of(op), "d only");
  }
  if (transposed && options.padding_mode != PaddingMode::zeros) {
    refuse(name, "padding_mode is not an option: this op's padding is a crop");
  }

  const Activation& activation = options.activation;
  if (activation.kind == Kind::clamp && !(activation.low <= activation.high)) {
    refuse(name, "activation=('clamp', ", activation.low, ", ", activation.high,
           ") must have low <= high");
  }
  if (activation.kind == Kind::leaky_relu && activation.slopes.size() != 1) {
    refuse(name, "activation 'leaky_relu' has ", activation.slopes.size(), " slopes, but takes 1");
  }
  for (const float slope : activation.slopes) {
    if (!std::isfinite(slope)) {
      refuse(name, "activation has a slope of ", slope, ", but slopes must be finite in float32");
    }
  }
  return geometry;
}

void check_span(const char* op, int64_t size, int64_t dilation) {
  const int64_t span = (size - 1) * dilation + 1;
  if (span >= kElementLimit) {
    refuse(op, "dilation=", dilation, " spreads a kernel of ", size, " over ", span,
           " pixels, but the limit is under 2^31");
  }
}

void check_slopes(Op op, const Activation& activation, int64_t outputs) {
  if (activation.kind == Kind::prelu && int64_t(activation.slopes.size()) != outputs) {
    refuse(name_of(op), "activation 'prelu' has ", activation.slopes.size(),
           " slopes, but needs one for each of the ", outputs, " output channels");
  }
}

// A single tap has no dilation, so kernels need not treat one as special.
Window make_window(WeightsFormat::Axis taps, int64_t stride, int64_t dilation) {
  return {int(taps.size), int(stride), taps.size == 1 ? 1 : int(dilation)};
}

}  // namespace

WeightsFormat Definition::check(Op op, const Shape& weights, const Options& options,
                                Companions companions) {
  const Shape* bias = companions.bias;
  const char* name = name_of(op);
  const Sizes dilation = check_options(op, options).dilation;
  const WeightsFormat format = parse_weights(op, weights, options, companions);
  check_span(name, format.planes.size, dilation.planes);
  check_span(name, format.rows.size, dilation.rows);
  check_span(name, format.columns.size, dilation.columns);
  if (bias && (bias->size() != 1 || !in_range(bias->front(), 1))) {
    refuse(name, "b has shape ", *bias, ", but must have one axis, with one value for each output",
           " channel");
  }
  if (format.for_any_channels) return format;
  if (bias && bias->front() != format.out_channels()) {
    refuse(name, "b has shape ", *bias, ", but ", describe_weights(op, weights, options), ", has ",
           format.out_channels(), " output channels",
           suggest_options(op, weights, options, companions));
  }
  check_slopes(op, options.activation, format.out_channels());
  return format;
}

Definition::Definition(Op layer_op, const ArrayView& weights, const std::optional<ArrayView>& bias,
                       Options layer_options)
    : op(layer_op),
      options(std::move(layer_options)),
      weights_shape(weights.shape),
      format_(check(op, weights_shape, options, {bias ? &bias->shape : nullptr})),
      geometry_(op, options, format_.columns.size),
      has_bias_(bias.has_value()) {
  check_address(name_of(op), "w", weights);
  if (bias) check_address(name_of(op), "b", *bias);
  const Activation& activation = options.activation;
  filter_.transposed = is_transposed(op);
  filter_.in_channels = int(format_.in_channels());
  filter_.out_channels = int(format_.out_channels());
  filter_.groups = int(format_.groups.size);
  const Sizes stride = geometry_.stride, dilation = geometry_.dilation;
  filter_.has_planes = rank_of(op) == 3;
  filter_.planes = make_window(format_.planes, stride.planes, dilation.planes);
  filter_.rows = make_window(format_.rows, stride.rows, dilation.rows);
  filter_.columns = make_window(format_.columns, stride.columns, dilation.columns);
  filter_.padding_mode = options.padding_mode;
  filter_.precision = options.precision;
  filter_.set_activation(activation);

  weights_[kTaps] = gather_taps(weights, format_);
  weights_[kBias] = bias ? to_floats(*bias) : std::vector<float>(filter_.out_channels);
  if (filter_.has_slopes) weights_[kSlopes] = activation.slopes;
  if (activation.kind == Kind::leaky_relu) {
    weights_[kSlopes].assign(filter_.out_channels, activation.slopes[0]);
  }

  const Magnitudes magnitudes = magnitudes_of(weights_[kTaps]);
  largest_tap_ = magnitudes.largest_finite;
  if (options.dtype) check_floating(name_of(op), *options.dtype), check_range(*options.dtype);
  if (!magnitudes.all_finite) {
    warn(join(name_of(op),
              ": w holds an infinity or a NaN. Where it meets padding or an edge of x,",
              " some kernels give NaN and others skip it, so devices may disagree there"));
  }
}

void Definition::check_range(DType dtype) const {
  if (dtype == DType::float32) return;
  const auto warning = check_half_range(name_of(op), "w", weights_[kTaps], largest_tap_);
  if (warning && !warned_of_underflow_.exchange(true)) warn(*warning);
}

void Definition::check_channels(const Shape& input, int64_t channels) const {
  if (channels == filter_.in_channels) return;
  const bool depthwise = is_depthwise(op);
  const Shape bias = {filter_.out_channels};
  refuse(
      name_of(op), "x of shape ", input, " has ", channels, " channels, but ",
      describe_weights(op, weights_shape, options), ", takes ", filter_.in_channels, " with ",
      depthwise ? "multiplier=" : "groups=", depthwise ? filter_.group_outputs() : filter_.groups,
      suggest_options(op, weights_shape, options, {has_bias_ ? &bias : nullptr, &input}));
}

Convolution Definition::convolution(const Shape& input, DType dtype) const {
  const Images images = as_images(name_of(op), "x", input, options.layout, rank_of(op));
  Convolution conv;
  conv.dtype = dtype;
  conv.filter = filter_for(input, images);
  conv.set_input(images, geometry_.padding, geometry_.output_padding, name_of(op), options.layout,
                 rank_of(op));
  return conv;
}

Filter Definition::filter_for(const Shape& input, const Images& images) const {
  if (!format_.for_any_channels) {
    check_channels(input, images.channels);
    return filter_;
  }
  const int64_t outputs = images.channels * options.multiplier;
  if (outputs > (kElementLimit - 1) / filter_.taps()) {
    refuse(name_of(op), "w of shape ", weights_shape, " for ", outputs,
           " output channels is past the limit of under 2^31 weights");
  }
  if (has_bias_ && int64_t(weights_[kBias].size()) != outputs) {
    refuse(name_of(op), "b has shape (", weights_[kBias].size(), ",), but x of shape ", input,
           " with multiplier=", options.multiplier, " gives ", outputs, " output channels");
  }
  check_slopes(op, options.activation, outputs);
  Filter filter = filter_;
  filter.in_channels = filter.groups = int(images.channels);
  filter.out_channels = int(outputs);
  return filter;
}

Shape Definition::output_shape(const Convolution& conv, std::size_t input_rank) const {
  return shape_of(conv.y_images(), input_rank, options.layout, rank_of(op));
}

const Constants& Definition::weights(const Convolution& conv, Constants& storage) const {
  if (conv.dtype == DType::float32 && !format_.for_any_channels) return weights_;
  storage = weights_;
  if (conv.dtype == DType::float16) {
    check_range(conv.dtype);
    for (float& tap : storage[kTaps]) tap = rounded(tap, conv.dtype);
  }
  if (format_.for_any_channels) {
    const std::size_t outputs = conv.filter.out_channels, taps = storage[kTaps].size();
    storage[kTaps].resize(outputs * taps);
    for (std::size_t i = taps; i < outputs * taps; ++i)
      storage[kTaps][i] = storage[kTaps][i - taps];
    storage[kBias].resize(outputs);
    if (filter_.has_slopes) storage[kSlopes].resize(outputs, weights_[kSlopes][0]);
  }
  return storage;
}

}  // namespace mtlconv::detail
