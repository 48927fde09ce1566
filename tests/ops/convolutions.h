// Seeded convolutions, most of them of the kinds that have kernels of their own.
#pragma once

#include <utility>

#include "ops/convolution.h"
#include "support.h"

namespace mtlconv::test {

// The layers that some kernels are for, and that chance alone would seldom give.
inline void make_special(Filter& f, Random& random) {
  const int kind = random.between(0, 3);
  f.transposed = kind == 0;
  f.groups = kind == 1 ? random.between(1, 5) : 1;
  f.in_channels = f.groups * (kind == 2 ? 3 : random.among({4, 8, kind == 1 ? 4 : 20}));
  f.out_channels = f.groups * random.among({1, 3, 4, kind == 2 ? 16 : 8});
  f.rows = f.columns = {kind == 3 ? 1 : 3, kind == 2 ? random.between(1, 2) : 1, 1};
  if (!f.transposed) return;
  f.columns = {random.between(4, 25), random.between(9, 12), 1};
  f.padding_mode = PaddingMode::zeros;
}

// A pointwise layer with many inputs and few pixels.
inline Convolution draw_deep(Random& random) {
  Convolution conv;
  conv.dtype = DType(random.between(0, 1));
  conv.has_residual = random.one_in(3);
  conv.filter.in_channels = 4 * random.between(1, 300);
  conv.filter.out_channels = random.between(1, 40);
  if (random.one_in(2)) conv.filter.set_activation(Activation::relu6());
  conv.set_input({random.between(1, 2), 1, random.between(1, 9), conv.filter.in_channels}, {}, 0,
                 "draw", Layout::nhwc);
  return conv;
}

// Sides and channel counts are up to about `scale` times those of a small one.
inline Convolution draw_convolution(Random& random, int scale = 1) {
  Convolution conv;
  Filter& f = conv.filter;
  conv.dtype = DType(random.between(0, 1));
  conv.has_residual = random.one_in(3);
  f.transposed = random.one_in(3);
  const auto window = [&] {
    return Window{random.among({1, 2, 3, 3, 3, 4, 5, 5, 7}), random.among({1, 1, 1, 2, 2, 2, 3, 4}),
                  random.among({1, 1, 1, 1, 1, 2, 3})};
  };
  f.rows = window();
  f.columns = random.one_in(4) ? window() : f.rows;
  const auto channels = [&] {
    return random.among({1, 2, 3, 4, 8, 16, 17, 24}) *
           (random.one_in(3) ? 1 : random.between(1, scale));
  };
  const bool depthwise = random.one_in(2);
  f.groups = depthwise ? channels() : random.among({1, 1, 1, 2, 3});
  f.in_channels = f.groups * (depthwise ? 1 : channels());
  f.out_channels = f.groups * (depthwise ? random.among({1, 1, 1, 2, 4}) : channels());
  if (!f.transposed && random.one_in(3)) f.padding_mode = PaddingMode(random.between(1, 4));
  if (depthwise && !f.transposed && random.one_in(2)) {  // As in a mobile network.
    f.rows = f.columns = {random.among({3, 5, 5, 7}), random.among({1, 1, 2}), 1};
    f.groups = f.in_channels = round_up(f.groups, 4);
    f.out_channels = f.groups * random.among({1, 1, 1, 1, 4});
    if (random.one_in(2)) f.precision = Precision::fast;
  }
  const Activation activations[] = {
      {}, Activation::relu6(), Activation::leaky_relu(0), Activation::Kind::silu};
  f.set_activation(activations[random.between(0, 3)]);

  const bool same = !random.one_in(4);
  const auto side = [&](const Window& w) {
    return (same || f.transposed ? 0 : w.span()) +
           random.between(1, (f.transposed ? 4 : 9) * scale);
  };
  const auto set_input = [&] {
    conv.set_input({random.between(1, 2 * scale), side(f.rows), side(f.columns), f.in_channels},
                   same ? Padding::same() : Padding(), 0, "draw", Layout::nhwc);
  };
  set_input();
  if (random.one_in(3)) f.precision = Precision::fast;
  if (random.one_in(10)) make_special(f, random), set_input();
  return conv;
}

// The same, but a third are volumes, and some are signals with their channels first.
inline Convolution draw_any_rank(Random& random, int scale = 1) {
  Convolution conv = draw_convolution(random, scale);
  Filter& f = conv.filter;
  Images x = conv.x_images();
  if (random.one_in(3)) {
    f.has_planes = true;
    f.planes = {random.between(1, 4), random.among({1, 1, 2, 3}), random.among({1, 1, 2})};
    x.depth = random.between(1, 2 + scale);
  } else if (f.depthwise() && !f.transposed && f.group_outputs() <= 8 && random.one_in(4)) {
    conv.channels_first = true, f.rows = {};
    x.width *= std::exchange(x.height, 1);
  } else {
    return conv;
  }
  conv.set_input(x, Padding::same(), 0, "draw", Layout::nhwc);
  return conv;
}

}  // namespace mtlconv::test
