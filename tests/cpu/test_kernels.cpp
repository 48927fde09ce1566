// Every CPU kernel and conversion against a float64 reference, on seeded random cases.
// usage: test_kernels [CASES [INSTRUCTION_SET]]
#include <algorithm>
#include <map>

#include "cpu/convolution/method.h"
#include "ops/conversion.h"
#include "support.h"

namespace mtlconv::test {
namespace {

std::string only_isa;

bool selected(std::string_view kernel) { return kernel.find(only_isa) != kernel.npos; }

Choices selected_choices(const Convolution& conv) {
  Choices choices;
  for (const Choice& choice : rank(*cpu::backend(), conv)) {
    if (selected(choice.kernel->name)) choices.push_back(choice);
  }
  require(!choices.empty(), "a problem has no kernel ", only_isa);
  return choices;
}

// A common window has at most 3 taps in each phase, as Winograd's method needs.
Window draw_window(Random& random, bool transposed, bool common) {
  Window window;
  if (common) {
    window.stride = transposed ? random.among({1, 2, 2, 3, 4, 8}) : 1;
    window.size = random.between(window.stride, 3 * window.stride);
  } else {
    window.size = random.among({1, 1, 2, 3, 3, 3, 4, 5, 5, 6, 7, 8, 11, 15});
    window.stride = random.among({1, 1, 1, 1, 2, 2, 2, 3, 4, 6});
  }
  if (!common || window.stride == 1) window.dilation = random.among({1, 1, 1, 1, 1, 2, 2, 3, 4});
  return window;
}

// Draws the sizes on one axis. Returns false if it has no output.
bool draw_axis(Random& random, bool transposed, int longest, const Window& window, int& inputs,
               int& outputs, int& pad) {
  inputs = random.one_in(5) ? random.between(1, 2) : random.between(1, longest);
  const int most = random.one_in(6) ? window.span() + 3 : window.span() / 2;
  pad = random.one_in(3) ? 0 : random.between(0, most);
  const int after = random.one_in(3) ? 0 : random.between(0, most);
  if (transposed) {
    outputs =
        (inputs - 1) * window.stride + window.span() - pad - after + random.among({0, 0, 1, 5});
    return outputs > 0;
  }
  outputs = (inputs + pad + after - window.span()) / window.stride + 1;
  return inputs + pad + after >= window.span();
}

// A large problem takes several blocks of channels, spans, panels and tasks.
Convolution draw_problem(Random& random) {
  const bool large = random.one_in(20);
  for (;;) {
    Convolution p;
    Filter& f = p.filter;
    f.transposed = random.one_in(3);
    const auto channels = [&] {
      return large && random.one_in(3) ? random.between(100, 700)
                                       : random.among({1, 2, 3, 4, 5, 8, 16, 17, 24, 48, 58, 83});
    };
    const bool common = random.one_in(3);
    f.rows = draw_window(random, f.transposed, common);
    f.columns = draw_window(random, f.transposed, common);
    if (random.one_in(common ? 6 : 2)) {
      f.groups = f.in_channels = random.one_in(12) ? 200 : channels();
      f.out_channels = f.groups * random.among({1, 1, 1, 1, 2, 3, 4, 19});
    } else {
      f.groups = random.among({1, 1, 1, 1, 2, 3});
      f.in_channels = f.groups * channels();
      f.out_channels = f.groups * channels();
    }
    if (!f.transposed && random.one_in(3)) f.padding_mode = PaddingMode(random.between(1, 4));
    const int activation = random.between(0, 5);
    f.has_slopes = activation == 0;
    if (activation == 1) f.low = 0;
    if (activation == 2) f.low = -0.5f, f.high = 0.75f;
    if (activation == 3) f.smooth = Smooth(random.between(1, 5));
    if (activation == 4) f.smooth = Smooth::hardswish, f.has_slopes = p.filter.rows.size % 2;
    p.dtype = random.one_in(3) ? DType::float16 : DType::float32;
    p.batch = random.among({1, 1, 2, 3});
    const bool signal = random.one_in(10);
    int height = signal ? 1 : large ? 90 : 30;
    int width = signal ? (large ? 100'000 : 1500) : large ? 300 : 40;
    if (signal && random.one_in(2)) {
      std::swap(height, width);
      width = random.among({1, 3, 9});
      if (random.one_in(2)) f.columns = {};
    }
    if (draw_axis(random, f.transposed, height, f.rows, p.in_height, p.out_height, p.pad_top) &&
        draw_axis(random, f.transposed, width, f.columns, p.in_width, p.out_width, p.pad_left) &&
        p.multiplies() < (large ? 1.5e7 : 1.5e6) &&
        p.batch * std::max(p.image_inputs(), p.image_outputs()) < (large ? 1e6 : 2e5)) {
      return p;
    }
  }
}

// Groups that a depthwise tile takes by diagonals.
Convolution draw_narrow_groups(Random& random) {
  for (;;) {
    Convolution p = draw_problem(random);
    p.filter.groups = random.among({1, 2, 3, 5, 13, 32});
    p.filter.in_channels = p.filter.out_channels =
        p.filter.groups * random.among({2, 2, 4, 4, 8, 16});
    if (p.multiplies() < 1.5e6) return p;
  }
}

// Too many weights for the cache, so that Winograd's method fetches ahead. Few draws have as many.
Convolution wide_problem(bool transposed) {
  Convolution p;
  p.filter.transposed = transposed;
  p.filter.rows = p.filter.columns = {3, transposed ? 2 : 1, 1};
  p.filter.in_channels = transposed ? 145 : 60;
  p.filter.out_channels = 109;
  p.in_height = 4, p.in_width = 5;
  p.out_height = transposed ? 8 : 4, p.out_width = transposed ? 10 : 5;
  p.pad_top = p.pad_left = 1;
  return p;
}

// Tall enough to be turned in several strips, with each kind of padding and of transposition.
Convolution draw_narrow_problem(Random& random) {
  for (;;) {
    Convolution p = draw_problem(random);
    const Filter& f = p.filter;
    if (draw_axis(random, f.transposed, 20'000, f.rows, p.in_height, p.out_height, p.pad_top) &&
        draw_axis(random, f.transposed, 9, f.columns, p.in_width, p.out_width, p.pad_left) &&
        p.image_inputs() + p.image_outputs() > 3e4 && p.multiplies() < 1e6 &&
        p.batch * (p.image_inputs() + p.image_outputs()) < 2e5) {
      return p;
    }
  }
}

// A depthwise filter about as large as its image.
Convolution draw_covered_problem(Random& random) {
  Convolution p = draw_problem(random);
  Filter& f = p.filter;
  f.transposed = false;
  f.padding_mode = PaddingMode::zeros;
  f.groups = f.in_channels = f.out_channels = random.among({1, 2, 3, 7, 16, 40, 65, 129, 300});
  const auto draw = [&](Window& window, int& inputs, int& outputs, int& pad) {
    window = {random.between(1, 17), random.between(1, 2), random.among({1, 1, 1, 2})};
    pad = random.among({0, 0, 0, 1, window.span()});
    inputs = window.span() + random.among({0, 0, 1, 2});
    outputs = (inputs + pad + random.between(0, 1) - window.span()) / window.stride + 1;
  };
  draw(f.rows, p.in_height, p.out_height, p.pad_top);
  draw(f.columns, p.in_width, p.out_width, p.pad_left);
  return p.multiplies() < 1.5e6 ? p : draw_covered_problem(random);
}

Doubles doubles_of(const Array& array) {
  Doubles values(array.size);
  for (Index i = 0; i < array.size; ++i) values[i] = array[i];
  return values;
}

// The same for a single tap, which the pixels in the padding or between the phases do not have.
Convolution wide_pointwise_problem(bool transposed) {
  Convolution p;
  p.filter.transposed = transposed;
  p.filter.rows.stride = p.filter.columns.stride = transposed ? 2 : 1;
  p.filter.in_channels = 100, p.filter.out_channels = 200;
  p.set_input({1, 4, 9, 100}, Padding(1, 1, 1, 1), 0, "test", Layout::nhwc);
  return p;
}

bool agrees(double value, double expected, double absolute, double relative) {
  if (std::isnan(expected)) return std::isnan(value);
  if (std::isinf(expected)) return value == expected;
  return std::abs(value - expected) <= absolute + relative * std::abs(expected);
}

// Planes of a smaller problem, or often of the 3x3 depthwise ones that have a kernel of their own.
Convolution draw_volume(Random& random) {
  for (;;) {
    Convolution p = draw_problem(random);
    Filter& f = p.filter;
    if (f.depthwise() && !f.transposed && random.one_in(2)) {
      f.rows = f.columns = {3, random.between(1, 2), 1};
      f.groups = f.in_channels = f.out_channels = random.among({16, 19, 70});
    }
    f.has_planes = true;
    f.planes = draw_window(random, f.transposed, !random.one_in(3));
    if (draw_axis(random, f.transposed, 6, f.planes, p.in_depth, p.out_depth, p.pad_front) &&
        draw_axis(random, f.transposed, 14, f.rows, p.in_height, p.out_height, p.pad_top) &&
        draw_axis(random, f.transposed, 20, f.columns, p.in_width, p.out_width, p.pad_left) &&
        p.work() < 2e6) {
      return p;
    }
  }
}

Convolution draw_channels_first(Random& random) {
  for (;;) {
    Convolution p = draw_problem(random);
    p.filter.rows = {}, p.in_height = p.out_height = 1, p.pad_top = 0;
    if (random.one_in(2)) {  // Taps that are a vector apart.
      const int more = random.between(1, 70);
      p.filter.columns.size += more, p.in_width += more * p.filter.columns.dilation;
    }
    if ((p.channels_first = p.suits_channels_first())) return p;
  }
}

// Some rows by themselves are those of `whole`, and no other row is written.
void test_band(const Convolution& p, const cpu::Method& method, const Constants& weights,
               const Array& x, const Array* residual, const Array& whole, Random& random) {
  const int first = random.between(0, p.out_height - 1),
            end = random.between(first + 1, p.out_height);
  Array y(whole.size, p.dtype);
  static_cast<const cpu::Banded&>(*method.prepare(p, method.repack(p, weights)))
      .run_rows(x.host, residual ? residual->host : nullptr, y.host, {first, end});
  for (Index i = 0; i < y.size; ++i) {
    const Index row = i / (p.out_width * p.y_pitch()) % p.out_height;
    require(agrees(y[i], row >= first && row < end ? whole[i] : NAN, 0, 0), method.name,
            ": output ", i, " differs with only rows ", first, " to ", end);
  }
}

void test_convolution(Convolution p, unsigned seed, Random& random,
                      std::map<std::string, int>& runs) {
  const Constants weights = random_weights(p, random);
  const bool fence_end = !random.one_in(4);
  const Index outputs = p.batch * p.image_outputs();
  Array x(p.batch * p.image_inputs(), p.dtype, fence_end), addend(outputs, p.dtype, fence_end);
  x.fill(random);
  addend.fill(random);
  if (random.one_in(3)) {
    for (const float odd : {NAN, INFINITY, -INFINITY})
      x.set(random.between(0, int(x.size) - 1), odd);
  }
  p.has_residual = random.one_in(4);
  const Array* const residual = p.has_residual ? &addend : nullptr;
  const std::vector<double> expected = p.reference({doubles_of(x), doubles_of(addend)}, weights);
  const double absolute = 1e-6 + 1e-7 * p.filter.taps() * p.filter.group_inputs();
  const double relative = p.dtype == DType::float16 ? 5e-4 : 2e-6;

  for (const Choice& choice : selected_choices(p)) {
    const Prepared prepared(p, weights, choice);
    Array y(outputs, p.dtype, fence_end), threaded(outputs, p.dtype);
    set_num_threads(1);
    prepared.run(x, residual, y);
    for (Index i = 0; i < outputs; ++i) {
      require(agrees(y[i], expected[i], absolute, relative), "seed ", seed, ", ",
              choice.kernel->name, ": output ", i, " is ", y[i], ", not ", expected[i]);
    }
    if (seed % 2 == 0) {
      set_num_threads(3);
      prepared.run(x, residual, threaded);
      for (Index i = 0; i < outputs; ++i) {
        require(agrees(threaded[i], y[i], 0, 0), "seed ", seed, ", ", choice.kernel->name,
                ": threads change output ", i);
      }
    }
    const auto& method = static_cast<const cpu::Method&>(*choice.kernel);
    if (seed % 2 && method.is_banded()) test_band(p, method, weights, x, residual, y, random);
    ++runs[choice.kernel->name];
  }
}

// Winograd's method mixes a tile's inputs, and must still keep each within its windows.
void test_containment(unsigned seed) {
  Random random(seed);
  const Convolution p = seed % 4 ? draw_problem(random) : draw_narrow_groups(random);
  const Constants weights = random_weights(p, random);
  Array x(p.batch * p.image_inputs(), p.dtype);
  x.fill(random);
  const Index spot = random.between(0, int(x.size) - 1);
  x.set(spot, NAN);
  const std::vector<double> reached = p.reference({doubles_of(x)}, weights);
  for (const Choice& choice : selected_choices(p)) {
    const Prepared prepared(p, weights, choice);
    Array clean(reached.size(), p.dtype), y(reached.size(), p.dtype);
    x.set(spot, 0);
    prepared.run(x, nullptr, clean);
    for (const float odd : {NAN, INFINITY, 6e4f}) {
      x.set(spot, odd);
      prepared.run(x, nullptr, y);
      for (Index i = 0; i < y.size; ++i) {
        require(std::isnan(reached[i]) || y[i] == clean[i], "seed ", seed, ", ",
                choice.kernel->name, ": ", odd, " changes output ", i, " from outside its window");
      }
    }
  }
}

// Each smooth activation over its whole range, through a filter that changes nothing.
void test_smooth_activations() {
  Convolution p;
  p.in_width = p.out_width = 4001;
  Array x(p.in_width, p.dtype);
  for (int i = 0; i < p.in_width; ++i) x.set(i, std::sinh((i - 2000) / 150.f) * 1e-3f);
  x.set(0, -INFINITY);
  x.set(x.size - 1, INFINITY);
  const Constants identity{{1}, {0}, {}};
  for (int smooth = 1; smooth <= 5; ++smooth) {
    p.filter.smooth = Smooth(smooth);
    const Doubles expected = p.reference({doubles_of(x)}, identity);
    const double absolute = smooth >= int(Smooth::hardswish) ? 5e-7 : 1e-35;
    for (const Choice& choice : selected_choices(p)) {
      Array y(x.size, p.dtype);
      Prepared(p, identity, choice).run(x, nullptr, y);
      for (Index i = 0; i < x.size; ++i) {
        require(agrees(y[i], expected[i], absolute, 1e-6), choice.kernel->name, ": activation ",
                smooth, " of ", x[i], " is ", y[i]);
      }
    }
  }
}

// Every float16 value, times a factor that makes it round, overflow or become subnormal.
void test_float16_rounding() {
  Convolution p;
  p.dtype = DType::float16;
  p.in_width = p.out_width = 1 << 16;
  Array x(p.in_width, p.dtype);
  for (int i = 0; i < p.in_width; ++i) static_cast<std::uint16_t*>(x.host)[i] = std::uint16_t(i);
  for (const float factor : {1.5f, 0.375f}) {
    for (const Choice& choice : selected_choices(p)) {
      Array y(x.size, p.dtype);
      Prepared(p, {{factor}, {0}, {}}, choice).run(x, nullptr, y);
      for (Index i = 0; i < x.size; ++i) {
        require(agrees(y[i], detail::from_half(detail::to_half(x[i] * factor)), 0, 0),
                choice.kernel->name, ": ", x[i], " times ", factor, " is ", y[i]);
      }
    }
  }
}

void test_conversion(unsigned seed) {
  Random random(seed);
  Conversion c;
  c.batch = random.between(1, 3);
  c.channels = random.among({1, 2, 3, 4, 5, 16, 42, 64, 131});
  c.pixels = random.between(1, int(10000 / c.channels));
  c.to_slices = random.one_in(2);
  c.from_dtype = DType(random.between(0, 1));
  c.dtype = DType(random.between(0, 1));
  Array from(element_count(c.inputs()[0].shape), c.from_dtype);
  Array to(element_count(c.output().shape), c.dtype), expected(to.size, c.dtype);
  from.fill(random);
  const Doubles values = c.reference({doubles_of(from)}, {});
  for (Index i = 0; i < to.size; ++i) expected.set(i, float(values[i]));
  Prepared(c, {}, rank(*cpu::backend(), c).at(0)).run(from, nullptr, to);
  require(to == expected, "conversion with seed ", seed);
}

}  // namespace
}  // namespace mtlconv::test

int main(int argc, char** argv) {
  using namespace mtlconv::test;
  const unsigned cases = argc > 1 ? std::atoi(argv[1]) : 1000;
  if (argc > 2) only_isa = argv[2];
  std::map<std::string, int> runs;
  for (unsigned seed = 0; seed < cases; ++seed) {
    Random random(seed);
    test_convolution(draw_problem(random), seed, random, runs);
  }
  for (const bool transposed : {false, true}) {
    Random random(cases);
    test_convolution(wide_problem(transposed), cases, random, runs);
    test_convolution(wide_pointwise_problem(transposed), cases, random, runs);
  }
  for (unsigned seed = 0; seed < cases / 4; ++seed) {
    Random random(seed);
    test_convolution(draw_narrow_groups(random), seed, random, runs);
  }
  for (unsigned seed = 0; seed < cases / 8; ++seed) {
    Random random(seed);
    test_convolution(seed % 3 ? draw_covered_problem(random) : draw_narrow_problem(random), seed,
                     random, runs);
  }
  for (unsigned seed = 0; seed < cases / 3; ++seed) {
    Random random(seed);
    test_convolution(seed % 4 ? draw_volume(random) : draw_channels_first(random), seed, random,
                     runs);
  }
  for (const auto& each : mtlconv::cpu::backend()->kernels) {
    const std::string& kernel = each->name;
    if (each->kind != typeid(Convolution) || !selected(kernel)) continue;
    require(runs[kernel] > 0, kernel, " never ran");
    std::cout << kernel << ": " << runs[kernel] << " cases agree\n";
  }
  for (unsigned seed = 0; seed < cases / 5; ++seed) test_containment(cases + seed);
  test_smooth_activations();
  test_float16_rounding();
  for (unsigned seed = 0; seed < cases / 4; ++seed) test_conversion(seed);
}
