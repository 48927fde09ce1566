#include "cpu/convolution/turned.h"

#include "cpu/convolution/axis.h"
#include "cpu/threads.h"
#include "cpu/transpose.h"

namespace mtlconv::cpu {
namespace {

constexpr double kStripElements = 24 << 10;  // Well within the second-level cache.
constexpr Index kMostStripElements = 1 << 20;
constexpr double kStripMultiplies = 2e7, kMostMergedWeights = 64 << 10;

Convolution turned(Convolution conv) {
  std::swap(conv.filter.rows, conv.filter.columns);
  std::swap(conv.in_height, conv.in_width);
  std::swap(conv.out_height, conv.out_width);
  std::swap(conv.pad_top, conv.pad_left);
  return conv;
}

// How many columns lie in memory as one column's channels do, or 0 if turning takes copies.
int merged_columns(const Convolution& conv) {
  const Filter& filter = conv.filter;
  const int width = conv.in_width;
  if (conv.out_width != width) return 0;
  const bool apart = filter.depthwise() && filter.columns.size == 1 && filter.columns.stride == 1 &&
                     conv.pad_left == 0;
  const bool few = 1. * width * filter.out_channels * filter.taps() <= kMostMergedWeights;
  return width == 1 || (apart && few) ? width : 0;
}

std::vector<float> repeated(const std::vector<float>& values, int times) {
  std::vector<float> all;
  while (times--) all.insert(all.end(), values.begin(), values.end());
  return all;
}

// An image's rows, cut into strips that are all the same problem. So a strip's copy holds its
// padding, and the last one may reach past the image.
struct Strips {
  explicit Strips(const Convolution& whole)
      : in_row(Index{whole.in_width} * whole.filter.in_channels),
        out_row(Index{whole.out_width} * whole.filter.out_channels) {
    const bool transposed = whole.filter.transposed;
    const Index stride = whole.filter.rows.stride, span = whole.filter.rows.span();
    const double advance = transposed ? 1. / stride : stride;  // Input rows for each output row.
    const double halo = transposed ? span : 1. * span / stride;
    const double roomy = std::max(kStripElements / (in_row * advance + out_row), 4 * halo);
    const double timely = kStripMultiplies * whole.batch * whole.out_height / whole.multiplies();
    const Partition even(whole.out_height, Index(std::min(roomy, timely)) + 1);
    outputs = round_up(even[0].size(), transposed ? stride : 1);
    count = ceil_div<Index>(whole.out_height, outputs);
    if (transposed) {
      first_input = -ceil_div(span - 1 - whole.pad_top, stride);
      pad = whole.pad_top - first_input * stride;
      inputs = (outputs - 1 + pad) / stride + 1;
      step = outputs / stride;
    } else {
      first_input = -whole.pad_top;
      inputs = (outputs - 1) * stride + span;
      step = outputs * stride;
    }
  }

  double elements() const { return 1. * inputs * in_row + 1. * outputs * out_row; }

  Index in_row, out_row;    // Elements.
  Index count;              // In an image.
  Index inputs, outputs;    // Rows of each.
  Index first_input, step;  // The first strip's first row, and from there to the next strip's.
  Index pad = 0;
};

// Whether turning may pay.
bool is_narrow(const Convolution& conv) {
  constexpr int kWidest = 256;  // Rows this long pay for what each one costs.
  const int width = std::min(conv.in_width, conv.out_width);
  return width < kWidest && std::max(conv.in_height, conv.out_height) / 4 >= width &&
         (merged_columns(conv) || Strips(conv).elements() <= kMostStripElements);
}

// What the upright method runs.
Convolution inner_problem(Convolution conv) {
  if (const int columns = merged_columns(conv)) {
    conv.in_width = conv.out_width = 1;
    conv.filter.in_channels *= columns;
    conv.filter.out_channels *= columns;
    conv.filter.groups *= columns;
  } else {
    const Strips strips(conv);
    conv.batch = 1;
    conv.in_height = int(strips.inputs);
    conv.out_height = int(strips.outputs);
    conv.pad_top = int(strips.pad);
  }
  return turned(conv);
}

class Turned final : public Executable {
 public:
  Turned(const Convolution& conv, double cycles, std::shared_ptr<const Executable> inner)
      : conv_(conv),
        strips_(conv),
        rows_(Axis::rows(conv)),
        size_(size_of(conv.dtype)),
        cycles_(cycles),
        inner_(std::move(inner)) {}

  void run(const void* x, const void* residual, void* y) const override {
    const auto run_strip = [&](Index task) {
      const Index image = task / strips_.count, strip = task % strips_.count;
      const Index first = strip * strips_.outputs;
      const Index rows = std::min(strips_.outputs, conv_.out_height - first);
      const Index offset = (image * conv_.out_height + first) * strips_.out_row * size_;
      const Index width = conv_.out_width, pixel = conv_.filter.out_channels * size_;

      thread_local std::vector<float> scratch[2];
      char* const inputs = room(scratch[0], strips_.inputs * strips_.in_row);
      const Index elements = strips_.outputs * strips_.out_row;
      char* const outputs = room(scratch[1], elements * (residual ? 2 : 1));
      char* const addend = residual ? outputs + elements * size_ : nullptr;
      fetch(static_cast<const char*>(x) + image * conv_.image_inputs() * size_,
            strips_.first_input + strip * strips_.step, inputs);
      if (residual) {
        transpose(static_cast<const char*>(residual) + offset, width, addend, strips_.outputs, rows,
                  width, pixel);
      }
      inner_->run(inputs, addend, outputs);
      transpose(outputs, strips_.outputs, static_cast<char*>(y) + offset, width, width, rows,
                pixel);
    };
    parallel_for(conv_.batch * strips_.count, useful_threads(cycles_ * kSecondsPerCycle),
                 run_strip);
  }

 private:
  char* room(std::vector<float>& scratch, Index elements) const {
    return reinterpret_cast<char*>(aligned_scratch(scratch, ceil_div<Index>(elements * size_, 4)));
  }

  // Transposes a strip of an image's rows, from `first` on.
  void fetch(const char* image, Index first, char* to) const {
    const Index width = conv_.in_width, pixel = conv_.filter.in_channels * size_;
    for (Index row = 0, run; row < strips_.inputs; row += run) {
      const Index position = first + row, source = rows_.source(position);
      const Index left = strips_.inputs - row;
      if (source < 0) {
        run = position < 0 ? std::min(-position, left) : left;
        for (Index column = 0; column < width; ++column) {
          std::memset(to + (column * strips_.inputs + row) * pixel, 0, run * pixel);
        }
      } else {
        run = source == position ? std::min(conv_.in_height - position, left) : 1;
        transpose(image + source * width * pixel, width, to + row * pixel, strips_.inputs, run,
                  width, pixel);
      }
    }
  }

  const Convolution conv_;
  const Strips strips_;
  const Axis rows_;
  const Index size_;  // Of an element.
  const double cycles_;
  const std::shared_ptr<const Executable> inner_;
};

class TurnedMethod final : public Method {
 public:
  explicit TurnedMethod(const Method& upright) : Method(upright.name.data()), upright_(upright) {}

  bool supports(const Convolution& conv) const override {
    return is_narrow(conv) && conv.is_dense() && upright_.supports(inner_problem(conv));
  }

  double cycles(const Convolution& conv) const override {
    const double inner = upright_.cycles(inner_problem(conv));
    if (merged_columns(conv)) return inner;
    const Strips strips(conv);
    const double pixels = strips.inputs * conv.in_width + strips.outputs * conv.out_width;
    return conv.batch * strips.count * (inner + 0.4 * pixels + 0.3 * strips.elements() + 500);
  }

  int layout(const Convolution& conv) const override { return std::max(1, merged_columns(conv)); }

  std::shared_ptr<const Packed> repack(const Convolution& conv,
                                       const Constants& weights) const override {
    const Filter& filter = conv.filter;
    const Index rows = filter.rows.size, columns = filter.columns.size;
    const Index inputs = filter.group_inputs();
    std::vector<float> taps(weights[kTaps].size());
    for (std::size_t first = 0; first < weights[kTaps].size(); first += rows * columns * inputs) {
      transpose(&weights[kTaps][first], columns, &taps[first], rows, rows, columns,
                inputs * sizeof(float));
    }
    const int times = layout(conv);
    return upright_.repack(inner_problem(conv),
                           {repeated(taps, times), repeated(weights[kBias], times),
                            repeated(weights[kSlopes], times)});
  }

  std::shared_ptr<const Executable> prepare(const Convolution& conv,
                                            std::shared_ptr<const Packed> weights) const override {
    auto inner = upright_.prepare(inner_problem(conv), std::move(weights));
    if (merged_columns(conv)) return inner;
    return std::make_shared<Turned>(conv, cycles(conv), std::move(inner));
  }

 private:
  const Method& upright_;
};

}  // namespace

std::unique_ptr<Method> turned_method(const Method& upright) {
  return std::make_unique<TurnedMethod>(upright);
}

}  // namespace mtlconv::cpu
