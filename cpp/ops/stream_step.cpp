#include "ops/stream_step.h"

#include <cmath>

namespace mtlconv::detail {

Convolution StreamStep::convolution() const {
  Convolution conv;
  conv.dtype = dtype, conv.filter = filter;
  return conv;
}

void StreamStep::validate() const {
  convolution().validate();
  const Window& w = filter.columns;
  const bool spreads = filter.transposed && gives == Gives::outputs;
  if (std::min({length - 1, kept, length - kept, head, frames, count, spacing - 1}) < 0 ||
      head / 2 >= length || (spreads && first + 1. * kept * w.stride < 0)) {
    refuse("stream", "its step contradicts itself");
  }
  const double apart = gives == Gives::frames ? spacing : spreads ? 1 : w.stride;
  const double reach = std::abs(first) + apart * count + w.span() + 1. * spreads * kept * w.stride;
  const double widest =
      std::max(std::max(2. * length, 1. * frames) * filter.in_channels, 1. * count * channels());
  if (std::max({reach, 3. * length, widest * double(batch)}) >= kElementLimit) {
    refuse("stream", "the limit for a chunk, the history or a result is under 2^31 elements");
  }
}

std::vector<Operand> StreamStep::inputs() const {
  const std::int64_t inputs = filter.in_channels, some = std::max(frames, 1);
  return {{{batch, 2 * std::int64_t{length}, inputs}, dtype},
          {channels_first ? Shape{batch, inputs, some} : Shape{batch, some, inputs}, dtype}};
}

Operand StreamStep::output() const {
  if (count == 0) return inputs()[0];
  return {channels_first ? Shape{batch, channels(), count} : Shape{batch, count, channels()},
          dtype};
}

double StreamStep::multiplies() const {
  if (gives == Gives::frames) return 0;
  return double(batch) * count * filter.out_channels * filter.taps() * filter.group_inputs() /
         (filter.transposed ? filter.columns.stride : 1);
}

Doubles StreamStep::reference(const std::vector<Doubles>& inputs, const Constants& weights) const {
  using std::int64_t;
  const int64_t width = filter.in_channels, depth = filter.group_inputs();
  const auto index = [&](int64_t item, int64_t at, int64_t c, int64_t size, int64_t channels) {
    return channels_first ? (item * channels + c) * size + at : (item * size + at) * channels + c;
  };
  const auto input = [&](int64_t item, int64_t frame, int64_t c) {
    if (frame < -kept || frame >= frames) return 0.0;
    return frame < 0 ? inputs[0][(item * 2 * length + place_of(frame)) * width + c]
                     : inputs[1][index(item, frame, c, frames, width)];
  };
  const auto sum = [&](int64_t item, int64_t at, int64_t o) {
    const Window& w = filter.columns;
    double total = weights[kBias][o];
    for (int64_t tap = 0; tap < w.size; ++tap) {
      const int64_t spread = first + at - tap * w.dilation;
      if (filter.transposed && spread % w.stride != 0) continue;
      const int64_t frame =
          filter.transposed ? spread / w.stride : first + at * w.stride + tap * w.dilation;
      for (int64_t i = 0; i < depth; ++i) {
        total += input(item, frame, o / filter.group_outputs() * depth + i) *
                 weights[kTaps][(o * w.size + tap) * depth + i];
      }
    }
    return filter.activated(total, filter.has_slopes ? weights[kSlopes][o] : 1);
  };

  Doubles y(element_count(output().shape), NAN);
  for (int64_t item = 0; item < batch; ++item) {
    for (int64_t at = 0; at < (count > 0 ? count : stored()); ++at) {
      for (int64_t c = 0; c < (count > 0 ? channels() : width); ++c) {
        if (count == 0) {
          y[(item * 2 * length + place_of(at)) * width + c] =
              input(item, frames - stored() + at, c);
        } else {
          y[index(item, at, c, count, channels())] =
              gives == Gives::frames ? input(item, first + at * spacing, c) : sum(item, at, c);
        }
      }
    }
  }
  return y;
}

std::vector<std::int64_t> StreamStep::signature() const {
  std::vector<std::int64_t> numbers = convolution().signature();
  numbers.insert(numbers.end(), {int(gives), channels_first, length, frames, count});
  return numbers;
}

// Neither the ring's turn nor how full it is counts, so that a running stream meets no new check.
Paths StreamStep::paths() const {
  const Window& w = filter.columns;
  return {int(dtype),
          int(gives),
          channels_first,
          count > 0,
          frames > 0,
          frames > length,
          filter.transposed,
          w.stride > 1,
          w.dilation > 1,
          filter.groups > 1,
          filter.has_slopes,
          filter.low > -INFINITY,
          filter.high < INFINITY,
          int(filter.smooth),
          spacing > 1};
}

bool StreamStep::shrink(const Shrinker& shrinker) {
  filter.tame_bounds();
  kept = length, head = 1;  // Then it reads across the ring's end.
  bool smaller = shrinker.halve(*this, filter.groups, 1, [](StreamStep& s, std::int64_t groups) {
    s.filter.in_channels = int(s.filter.group_inputs() * groups);
    s.filter.out_channels = int(s.filter.group_outputs() * groups);
    s.filter.groups = int(groups);
  });
  for (int Filter::* size : {&Filter::in_channels, &Filter::out_channels}) {
    smaller |= shrinker.halve(*this, filter.*size / filter.groups, 1, [=](StreamStep& s, auto n) {
      s.filter.*size = int(n * s.filter.groups);
    });
  }
  for (int StreamStep::* size : {&StreamStep::count, &StreamStep::frames}) {
    smaller |=
        shrinker.halve(*this, this->*size, 1, [=](StreamStep& s, auto n) { s.*size = int(n); });
  }
  return smaller || shrinker.halve(*this, length, 1, [](StreamStep& s, std::int64_t fewer) {
    for (int* distance : {&s.filter.columns.dilation, &s.spacing}) {
      *distance = int(ceil_div<std::int64_t>(*distance * fewer, s.length));
    }
    s.first = int(s.first * fewer / s.length);
    s.kept = s.length = int(fewer);
  });
}

}  // namespace mtlconv::detail
