// Convolution, in the one form that every back end sees: NHWC, with depthwise, dense and transposed
// told apart only by `transposed` and `groups`. Its inputs are x and, maybe, a residual. A signal
// is an image of one row, and a volume has a third axis, of planes.
#pragma once

#include "ops/op.h"
#include "ops/smooth.h"
#include "ops/window.h"

namespace mtlconv::detail {

// Everything about a convolution that does not depend on the input's size.
struct Filter {
  bool transposed = false;
  int in_channels = 1, out_channels = 1, groups = 1;
  Window rows, columns;
  PaddingMode padding_mode = PaddingMode::zeros;
  // After bias and residual, in this order: slopes on negative values, clamp, smooth activation.
  bool has_slopes = false;
  float low = -__builtin_inff(), high = __builtin_inff();
  Smooth smooth = Smooth::none;
  Precision precision = Precision::standard;
  Window planes = {};
  bool has_planes = false;  // If not, that axis has every size 1.

  void set_activation(const Activation& activation);
  double activated(double sum, double slope) const;
  // For a check, since a caller's own bounds might hide every sum.
  void tame_bounds();
  bool clamps() const { return low > -__builtin_inff() || high < __builtin_inff(); }
  bool has_activation() const { return has_slopes || clamps() || smooth != Smooth::none; }
  int group_inputs() const { return in_channels / groups; }
  int group_outputs() const { return out_channels / groups; }
  int taps() const { return planes.size * rows.size * columns.size; }
  // One input channel a group; the multiplier is group_outputs().
  bool depthwise() const { return groups == in_channels; }
};

// The constants. For float16 the taps have already been rounded to it.
enum {
  kTaps,    // out_channels, planes.size, rows.size, columns.size, group_inputs()
  kBias,    // out_channels, zero if there is none
  kSlopes,  // out_channels, or empty
};

// How the operands lie. A kernel takes one of these.
enum class Form {
  images,
  volumes,
  signals,  // (N, C, L), for a depthwise filter.
};

// Forward, output o reads input o * stride + t * dilation - pad for each tap t.
// Transposed, input i adds to output i * stride + t * dilation - pad.
//
// Every count is at least 1. On each axis the padded input (forward) or the uncropped output
// (transposed) is below kElementLimit, as are the elements of one input and one output image.
struct Convolution final : Operation {
  Filter filter;
  bool has_residual = false;
  int in_height = 1, in_width = 1, out_height = 1, out_width = 1;
  int in_depth = 1, out_depth = 1;
  int pad_top = 0, pad_left = 0, pad_front = 0;
  bool channels_first = false;  // Only if suits_channels_first(). It is never saved.
  // If not null, each output channel's own place in a pixel of y_pitch(), as a shuffle needs. Few
  // kernels take that, and it is never saved.
  std::shared_ptr<const std::vector<int>> places;

  // Sets all the sizes from the input's, whose channels must be the filter's. Refuses in the name
  // of `op`, and with shapes in `layout` that have so many spatial axes.
  void set_input(const Images& x, const Padding& padding, Sizes output_padding, const char* op,
                 Layout layout, int axes = 2);
  Images x_images() const { return {batch, in_height, in_width, filter.in_channels, in_depth}; }
  Images y_images() const { return {batch, out_height, out_width, filter.out_channels, out_depth}; }
  // The same sums on images, if a volume's filter keeps its planes apart, or the pixels of a plane.
  Convolution flattened() const;

  std::unique_ptr<Operation> clone() const override { return std::make_unique<Convolution>(*this); }
  void validate() const override;
  std::vector<Operand> inputs() const override;
  Operand output() const override;
  std::int64_t output_place(std::int64_t channel) const override {
    return places ? (*places)[channel] : Operation::output_place(channel);
  }
  double multiplies() const override;
  Constants random_constants() const override;
  float tolerance() const override { return allows_half_sums() ? 1e-2f : Operation::tolerance(); }
  Doubles reference(const std::vector<Doubles>& inputs, const Constants& weights) const override;
  std::vector<std::int64_t> signature() const override;
  Paths paths() const override;
  bool shrink(const Shrinker& shrinker) override;

  // For many outputs of a single input, a matrix product repays the conversion.
  bool suits_channels_first() const {
    return !filter.transposed && !filter.has_planes && filter.depthwise() &&
           (filter.groups > 1 || filter.out_channels <= 8) && in_height == 1 && out_height == 1 &&
           filter.rows.size == 1 && pad_top == 0 && !places;
  }
  bool has_form(Form form) const {
    // A single channel lies both ways.
    if (form == Form::signals) {
      return is_dense() && (channels_first || (filter.out_channels == 1 && suits_channels_first()));
    }
    return !channels_first && filter.has_planes == (form == Form::volumes);
  }
  // Whether each output pixel is a full product with the input pixel in its own place.
  bool is_pointwise() const {
    const auto keeps = [](const Window& w, int inputs, int outputs, int pad) {
      return w.size == 1 && w.stride == 1 && inputs == outputs && pad == 0;
    };
    return !filter.transposed && filter.groups == 1 && has_form(Form::images) &&
           keeps(filter.rows, in_height, out_height, pad_top) &&
           keeps(filter.columns, in_width, out_width, pad_left);
  }
  bool allows_half_sums() const {
    return dtype == DType::float16 && filter.precision == Precision::fast;
  }

  // In elements, from one pixel to the next, and from one image to the next.
  std::int64_t x_pitch() const { return input_slices[0].pitch(filter.in_channels); }
  std::int64_t y_pitch() const { return output_slice.pitch(filter.out_channels); }
  std::int64_t image_inputs() const { return x_pitch() * x_images().pixels(); }
  std::int64_t image_outputs() const { return y_pitch() * y_images().pixels(); }
  // From the first element of x to the end of its tensor.
  std::int64_t x_extent() const { return batch * image_inputs() - input_slices[0].before; }
  // The most elements that every pixel starts and ends on a multiple of; y's counts the residual.
  std::int64_t x_alignment() const;
  std::int64_t y_alignment() const;
  // Transposed, the order of a filter's phases follows its crop, and so may its packed weights.
  std::array<int, 3> first_phases() const;
  // Kernels read the residual at the output's own offsets.
  bool residual_has_y_pitch() const {
    return !has_residual || input_slices[1].pitch(0) == output_slice.pitch(0);
  }
};

}  // namespace mtlconv::detail
