#include "ops/pooling.h"

#include <cmath>

namespace mtlconv::detail {

void Pooling::validate() const {
  for (const auto& [w, inputs, outputs, before, after] : {rows, columns}) {
    const double span = (w.size - 1.) * w.dilation + 1;
    if (std::min({w.size, w.stride, w.dilation, inputs, outputs}) < 1 || before < 0 || after < 0) {
      refuse("pool", "every size must be at least 1, and padding at least 0");
    }
    if (1. * before + inputs + after + span + w.stride >= kElementLimit) {
      refuse("pool", "a side with its padding and a window must be shorter than 2^31");
    }
    if ((outputs - 1.) * w.stride >= before + inputs + after) {
      refuse("pool", "a window starts past the padding");
    }
  }
  check_operands("pool");
}

Doubles Pooling::reference(const std::vector<Doubles>& inputs, const Constants&) const {
  Doubles y(element_count(output().shape));
  for (std::size_t i = 0; i < y.size(); ++i) {
    const std::int64_t pixel = i / channels, line = pixel / columns.outputs;
    const std::int64_t image = line / rows.outputs;
    const std::int64_t top = line % rows.outputs * rows.window.stride - rows.before;
    const std::int64_t left = pixel % columns.outputs * columns.window.stride - columns.before;
    double largest = -INFINITY, sum = 0, count = 0;
    for (std::int64_t r = top; r < top + rows.window.span(); r += rows.window.dilation) {
      for (std::int64_t c = left; c < left + columns.window.span(); c += columns.window.dilation) {
        if (r < 0 || r >= rows.inputs || c < 0 || c >= columns.inputs) {
          count += kind == Kind::padded_average && r < rows.inputs + rows.after &&
                   c < columns.inputs + columns.after;
          continue;
        }
        const double x =
            inputs[0][((image * rows.inputs + r) * columns.inputs + c) * channels + i % channels];
        if (x > largest || std::isnan(x)) largest = x;
        sum += x, ++count;
      }
    }
    y[i] = kind == Kind::max ? largest : sum / std::max(count, 1.);
  }
  return y;
}

std::vector<std::int64_t> Pooling::signature() const {
  std::vector<std::int64_t> all = {int(dtype), int(kind), channels};
  for (const auto& [w, inputs, outputs, before, after] : {rows, columns}) {
    all.insert(all.end(), {w.size, w.stride, w.dilation, inputs, outputs, before, after});
  }
  return all;
}

Paths Pooling::paths() const {
  Paths all = {int(dtype), int(kind)};
  for (const auto& [w, inputs, outputs, before, after] : {rows, columns}) {
    const int overhang = (outputs - 1) * w.stride + w.span() - before - inputs;
    all.insert(all.end(), {w.size > 1, w.stride > 1, w.dilation > 1, outputs > 1, before > 0,
                           overhang > 0, overhang > after});
  }
  return all;
}

bool Pooling::shrink(const Shrinker& shrinker) {
  bool smaller = shrinker.halve(*this, &Pooling::channels, 8);
  for (Side Pooling::* side : {&Pooling::rows, &Pooling::columns}) {
    smaller |= shrinker.halve(*this, (this->*side).outputs, 1, [=](Pooling& p, std::int64_t count) {
      Side& s = p.*side;
      s.inputs -= (s.outputs - int(count)) * s.window.stride;
      s.outputs = int(count);
    });
    smaller |=
        shrinker.halve(*this, (this->*side).window.size, 1, [=](Pooling& p, std::int64_t size) {
          Side& s = p.*side;
          s.inputs -= (s.window.size - int(size)) * s.window.dilation;
          s.window.size = int(size);
        });
  }
  return smaller;
}

}  // namespace mtlconv::detail
