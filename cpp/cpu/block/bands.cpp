#include "cpu/block/bands.h"

#include "cpu/convolution/method.h"

namespace mtlconv::cpu {

Bands::Bands(const Block& block)
    : batch(block.batch),
      first_held(!block.has_gates),
      residual_pitch(block.input_slices[block.residual_input()].pitch(block.residual_channels())) {
  for (std::size_t i = 0; i < block.layers.size(); ++i) {
    Convolution& conv = layers.emplace_back(block.layer(i));
    conv.batch = 1;
    row_bytes[i] = conv.in_width * conv.x_pitch() * size_of(conv.dtype);
    row_bytes[i + 1] = conv.out_width * conv.y_pitch() * size_of(conv.dtype);
  }
  stages_residual = block.has_residual() &&
                    (!block.residual_zeros.is_dense() || residual_pitch != layers.back().y_pitch());
  // Shorter bands lose more in the depthwise tiles than they gain in the cache.
  constexpr Index kLeastRows = 8;
  constexpr double kBandBytes = 512 << 10;  // With its share of x and y.
  const auto fits = [&] {
    return held_bytes + 2. * height * row_bytes[layers.size()] <= kBandBytes;
  };
  set_height(kLeastRows);
  while (height < layers.back().out_height && fits()) set_height(2 * height);
  if (height > kLeastRows && !fits()) set_height(height / 2);
}

void Bands::set_height(Index rows) {
  height = rows;
  held_bytes = stages_residual * 1. * std::min<Index>(rows, layers.back().out_height) *
               row_bytes[layers.size()];
  for (std::size_t i = layers.size(); i-- > first_held;) {
    const Filter& filter = layers[i].filter;
    const Index span = filter.rows.span(), stride = filter.rows.stride;
    rows = filter.transposed ? ceil_div(rows - 1 + span, stride) : (rows - 1) * stride + span;
    capacity[i] = rows = std::min<Index>(rows, layers[i].in_height);
    held_bytes += 1. * rows * row_bytes[i];
  }
}

Partition Bands::strips(double cycles, int threads) const {
  constexpr Index kLongRows = 24;  // Shorter strips repeat too many rows to be worth the balance.
  const Index rows = layers.back().out_height;
  const Index each =
      threads > 1 ? std::clamp<Index>(batch * rows / (threads * kLongRows), 1, 4) : 1;
  const Index tasks = std::max<Index>(each * threads, cycles / kMaxTaskCycles);
  return Partition::into(rows, std::min(rows, ceil_div(tasks, batch)));
}

Bands::ByValue<Range> Bands::needed(Range rows) const {
  ByValue<Range> all;
  all[layers.size()] = rows;
  for (std::size_t i = layers.size(); i-- > first_held;) {
    const Convolution& conv = layers[i];
    const Index span = conv.filter.rows.span(), stride = conv.filter.rows.stride;
    const Index pad = conv.pad_top, last = rows.end - 1;
    const Range reach =
        conv.filter.transposed
            ? Range{ceil_div(rows.begin + pad - span + 1, stride), (last + pad) / stride + 1}
            : Range{rows.begin * stride - pad, last * stride - pad + span};
    rows.begin = std::clamp<Index>(reach.begin, 0, conv.in_height);
    rows.end = last < all[i + 1].begin ? rows.begin
                                       : std::clamp<Index>(reach.end, rows.begin, conv.in_height);
    all[i] = rows;
  }
  return all;
}

}  // namespace mtlconv::cpu
