#include "cpu/convolution/axis.h"

#include <algorithm>

namespace mtlconv::cpu {
namespace {

Index modulo(Index value, Index divisor) { return (value % divisor + divisor) % divisor; }

// How many steps it takes to cover a distance, which may be negative.
Index steps(Index distance, Index step) {
  if (distance <= 0) return 0;
  return step == 1 ? distance : ceil_div(distance, step);
}

}  // namespace

Axis Axis::planes(const Convolution& conv) {
  return Axis(conv.filter, conv.filter.planes, conv.in_depth, conv.pad_front);
}

Axis Axis::rows(const Convolution& conv) {
  return Axis(conv.filter, conv.filter.rows, conv.in_height, conv.pad_top);
}

Axis Axis::columns(const Convolution& conv) {
  return Axis(conv.filter, conv.filter.columns, conv.in_width, conv.pad_left);
}

Axis::Axis(const Filter& filter, const Window& window, int inputs, int pad)
    : window_(window),
      transposed_(filter.transposed),
      mode_(filter.padding_mode),
      inputs_(inputs),
      pad_(pad),
      phases_(transposed_ ? Phases(window) : Phases()) {
  (transposed_ ? output_step : input_step) = window.stride;
  tap_step = transposed_ ? phases_.input_step : window.dilation;
}

Reach Axis::reach(Index output) const {
  if (!transposed_) return {0, window_.size, output * input_step - pad_};
  const Phases::Taps taps = phases_.at(output + pad_);
  const int fewest = window_.size / phases_.tap_step, longer = window_.size % phases_.tap_step;
  return {taps.first * fewest + std::min(taps.first, longer), taps.count, taps.input};
}

double Axis::links(Index outputs) const {
  const Index coarse = transposed_ ? inputs_ : outputs, fine = transposed_ ? outputs : inputs_;
  const double all = double(coarse) * window_.size;
  if (mode_ != PaddingMode::zeros) return all;
  const auto lost = [&](Index overhang) {
    const double taps = double(std::min<Index>(window_.size, steps(overhang, window_.dilation)));
    return taps * (overhang - (taps - 1) / 2 * window_.dilation) / window_.stride;
  };
  const Index after = (coarse - 1) * window_.stride + window_.span() - pad_ - fine;
  return std::max(all / window_.size, all - lost(pad_) - lost(after));
}

int Axis::filter_tap(int packed) const {
  if (!transposed_) return packed;
  // The first phases have one tap more than the rest.
  const int fewest = window_.size / phases_.tap_step, longer = window_.size % phases_.tap_step;
  const bool in_longer = packed < longer * (fewest + Index{1});
  const int taps = fewest + in_longer, rest = in_longer ? packed : packed - longer;
  return rest / taps + (taps - 1 - rest % taps) * phases_.tap_step;
}

void Axis::split(Index begin, Index end, std::vector<Segment>& segments) const {
  const std::size_t earlier = segments.size();
  for (Index first = begin; first < std::min(end, begin + output_step); ++first) {
    const Reach phase = reach(first);
    Index input = phase.input, output = first;
    for (Index left = steps(end - first, output_step); left > 0;) {
      // Taps from `low` up to `high` are inside, until one more enters or leaves.
      const int low = int(std::min<Index>(phase.taps, steps(-input, tap_step)));
      const int high = int(std::min<Index>(phase.taps, steps(inputs_ - input, tap_step)));
      Index count = left;
      if (low) count = std::min(count, steps(-input - (low - 1) * tap_step, input_step));
      if (high) count = std::min(count, steps(inputs_ - input - (high - 1) * tap_step, input_step));

      if (mode_ == PaddingMode::zeros || high - low == phase.taps) {
        const Reach inside{phase.first_tap + low, high - low,
                           high > low ? input + low * tap_step : 0};
        segments.push_back({inside, output, count, false});
      } else if (segments.size() > earlier && segments.back().padded) {
        segments.back().count += count;
      } else {
        segments.push_back({{phase.first_tap, phase.taps, input}, output, count, true});
      }
      left -= count;
      input += count * input_step;
      output += count * output_step;
    }
  }
}

Index Axis::padding_source(Index position) const {
  switch (mode_) {
    case PaddingMode::edge:
      return position < 0 ? 0 : inputs_ - 1;
    case PaddingMode::wrap:
      return modulo(position, inputs_);
    case PaddingMode::reflect: {
      const Index period = std::max<Index>(1, 2 * inputs_ - 2), offset = modulo(position, period);
      return std::min(offset, period - offset);
    }
    case PaddingMode::symmetric: {
      const Index offset = modulo(position, 2 * inputs_);
      return std::min(offset, 2 * inputs_ - 1 - offset);
    }
    case PaddingMode::zeros:
      break;
  }
  return -1;
}

}  // namespace mtlconv::cpu
