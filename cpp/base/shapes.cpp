#include "base/shapes.h"

#include <algorithm>
#include <limits>

#include "base/report.h"

namespace mtlconv::detail {
namespace {

using std::int64_t;

struct Extent {
  int size, pad;
  bool padded = false;
};

// What the options ask of one axis. Each value is below 2^31, so no product here overflows.
struct AxisRequest {
  const char* unit;
  int64_t input;
  Window window;
  int64_t before, after, extra;
};

Extent forward_extent(const char* op, AxisRequest axis, bool same) {
  const int64_t span = axis.window.span(), stride = axis.window.stride;
  if (same) {
    const int64_t needed = (ceil_div(axis.input, stride) - 1) * stride + span;
    const int64_t total = std::max<int64_t>(needed - axis.input, 0);
    axis.before = total / 2;
    axis.after = total - axis.before;
  }
  const int64_t padded = axis.input + axis.before + axis.after;
  if (padded >= kElementLimit) {
    refuse(op, "padding of ", axis.before, " and ", axis.after, " makes x ", padded, ' ', axis.unit,
           " long, but the limit is under 2^31");
  }
  if (padded < span) {
    refuse(op, "there is no output pixel: x has ", axis.input, ' ', axis.unit, " (", padded,
           " with padding), but a kernel of ", axis.window.size, " with dilation ",
           axis.window.dilation, " needs at least ", span);
  }
  return {int((padded - span) / stride + 1), int(axis.before), padded > axis.input};
}

Extent transposed_extent(const char* op, AxisRequest axis, bool same) {
  const int64_t span = axis.window.span(), stride = axis.window.stride;
  const int64_t full = (axis.input - 1) * stride + span + axis.extra;
  if (same) axis.before = std::max<int64_t>(span - stride, 0) / 2;
  const int64_t size = same ? axis.input * stride + axis.extra : full - axis.before - axis.after;
  if (std::max(full, size) >= kElementLimit) {
    refuse(op, "stride ", stride, " and output_padding ", axis.extra, " spread x over ",
           std::max(full, size), ' ', axis.unit, ", but the limit is under 2^31");
  }
  if (size < 1) {
    refuse(op, "there is no output pixel: padding of ", axis.before, " and ", axis.after,
           " must crop fewer than the ", full, ' ', axis.unit, " of the result");
  }
  return {int(size), int(axis.before)};
}

int64_t saturating_product(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? std::numeric_limits<int64_t>::max() : product;
}

int64_t image_elements(const Images& images) {
  return saturating_product(saturating_product(images.height, images.width), images.channels);
}

// Leaves room for the element size, for spare lanes and for rounding up.
constexpr int64_t kCountable = int64_t{1} << 58;

}  // namespace

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count = saturating_product(count, size);
  return count;
}

void check_countable(const char* op, const char* argument, const Shape& shape) {
  if (std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < 0; })) {
    refuse(op, argument, " has shape ", shape, ", but no size may be negative");
  }
  if (element_count(shape) >= kCountable) {
    refuse(op, argument, " has shape ", shape, ", but the limit is under 2^58 elements");
  }
}

Images as_images(const char* op, const char* argument, const Shape& shape, Layout layout) {
  const std::size_t rank = shape.size();
  const bool nhwc = layout == Layout::nhwc;
  if (rank < 2 || rank > 4) {
    refuse(op, argument, " has shape ", shape, ", but must be ",
           nhwc ? "(N, H, W, C), (H, W, C)" : "(N, C, H, W), (C, H, W)", " or (H, W)");
  }
  check_countable(op, argument, shape);
  const int64_t batch = rank == 4 ? shape[0] : 1;
  const int64_t* image = shape.data() + (rank == 4);
  const Images images = rank == 2 ? Images{1, shape[0], shape[1], 1}
                        : nhwc    ? Images{batch, image[0], image[1], image[2]}
                                  : Images{batch, image[1], image[2], image[0]};
  const int64_t elements = image_elements(images);
  if (elements == 0) {
    refuse(op, argument, " has shape ", shape, ", but only its batch axis may be empty");
  }
  if (elements >= kElementLimit) {
    refuse(op, argument, " has shape ", shape, ", but the limit for one image is under 2^31",
           " elements");
  }
  return images;
}

Shape shape_of(const Images& images, std::size_t rank, Layout layout) {
  const auto [batch, height, width, channels] = images;
  if (rank == 2 && channels == 1) return {height, width};
  Shape shape = layout == Layout::nhwc ? Shape{batch, height, width, channels}
                                       : Shape{batch, channels, height, width};
  if (rank < 4) shape.erase(shape.begin());
  return shape;
}

Convolution make_problem(Op op, Filter filter, const Options& options, const Images& input,
                         DType dtype) {
  const char* name = name_of(op);
  const Padding& padding = options.padding;
  const auto extent = filter.transposed ? transposed_extent : forward_extent;
  const Extent rows = extent(
      name,
      {"rows", input.height, filter.rows, padding.top, padding.bottom, options.output_padding.rows},
      padding.is_same);
  const Extent columns = extent(name,
                                {"columns", input.width, filter.columns, padding.left,
                                 padding.right, options.output_padding.columns},
                                padding.is_same);
  // Without padding its mode means nothing, and the quickest kernels are for zeros.
  if (!rows.padded && !columns.padded) filter.padding_mode = PaddingMode::zeros;
  const Images output = {input.batch, rows.size, columns.size, filter.out_channels};
  const int64_t elements = image_elements(output);
  if (elements >= kElementLimit || saturating_product(elements, input.batch) >= kCountable) {
    refuse(name, "the result would have shape ", shape_of(output, 4, options.layout),
           ", but the limit for one image is under 2^31 elements, and for a batch under 2^58");
  }
  return {filter,    dtype,        input.batch, int(input.height), int(input.width),
          rows.size, columns.size, rows.pad,    columns.pad};
}

}  // namespace mtlconv::detail
