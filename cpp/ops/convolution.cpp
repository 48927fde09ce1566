#include "ops/convolution.h"

#include <cmath>

#include "base/elements.h"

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
  if (same) std::tie(axis.before, axis.after) = axis.window.same_padding(axis.input);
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

// Either kind of convolution lays `windows` windows over a line of `pixels` pixels and its padding.
struct Line {
  Window window;
  int64_t windows, pixels, before;
  int64_t after() const { return (windows - 1) * window.stride + window.span() - before - pixels; }
};

// Where a convolution keeps one axis.
struct AxisFields {
  Window Filter::* window;
  int Convolution::*inputs, Convolution::*outputs, Convolution::*pad;
};
constexpr AxisFields kPlanes = {&Filter::planes, &Convolution::in_depth, &Convolution::out_depth,
                                &Convolution::pad_front},
                     kRows = {&Filter::rows, &Convolution::in_height, &Convolution::out_height,
                              &Convolution::pad_top},
                     kColumns = {&Filter::columns, &Convolution::in_width, &Convolution::out_width,
                                 &Convolution::pad_left};
constexpr AxisFields kAxes[] = {kPlanes, kRows, kColumns};

Line line_of(const Convolution& c, AxisFields axis) {
  Line line = {c.filter.*axis.window, c.*axis.outputs, c.*axis.inputs, c.*axis.pad};
  if (c.filter.transposed) std::swap(line.windows, line.pixels);
  return line;
}

void set_line(Convolution& c, AxisFields axis, Line line) {
  if (c.filter.transposed) std::swap(line.windows, line.pixels);
  c.filter.*axis.window = line.window;
  c.*axis.outputs = int(std::clamp<int64_t>(line.windows, 0, INT32_MAX));
  c.*axis.inputs = int(std::clamp<int64_t>(line.pixels, 0, INT32_MAX));
  c.*axis.pad = int(line.before);
}

// Whether each output reads only the input in its own place.
bool keeps_apart(const Line& line) {
  return line.window.size == 1 && line.window.stride == 1 && line.before == 0 &&
         line.windows == line.pixels;
}

Shape operand_shape(const Convolution& c, const Images& a) {
  if (c.channels_first) return {a.batch, a.channels, a.width};
  if (c.filter.has_planes) return {a.batch, a.depth, a.height, a.width, a.channels};
  return {a.batch, a.height, a.width, a.channels};
}

// Of each of a batch's matrices.
Doubles transposed(const Doubles& values, int64_t rows, int64_t columns) {
  Doubles turned(values.size());
  for (int64_t i = 0; i < int64_t(values.size()); ++i) {
    const int64_t at = i % (rows * columns);
    turned[i - at + at % columns * rows + at / columns] = values[i];
  }
  return turned;
}

// The pixels follow the windows, and the padding keeps its share of one.
Line with_windows(const Line& line, Window window, int64_t windows) {
  const auto scaled = [&](int64_t pad) {
    return ceil_div<int64_t>(std::max<int64_t>(pad, -window.stride) * window.span(),
                             pad < 0 ? window.span() : line.window.span());
  };
  Line smaller = {window, windows, 0, scaled(line.before)};
  smaller.pixels = smaller.after() - scaled(line.after());
  return smaller;
}

Line with_padding(Line line, int64_t before, int64_t after) {
  line.windows = (before + line.pixels + after - line.window.span()) / line.window.stride + 1;
  line.before = before;
  return line;
}

struct Link {
  int64_t input, tap, output;
};

std::vector<Link> links(const Convolution& c, AxisFields axis) {
  const auto [window, windows, pixels, before] = line_of(c, axis);
  std::vector<Link> all;
  for (int64_t i = 0; i < windows; ++i) {
    for (int64_t tap = 0; tap < window.size; ++tap) {
      const int64_t j = padded_index(i * window.stride + tap * window.dilation - before, pixels,
                                     c.filter.padding_mode);
      if (j >= 0) all.push_back(c.filter.transposed ? Link{i, tap, j} : Link{j, tap, i});
    }
  }
  return all;
}

// After its outputs have become fewer, in the same tensor.
void keep_places(Convolution& c) {
  if (!c.places) return;
  c.output_slice.after += int64_t(c.places->size()) - c.filter.out_channels;
  c.places = std::make_shared<std::vector<int>>(c.places->begin(),
                                                c.places->begin() + c.filter.out_channels);
}

}  // namespace

double Filter::activated(double sum, double slope) const {
  return smoothed(smooth, std::clamp<double>(sum < 0 ? sum * slope : sum, low, high));
}

void Filter::set_activation(const Activation& activation) {
  using Kind = Activation::Kind;
  has_slopes = activation.kind == Kind::leaky_relu || activation.kind == Kind::prelu;
  if (activation.kind == Kind::clamp) low = activation.low, high = activation.high;
  static_assert(int(Kind::gelu) - int(Kind::prelu) == int(Smooth::gelu), "they end alike");
  smooth = Smooth(std::max(int(activation.kind) - int(Kind::prelu), 0));
}

void Filter::tame_bounds() {
  if (low > -INFINITY) low = -1;
  if (high < INFINITY) high = 1.5f;
}

void Convolution::set_input(const Images& x, const Padding& padding, Sizes output_padding,
                            const char* op, Layout layout, int axes) {
  const auto extent = [&](const AxisRequest& axis) {
    return (filter.transposed ? transposed_extent : forward_extent)(op, axis, padding.is_same);
  };
  const Extent planes = filter.has_planes ? extent({"planes", x.depth, filter.planes, padding.front,
                                                    padding.back, output_padding.planes})
                                          : Extent{1, 0};
  const Extent rows =
      extent({"rows", x.height, filter.rows, padding.top, padding.bottom, output_padding.rows});
  const Extent columns = extent({axes == 1 ? "frames" : "columns", x.width, filter.columns,
                                 padding.left, padding.right, output_padding.columns});
  // Without padding its mode means nothing, and the quickest kernels are for zeros.
  if (!planes.padded && !rows.padded && !columns.padded) filter.padding_mode = PaddingMode::zeros;
  const double elements = 1. * planes.size * rows.size * columns.size * filter.out_channels;
  if (elements >= kElementLimit || elements * x.batch >= kCountable) {
    refuse(op, "the result would have shape ",
           shape_of({x.batch, rows.size, columns.size, filter.out_channels, planes.size}, axes + 2,
                    layout, axes),
           ", but the limit for one ", item_name(axes),
           " is under 2^31 elements, and for a batch under 2^58");
  }
  batch = x.batch;
  in_depth = int(x.depth), out_depth = planes.size, pad_front = planes.pad;
  in_height = int(x.height), out_height = rows.size, pad_top = rows.pad;
  in_width = int(x.width), out_width = columns.size, pad_left = columns.pad;
}

Convolution Convolution::flattened() const {
  if (!filter.has_planes) return *this;
  Convolution flat = *this;
  if (keeps_apart(line_of(*this, kPlanes))) {
    flat.batch *= in_depth;
  } else if (keeps_apart(line_of(*this, kRows)) && keeps_apart(line_of(*this, kColumns))) {
    flat.in_width = flat.out_width = in_height * in_width;
    set_line(flat, kRows, line_of(*this, kPlanes));
  } else {
    return flat;
  }
  set_line(flat, kPlanes, {{}, 1, 1, 0});
  flat.filter.has_planes = false;
  return flat;
}

void Convolution::validate() const {
  const auto require = [](bool holds, const char* rule) {
    if (!holds) refuse("convolution", rule);
  };
  require(std::min({filter.in_channels, filter.out_channels, filter.groups}) > 0 &&
              filter.in_channels % filter.groups + filter.out_channels % filter.groups == 0,
          "groups must divide the channels");
  require(!places || int(places->size()) == filter.out_channels, "each output needs a place");
  require(!channels_first || suits_channels_first(), "this filter needs its channels last");
  require(filter.has_planes || (keeps_apart(line_of(*this, kPlanes)) && in_depth == 1),
          "only a volume has planes");
  for (const AxisFields axis : kAxes) {
    const auto [w, windows, pixels, before] = line_of(*this, axis);
    require(
        std::min<int64_t>({batch, w.size, w.stride, w.dilation, windows, pixels, before + 1}) > 0,
        "every size must be at least 1, and padding at least 0");
  }
  require(std::max(1. * x_pitch() * in_depth * in_height * in_width,
                   1. * y_pitch() * out_depth * out_height * out_width) < kElementLimit,
          "the limit for one image is under 2^31 elements");
}

std::vector<Operand> Convolution::inputs() const {
  std::vector<Operand> all = {{operand_shape(*this, x_images()), dtype}};
  if (has_residual) all.push_back(output());
  return all;
}

Operand Convolution::output() const { return {operand_shape(*this, y_images()), dtype}; }

double Convolution::multiplies() const {
  const double windows = filter.transposed ? 1. * in_depth * in_height * in_width
                                           : 1. * out_depth * out_height * out_width;
  return batch * windows * filter.out_channels * filter.taps() * filter.group_inputs();
}

int64_t Convolution::x_alignment() const {
  return std::gcd(std::gcd(input_slices[0].before, input_slices[0].after), filter.in_channels);
}

int64_t Convolution::y_alignment() const {
  if (places) return 1;
  return std::gcd(std::gcd(output_slice.before, output_slice.after),
                  std::gcd(input_slices[1].before, filter.out_channels));
}

std::array<int, 3> Convolution::first_phases() const {
  if (!filter.transposed) return {};
  return {pad_front % filter.planes.stride, pad_top % filter.rows.stride,
          pad_left % filter.columns.stride};
}

Constants Convolution::random_constants() const {
  const std::size_t outputs = filter.out_channels, depth = filter.taps() * filter.group_inputs();
  std::vector<float> bias = random_values(outputs, DType::float32, 11);
  // A hasty tanh or exp gives NaN on a large argument.
  if (filter.smooth != Smooth::none && outputs > 4)
    bias[1] = filter.smooth == Smooth::tanh ? 100 : -100;
  return {random_values(outputs * depth, dtype, 10, std::min(3 / std::sqrt(float(depth)), 1.f)),
          bias, random_values(filter.has_slopes ? outputs : 0, DType::float32, 12)};
}

Doubles Convolution::reference(const std::vector<Doubles>& inputs, const Constants& weights) const {
  if (channels_first) {
    Convolution last = *this;
    last.channels_first = false;
    const Doubles y = last.reference(
        {transposed(inputs[0], filter.in_channels, in_width),
         has_residual ? transposed(inputs[1], filter.out_channels, out_width) : Doubles()},
        weights);
    return transposed(y, out_width, filter.out_channels);
  }
  const int64_t channels = filter.out_channels, depth = filter.group_inputs();
  const int64_t group_outputs = filter.group_outputs(), filter_size = filter.taps() * depth;
  const Doubles taps(weights[kTaps].begin(), weights[kTaps].end());
  const std::vector<Link> in_plane = links(*this, kRows), columns = links(*this, kColumns);
  std::vector<Link> rows;  // Counted through all the planes.
  for (const Link plane : links(*this, kPlanes)) {
    for (const Link row : in_plane) {
      rows.push_back({plane.input * in_height + row.input, plane.tap * filter.rows.size + row.tap,
                      plane.output * out_height + row.output});
    }
  }
  Doubles y = has_residual ? inputs[1] : Doubles(element_count(output().shape));
  for (int64_t image = 0; image < batch; ++image) {
    for (const Link row : rows) {
      for (const Link column : columns) {
        const int64_t from = (image * in_depth * in_height + row.input) * in_width + column.input;
        const int64_t to =
            (image * out_depth * out_height + row.output) * out_width + column.output;
        const double* x = &inputs[0][from * filter.in_channels];
        const double* tap = &taps[(row.tap * filter.columns.size + column.tap) * depth];
        for (int64_t o = 0; o < channels; x += depth) {
          for (const int64_t end = o + group_outputs; o < end; ++o) {
            y[to * channels + o] += std::transform_reduce(x, x + depth, tap + o * filter_size, 0.0);
          }
        }
      }
    }
  }
  for (std::size_t i = 0; i < y.size(); ++i) {
    const int64_t o = i % channels;
    y[i] = filter.activated(y[i] + weights[kBias][o], filter.has_slopes ? weights[kSlopes][o] : 1);
  }
  return y;
}

// Neither a residual nor a clamp counts: they cost every kernel about the same.
std::vector<int64_t> Convolution::signature() const {
  const Filter& f = filter;
  // clang-format off
  std::vector<int64_t> numbers = {
          int(dtype), int(f.precision), f.transposed, f.in_channels, f.out_channels, f.groups,
          in_height, out_height, pad_top, f.rows.size, f.rows.stride, f.rows.dilation,
          in_width, out_width, pad_left, f.columns.size, f.columns.stride, f.columns.dilation,
          int(f.padding_mode), f.has_slopes, int(f.smooth)};
  // clang-format on
  if (places || channels_first) numbers.push_back(1 + channels_first);
  if (f.has_planes) {
    numbers.insert(numbers.end(), {in_depth, out_depth, pad_front, f.planes.size, f.planes.stride,
                                   f.planes.dilation});
  }
  return numbers;
}

Paths Convolution::paths() const {
  Paths all = {int(dtype), places != nullptr, channels_first, filter.transposed,
               int(filter.padding_mode), has_residual, filter.has_slopes, filter.low > -INFINITY,
               filter.high < INFINITY, int(filter.smooth),
               // Whole vectors, and what is left over.
               filter.groups > 1, filter.group_inputs() % 8, filter.group_inputs() > 8,
               filter.group_outputs() % 4, filter.group_outputs() > 4, filter.out_channels % 4,
               std::gcd(x_alignment(), 8), std::gcd(y_alignment(), 4)};
  for (const AxisFields axis : kAxes) {
    const Line line = line_of(*this, axis);
    const Window& w = line.window;
    const int64_t pad = std::max(line.before, line.after());
    all.insert(all.end(),
               {w.size > 1, w.stride > 1, w.dilation > 1, line.windows > 1, line.before > 0,
                line.after() > 0, pad >= w.span(), pad >= line.pixels, line.pixels > w.span()});
    if (!filter.transposed) continue;
    const Phases phases(w);  // Of unequal taps, of several, and of none.
    all.insert(all.end(), {w.size % phases.tap_step != 0, phases.most_taps() > 1,
                           std::min(w.size, phases.tap_step) < w.stride});
  }
  return all;
}

bool Convolution::shrink(const Shrinker& shrinker) {
  filter.tame_bounds();
  bool smaller = false;
  const auto halve_line = [&](AxisFields axis, int64_t size, auto resized) {
    smaller |= shrinker.halve(*this, size, 1, [&](Convolution& c, int64_t value) {
      set_line(c, axis, resized(line_of(c, axis), value));
    });
  };
  for (const AxisFields axis : kAxes) {
    halve_line(axis, line_of(*this, axis).windows,
               [](Line line, int64_t count) { return with_windows(line, line.window, count); });
  }
  smaller |= shrinker.halve(*this, filter.groups, 1, [](Convolution& c, int64_t groups) {
    c.filter.in_channels = int(c.filter.group_inputs() * groups);
    c.filter.out_channels = int(c.filter.group_outputs() * groups);
    c.filter.groups = int(groups);
    keep_places(c);
  });
  for (int Filter::* channels : {&Filter::in_channels, &Filter::out_channels}) {
    smaller |= shrinker.halve(*this, filter.*channels / filter.groups, 8,
                              [=](Convolution& c, int64_t count) {
                                c.filter.*channels = int(count * c.filter.groups);
                                keep_places(c);
                              });
  }
  if (smaller) return true;  // The window itself changes only as a last resort.

  for (const AxisFields axis : kAxes) {
    for (int Window::* size : {&Window::size, &Window::dilation, &Window::stride}) {
      halve_line(axis, line_of(*this, axis).window.*size, [=](Line line, int64_t value) {
        Window window = line.window;
        window.*size = int(value);
        return with_windows(line, window, line.windows);
      });
    }
    halve_line(axis, line_of(*this, axis).before,
               [](Line line, int64_t pad) { return with_padding(line, pad, line.after()); });
    // Past the last window, as a transposed op's output_padding is.
    halve_line(axis, -line_of(*this, axis).after(), [](Line line, int64_t surplus) {
      line.pixels += line.after() + surplus;
      return line;
    });
    halve_line(axis, line_of(*this, axis).after(),
               [](Line line, int64_t pad) { return with_padding(line, line.before, pad); });
  }
  return smaller;
}

}  // namespace mtlconv::detail
