// One spatial axis of a filter or a pool.
#pragma once

#include <numeric>

#include "base/shapes.h"

namespace mtlconv::detail {

struct Window {
  int size = 1, stride = 1, dilation = 1;
  int span() const { return (size - 1) * dilation + 1; }
  // Before and after `inputs` pixels, for a window at each stride. The odd pixel goes at the end.
  std::pair<std::int64_t, std::int64_t> same_padding(std::int64_t inputs) const {
    const std::int64_t needed = (ceil_div<std::int64_t>(inputs, stride) - 1) * stride + span();
    const std::int64_t total = std::max<std::int64_t>(needed - inputs, 0);
    return {total / 2, total - total / 2};
  }
};

// As numpy.pad has it, or -1 for a zero.
inline std::int64_t padded_index(std::int64_t index, std::int64_t size, PaddingMode mode) {
  if (index >= 0 && index < size) return index;
  if (mode == PaddingMode::zeros) return -1;
  if (mode == PaddingMode::edge || size == 1) return index < 0 ? 0 : size - 1;
  if (mode == PaddingMode::wrap) return (index % size + size) % size;
  const std::int64_t repeats = mode == PaddingMode::symmetric, period = 2 * (size - 1 + repeats);
  const std::int64_t offset = (index % period + period) % period;
  return offset < size ? offset : period - repeats - offset;
}

// Transposed, the outputs that are equal modulo the stride are a phase. Each phase is a forward
// convolution with its own few taps.
class Phases {
 public:
  Phases() = default;
  explicit Phases(const Window& window)
      : window_(window), common_(std::gcd(window.stride, window.dilation)) {
    tap_step = window.stride / common_;
    input_step = window.dilation / common_;
    inverse_ = modular_inverse(input_step, tap_step);
  }

  // The taps that reach an output: `count` of them, from `first` on. The `last` one reads `input`.
  struct Taps {
    int first = 0, last = 0, count = 0;
    std::int64_t input = 0;
  };
  Taps at(std::int64_t uncropped_output) const {
    const int first = int(uncropped_output / common_ % tap_step * inverse_ % tap_step);
    if (uncropped_output % common_ || first >= window_.size) return {};
    const int count = ceil_div(window_.size - first, tap_step);
    const int last = first + (count - 1) * tap_step;
    return {first, last, count, (uncropped_output - last * window_.dilation) / window_.stride};
  }
  int most_taps() const { return ceil_div(window_.size, tap_step); }

  // From one tap of a phase to the next, and how far back its input moves.
  int tap_step = 1, input_step = 1;

 private:
  // The arguments are coprime.
  static std::int64_t modular_inverse(std::int64_t value, std::int64_t modulus) {
    value %= modulus;
    return value <= 1 ? value : modulus - modular_inverse(modulus, value) * modulus / value;
  }

  Window window_;
  int common_ = 1;            // Only every such phase has any taps.
  std::int64_t inverse_ = 0;  // Of input_step, modulo tap_step.
};

}  // namespace mtlconv::detail
