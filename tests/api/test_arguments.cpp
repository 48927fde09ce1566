// Seeded options from the small to the absurd. Each call is refused or agrees with a reference, on
// every kernel, and under UBSan no arithmetic on the way overflows.
#include <algorithm>
#include <limits>

#include "checks.h"

namespace mtlconv::test {
namespace {

__extension__ using Wide = __int128;
constexpr Index kLimit = Index{1} << 31;

Index absurd(Random& random) {
  constexpr Index kMost = std::numeric_limits<Index>::max();
  const Index values[] = {0, -1, kLimit - 1, kLimit, 2 * kLimit + 1, kMost, -kMost - 1};
  return values[random.between(0, 6)];
}

Index vast(Random& random) {
  return (Index{1} << random.among({15, 16, 24, 27, 28, 29, 30})) + random.between(-1, 1);
}

// One axis of a call. Vast values come together, so that the result is often still small.
struct Axis {
  Axis(Random& random, bool is_transposed) : transposed(is_transposed) {
    const int style = random.between(0, 7);
    size = random.between(1, 9);
    taps = random.among({1, 2, 3, 3, 3, 4, 5});
    stride = style == 0 || style == 1 ? vast(random) : random.among({1, 1, 2, 2, 3});
    dilation = style == 1 || style == 2 ? vast(random) : random.among({1, 1, 1, 2});
    extra = transposed ? random.among({0, 0, 1, 3}) : 0;
    // What the padding must add, or the crop remove, to leave about the input's size.
    const Index slack = (size - 1) * (stride - 1) + (taps - 1) * dilation;
    before = random.between(0, int(size) - 1) * (stride - 1) +
             random.between(0, int(taps) - 1) * dilation + random.between(0, 1);
    after = std::max<Index>(slack - before, 0) + random.between(0, 1);
    Index* const fields[] = {&stride, &dilation, &before, &after};
    if (random.one_in(12)) *fields[random.between(0, 3)] = absurd(random);
  }

  // 0 if the manual's rules refuse it.
  Index outputs() const {
    if (std::min(stride, dilation) < 1 || std::min(before, after) < 0) return 0;
    if (std::max({stride, dilation, before, after}) >= kLimit) return 0;
    const Wide span = Wide{taps - 1} * dilation + 1;
    const Wide whole = transposed ? Wide{size - 1} * stride + span + extra : size + before + after;
    if (whole >= kLimit || (!transposed && whole < span)) return 0;
    return std::max<Index>(transposed ? whole - before - after : (whole - span) / stride + 1, 0);
  }

  // The input that `tap` brings to `output`, or -1.
  Index source(Index output, Index tap, PaddingMode mode) const {
    if (transposed) {
      const Index at = output + before - tap * dilation;
      return at >= 0 && at % stride == 0 && at / stride < size ? at / stride : -1;
    }
    const Index at = output * stride + tap * dilation - before;
    if (mode == PaddingMode::zeros) return at >= 0 && at < size ? at : -1;
    if (mode == PaddingMode::edge || size == 1) return std::clamp<Index>(at, 0, size - 1);
    const bool reflect = mode == PaddingMode::reflect;
    const Index period = mode == PaddingMode::wrap ? size : 2 * size - 2 * reflect;
    const Index phase = (at % period + period) % period;
    return phase < size ? phase : period - phase - !reflect;
  }

  bool transposed;
  Index size, taps, stride, dilation, before, after, extra;
};

struct Call {
  explicit Call(Random random, Op which)
      : op(which), rows(random, op == Op::conv_transpose2d), columns(random, rows.transposed) {
    groups = random.among({1, 1, 3, 4, 8});
    inputs = op == Op::depthwise ? 1 : random.among({1, 3, 4, 8});
    outputs = random.among({1, 1, 2, 4, 9});
    x_shape = {random.between(1, 2), rows.size, columns.size, groups * inputs};
    w_shape = {groups * outputs, rows.taps, columns.taps, inputs};
    y_shape = {x_shape[0], rows.outputs(), columns.outputs(), w_shape[0]};
    x = random_floats(x_shape, random);
    w = random_floats(w_shape, random);
    options.stride = {rows.stride, columns.stride};
    options.dilation = {rows.dilation, columns.dilation};
    options.padding = {rows.before, rows.after, columns.before, columns.after};
    options.output_padding = {rows.extra, columns.extra};
    (op == Op::depthwise ? options.multiplier : options.groups) =
        op == Op::depthwise ? outputs : groups;
    if (!rows.transposed && random.one_in(2))
      options.padding_mode = PaddingMode(random.between(1, 4));
    options.weights_layout = WeightsLayout::mlx;
    options.dtype = DType(random.between(0, 1));
  }

  Layer layer() const { return Layer(op, {w.data(), w_shape}, {}, options); }

  std::vector<double> reference() const {
    std::vector<double> y(count_of(y_shape));
    const Index channels = y_shape[3];
    for (Index pixel = 0; pixel < Index(y.size()) / channels; ++pixel) {
      const Index line = pixel / y_shape[2], image = line / y_shape[1];
      for (Index tap = 0; tap < rows.taps * columns.taps; ++tap) {
        const Index row = rows.source(line % y_shape[1], tap / columns.taps, options.padding_mode);
        const Index column =
            columns.source(pixel % y_shape[2], tap % columns.taps, options.padding_mode);
        if (row < 0 || column < 0) continue;
        const float* from = &x[((image * rows.size + row) * columns.size + column) * x_shape[3]];
        for (Index o = 0; o < channels; ++o) {
          for (Index i = 0; i < inputs; ++i) {
            y[pixel * channels + o] += double(from[o / outputs * inputs + i]) *
                                       w[(o * rows.taps * columns.taps + tap) * inputs + i];
          }
        }
      }
    }
    return y;
  }

  Op op;
  Axis rows, columns;
  Index groups, inputs, outputs;
  Shape x_shape, w_shape, y_shape;
  Floats x, w;
  Options options;
};

// Returns whether the call was valid, and small enough to run.
bool test_call(unsigned seed, const Device& device) {
  Call call(Random(seed), Op(seed % 3));
  call.options.device = device;
  const Wide image = Wide{call.y_shape[1]} * call.y_shape[2] * call.y_shape[3];
  const bool valid = image > 0 && image < kLimit;
  try {
    const Shape shape = call.layer().output_shape(call.x_shape);
    require(valid && shape == call.y_shape, "seed ", seed, " was accepted, or has the wrong shape");
  } catch (const std::invalid_argument& error) {
    require(!valid, "seed ", seed, " was refused: ", error.what());
    return false;
  }
  const auto kernels = call.layer().kernels(call.x_shape);
  require(!kernels.empty(), "seed ", seed, " has no kernel");
  if (image > 20'000) return false;

  const std::vector<double> expected = call.reference();
  const double rounding = call.options.dtype == DType::float16 ? 1e-3 : 0;
  const Floats poison(expected.size(), NAN);
  for (const std::string& kernel : kernels) {
    call.options.kernel = kernel;
    Tensor out = to_device({poison.data(), call.y_shape}, call.options.dtype, device);
    call.layer().run(to_device({call.x.data(), call.x_shape}, {}, device), out);
    const Floats y = floats_of(out);
    for (std::size_t i = 0; i < y.size(); ++i) {
      require(std::abs(y[i] - expected[i]) < 1e-4 + rounding * std::abs(expected[i]), "seed ", seed,
              ", ", kernel, " on ", device.name(), ": y[", i, "] is ", y[i], ", not ", expected[i]);
    }
  }
  return true;
}

}  // namespace
}  // namespace mtlconv::test

int main(int argc, char** argv) {
  using namespace mtlconv::test;
  const unsigned calls = argc > 1 ? std::atoi(argv[1]) : 600;
  for (const mtlconv::Device& device : test_devices()) {
    unsigned ran = 0;
    for (unsigned seed = 0; seed < calls; ++seed) ran += test_call(seed, device);
    std::cout << device.name() << ": " << ran << " of " << calls << " calls ran and agree\n";
    require(ran > calls / 3 && ran < calls, "the draw is lopsided");
  }
}
