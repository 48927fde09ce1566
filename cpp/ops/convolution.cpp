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

Line line_of(const Convolution& c, bool rows) {
  Line line = rows ? Line{c.filter.rows, c.out_height, c.in_height, c.pad_top}
                   : Line{c.filter.columns, c.out_width, c.in_width, c.pad_left};
  if (c.filter.transposed) std::swap(line.windows, line.pixels);
  return line;
}

void set_line(Convolution& c, bool rows, Line line) {
  if (c.filter.transposed) std::swap(line.windows, line.pixels);
  (rows ? c.filter.rows : c.filter.columns) = line.window;
  (rows ? c.out_height : c.out_width) = int(std::clamp<int64_t>(line.windows, 0, INT32_MAX));
  (rows ? c.in_height : c.in_width) = int(std::clamp<int64_t>(line.pixels, 0, INT32_MAX));
  (rows ? c.pad_top : c.pad_left) = int(line.before);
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

std::vector<Link> links(const Convolution& c, bool rows) {
  const auto [window, windows, pixels, before] = line_of(c, rows);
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

double activate(const Filter& filter, double x, double slope) {
  return smoothed(filter.smooth,
                  std::clamp<double>(x < 0 ? x * slope : x, filter.low, filter.high));
}

}  // namespace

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

void Convolution::set_input(const Images& x, const Padding& padding, Pair output_padding,
                            const char* op, Layout layout) {
  const auto extent = filter.transposed ? transposed_extent : forward_extent;
  const Extent rows =
      extent(op, {"rows", x.height, filter.rows, padding.top, padding.bottom, output_padding.rows},
             padding.is_same);
  const Extent columns = extent(
      op, {"columns", x.width, filter.columns, padding.left, padding.right, output_padding.columns},
      padding.is_same);
  // Without padding its mode means nothing, and the quickest kernels are for zeros.
  if (!rows.padded && !columns.padded) filter.padding_mode = PaddingMode::zeros;
  const double elements = 1. * rows.size * columns.size * filter.out_channels;
  if (elements >= kElementLimit || elements * x.batch >= kCountable) {
    refuse(op, "the result would have shape ",
           shape_of({x.batch, rows.size, columns.size, filter.out_channels}, 4, layout),
           ", but the limit for one image is under 2^31 elements, and for a batch under 2^58");
  }
  batch = x.batch;
  in_height = int(x.height), out_height = rows.size, pad_top = rows.pad;
  in_width = int(x.width), out_width = columns.size, pad_left = columns.pad;
}

void Convolution::validate() const {
  const auto require = [](bool holds, const char* rule) {
    if (!holds) refuse("convolution", rule);
  };
  require(std::min({filter.in_channels, filter.out_channels, filter.groups}) > 0 &&
              filter.in_channels % filter.groups + filter.out_channels % filter.groups == 0,
          "groups must divide the channels");
  require(!places || int(places->size()) == filter.out_channels, "each output needs a place");
  for (const auto& [w, windows, pixels, before] : {line_of(*this, true), line_of(*this, false)}) {
    require(
        std::min<int64_t>({batch, w.size, w.stride, w.dilation, windows, pixels, before + 1}) > 0,
        "every size must be at least 1, and padding at least 0");
  }
  require(std::max(1. * x_pitch() * in_height * in_width, 1. * y_pitch() * out_height * out_width) <
              kElementLimit,
          "the limit for one image is under 2^31 elements");
}

std::vector<Operand> Convolution::inputs() const {
  std::vector<Operand> all = {{{batch, in_height, in_width, filter.in_channels}, dtype}};
  if (has_residual) all.push_back(output());
  return all;
}

Operand Convolution::output() const {
  return {{batch, out_height, out_width, filter.out_channels}, dtype};
}

double Convolution::multiplies() const {
  const double windows =
      filter.transposed ? 1. * in_height * in_width : 1. * out_height * out_width;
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
  const int64_t channels = filter.out_channels, depth = filter.group_inputs();
  const int64_t group_outputs = filter.group_outputs(), filter_size = filter.taps() * depth;
  const Doubles taps(weights[kTaps].begin(), weights[kTaps].end());
  const std::vector<Link> rows = links(*this, true), columns = links(*this, false);
  Doubles y = has_residual ? inputs[1] : Doubles(element_count(output().shape));
  for (int64_t image = 0; image < batch; ++image) {
    for (const Link row : rows) {
      for (const Link column : columns) {
        const int64_t from = (image * in_height + row.input) * in_width + column.input;
        const int64_t to = (image * out_height + row.output) * out_width + column.output;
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
    y[i] = activate(filter, y[i] + weights[kBias][o], filter.has_slopes ? weights[kSlopes][o] : 1);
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
  if (places) numbers.push_back(1);
  return numbers;
}

Paths Convolution::paths() const {
  Paths all = {int(dtype), places != nullptr, filter.transposed, int(filter.padding_mode),
               has_residual, filter.has_slopes, filter.low > -INFINITY, filter.high < INFINITY,
               int(filter.smooth),
               // Whole vectors, and what is left over.
               filter.groups > 1, filter.group_inputs() % 8, filter.group_inputs() > 8,
               filter.group_outputs() % 4, filter.group_outputs() > 4, filter.out_channels % 4,
               std::gcd(x_alignment(), 8), std::gcd(y_alignment(), 4)};
  for (const Line& line : {line_of(*this, true), line_of(*this, false)}) {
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
  const auto halve_line = [&](bool rows, int64_t size, auto resized) {
    smaller |= shrinker.halve(*this, size, 1, [&](Convolution& c, int64_t value) {
      set_line(c, rows, resized(line_of(c, rows), value));
    });
  };
  for (const bool rows : {true, false}) {
    halve_line(rows, line_of(*this, rows).windows,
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

  for (const bool rows : {true, false}) {
    for (int Window::* size : {&Window::size, &Window::dilation, &Window::stride}) {
      halve_line(rows, line_of(*this, rows).window.*size, [=](Line line, int64_t value) {
        Window window = line.window;
        window.*size = int(value);
        return with_windows(line, window, line.windows);
      });
    }
    halve_line(rows, line_of(*this, rows).before,
               [](Line line, int64_t pad) { return with_padding(line, pad, line.after()); });
    // Past the last window, as a transposed op's output_padding is.
    halve_line(rows, -line_of(*this, rows).after(), [](Line line, int64_t surplus) {
      line.pixels += line.after() + surplus;
      return line;
    });
    halve_line(rows, line_of(*this, rows).after(),
               [](Line line, int64_t pad) { return with_padding(line, line.before, pad); });
  }
  return smaller;
}

}  // namespace mtlconv::detail
