// The frameworks' orders of weight axes, and the way between them and the library's own.
#pragma once

#include <mtlconv/options.h>

namespace mtlconv::detail {

// What an array of weights means, and where each of its values is.
struct WeightsFormat {
  struct Axis {
    std::int64_t size = 1, step = 0;
  } groups, group_outputs, planes, rows, columns, group_inputs;
  // One filter for however many channels an input has; the counts above are for one.
  bool for_any_channels = false;

  std::int64_t in_channels() const { return groups.size * group_inputs.size; }
  std::int64_t out_channels() const { return groups.size * group_outputs.size; }
};

// The shapes of the arrays that go with the weights, where they are known. Not yet validated.
struct Companions {
  const Shape* bias = nullptr;
  const Shape* input = nullptr;
};

// Refuses a shape that does not fit the options.
WeightsFormat parse_weights(Op op, const Shape& shape, const Options& options,
                            Companions companions);

// "w of shape ..., read as ...", for messages.
std::string describe_weights(Op op, const Shape& shape, const Options& options);

// A clause naming the other layouts, multiplier or groups with which all would fit, or nothing.
std::string suggest_options(Op op, const Shape& shape, const Options& options,
                            Companions companions);

std::vector<float> to_floats(const ArrayView& array);

// To and from the order of a convolution's taps.
std::vector<float> gather_taps(const ArrayView& weights, const WeightsFormat& format);
std::vector<float> scatter_taps(const std::vector<float>& taps, const WeightsFormat& format);

}  // namespace mtlconv::detail
