#include "api/weights_format.h"

#include <variant>

#include "base/elements.h"
#include "base/report.h"
#include "base/shapes.h"

namespace mtlconv::detail {
namespace {

using std::int64_t;

// One letter an axis: O and I count all outputs or inputs, o and i those of one group, H and W the
// kernel's rows and columns; an axis written 1 has that size.
struct AxisOrder {
  const char* letters;
  const char* text;
};

constexpr const char* kLayoutNames[] = {"litert", "torch", "keras", "mlx"};
constexpr AxisOrder kOrders[3][4] = {
    {{"1HWO", "(1, KH, KW, C*M)"},
     {"O1HW", "(C*M, 1, KH, KW)"},
     {"HWIo", "(KH, KW, C, M)"},
     {"OHW1", "(C*M, KH, KW, 1)"}},
    {{"OHWi", "(O, KH, KW, I/groups)"},
     {"OiHW", "(O, I/groups, KH, KW)"},
     {"HWiO", "(KH, KW, I/groups, O)"},
     {"OHWi", "(O, KH, KW, I/groups)"}},
    {{"OHWi", "(O, KH, KW, I/groups)"},
     {"IoHW", "(I, O/groups, KH, KW)"},
     {"HWoI", "(KH, KW, O/groups, I)"},
     {"OHWi", "(O, KH, KW, I/groups)"}},
};

int layout_index(const Options& options) {
  const bool nhwc = options.layout == Layout::nhwc;
  return int(options.weights_layout.value_or(nhwc ? WeightsLayout::litert : WeightsLayout::torch));
}

// The format, or the rule that the shape breaks.
std::variant<WeightsFormat, std::string> try_format(Op op, const Shape& shape, int layout,
                                                    int64_t multiplier, int64_t groups) {
  const bool depthwise = op == Op::depthwise;
  if (depthwise && shape.size() == 2) {
    return WeightsFormat{1, 1, shape[0], shape[1], 1, 0, 0, shape[1], 1, 0, true};
  }
  const char* letters = kOrders[int(op)][layout].letters;
  if (letters[0] == '1' && shape.size() == 3) {
    ++letters;
  } else if (shape.size() != 4) {
    return depthwise ? "must have 4 axes, or be one (KH, KW) filter" : "must have 4 axes";
  }

  struct Axis {
    int64_t size = 0, step = 0;
  } all_outputs, all_inputs, outputs, inputs = {1, 0}, rows, columns, unit = {1, 0};
  int64_t step = 1;
  for (std::size_t i = shape.size(); i-- > 0; step *= shape[i]) {
    Axis* const axes[] = {&all_outputs, &all_inputs, &outputs, &inputs, &rows, &columns, &unit};
    *axes[std::string_view("OIoiHW1").find(letters[i])] = {shape[i], step};
  }
  if (unit.size != 1) return join("has ", unit.size, " where that has 1");

  // One side counts all its channels, and so holds the group axis too.
  const bool by_outputs = all_outputs.size > 0;
  const Axis all = by_outputs ? all_outputs : all_inputs;
  if (depthwise && by_outputs) {
    if (all.size % multiplier) {
      return join("has ", all.size, " outputs, which multiplier=", multiplier, " must divide");
    }
    groups = all.size / multiplier;
  } else if (depthwise) {
    if (multiplier != 1 && multiplier != outputs.size) {
      return join("has M = ", outputs.size, ", which multiplier=", multiplier, " must equal");
    }
    groups = all.size;
  } else if (all.size % groups) {
    return join("has ", all.size, by_outputs ? " outputs" : " inputs", ", which groups=", groups,
                " must divide");
  }
  (by_outputs ? outputs : inputs) = {all.size / groups, all.step};
  return WeightsFormat{groups,       outputs.size, rows.size,
                       columns.size, inputs.size,  all.size / groups * all.step,
                       outputs.step, rows.step,    columns.step,
                       inputs.step};
}

// The multiplier or groups with which weights in `layout` have these channel counts, where 0 is
// any. The given one comes first.
std::optional<int64_t> fitting_count(Op op, const Shape& shape, int layout, int64_t given,
                                     int64_t inputs, int64_t outputs) {
  Shape counts = {given};
  for (const int64_t size : shape) {
    if (inputs > 0) counts.insert(counts.end(), {inputs / size, size / inputs, outputs / size});
  }
  for (const int64_t count : counts) {
    if (count < 1) continue;
    const auto format = try_format(op, shape, layout, count, count);
    const auto* parsed = std::get_if<WeightsFormat>(&format);
    if (parsed && (!inputs || parsed->in_channels() == inputs) &&
        (!outputs || parsed->out_channels() == outputs)) {
      return count;
    }
  }
  return {};
}

// Calls visit(offset in the caller's array) for each value, in the order of a convolution's taps.
template <typename Visit>
void for_each_tap(const WeightsFormat& f, Visit visit) {
  CopyProgress progress;
  for (int64_t group = 0; group < f.groups; ++group) {
    for (int64_t output = 0; output < f.group_outputs; ++output) {
      progress.add(f.rows * f.columns * f.group_inputs);
      const int64_t first = group * f.group_step + output * f.output_step;
      for (int64_t row = 0; row < f.rows; ++row) {
        for (int64_t column = 0; column < f.columns; ++column) {
          const int64_t tap = first + row * f.row_step + column * f.column_step;
          for (int64_t input = 0; input < f.group_inputs; ++input)
            visit(tap + input * f.input_step);
        }
      }
    }
  }
}

}  // namespace

WeightsFormat parse_weights(Op op, const Shape& shape, const Options& options,
                            Companions companions) {
  check_countable(name_of(op), "w", shape);
  const int64_t count = element_count(shape);
  if (count == 0) refuse(name_of(op), "w has shape ", shape, ", but no axis may be empty");
  if (count >= kElementLimit) {
    refuse(name_of(op), "w has shape ", shape, ", but the limit is under 2^31 elements");
  }
  const auto format =
      try_format(op, shape, layout_index(options), options.multiplier, options.groups);
  if (const auto* broken_rule = std::get_if<std::string>(&format)) {
    refuse(name_of(op), describe_weights(op, shape, options), ", ", *broken_rule,
           suggest_options(op, shape, options, companions));
  }
  return std::get<WeightsFormat>(format);
}

std::string describe_weights(Op op, const Shape& shape, const Options& options) {
  const int layout = layout_index(options);
  return join("w of shape ", shape, ", read with weights_layout='", kLayoutNames[layout], "' as ",
              kOrders[int(op)][layout].text);
}

std::string suggest_options(Op op, const Shape& shape, const Options& options,
                            Companions companions) {
  const auto [bias, input] = companions;
  const int64_t outputs = bias && bias->size() == 1 ? bias->front() : 0;
  const int64_t given = op == Op::depthwise ? options.multiplier : options.groups;
  const std::size_t rank = input ? input->size() : 0;

  // Each is the options to change together, and they are kept by how many that is.
  std::string by_changes[4];
  for (const Layout layout :
       {options.layout, options.layout == Layout::nhwc ? Layout::nchw : Layout::nhwc}) {
    const bool moved = layout != options.layout, nhwc = layout == Layout::nhwc;
    if (moved && rank < 3) break;
    const int64_t inputs = rank < 3 ? rank == 2 : (*input)[rank - (nhwc ? 1 : 3)];
    Options other = options;
    other.layout = layout;
    for (int order = 0; order < 4; ++order) {
      const auto count = fitting_count(op, shape, order, given, inputs, outputs);
      if (!count) continue;
      std::string text;
      int changes = 0;
      const auto change = [&](const std::string& option) {
        text += (changes++ ? " with " : "") + option;
      };
      if (moved) change(nhwc ? "layout='NHWC'" : "layout='NCHW'");
      if (order != layout_index(other)) change(join("weights_layout='", kLayoutNames[order], "'"));
      if (count != given) change(join(op == Op::depthwise ? "multiplier=" : "groups=", *count));
      by_changes[changes] += ", or " + text;
    }
  }
  const std::string ways = by_changes[1] + by_changes[2];
  return ways.empty() ? ways : "; " + ways.substr(5) + " would fit";
}

std::vector<float> to_floats(const ArrayView& array) {
  std::vector<float> values(element_count(array.shape));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = element(array.data, array.dtype, i);
  return values;
}

std::vector<float> gather_taps(const ArrayView& weights, const WeightsFormat& format) {
  std::vector<float> taps(element_count(weights.shape));
  for_each_tap(format, [next = taps.data(), data = weights.data, dtype = weights.dtype](
                           int64_t offset) mutable { *next++ = element(data, dtype, offset); });
  return taps;
}

std::vector<float> scatter_taps(const std::vector<float>& taps, const WeightsFormat& format) {
  std::vector<float> weights(taps.size());
  const float* next = taps.data();
  for_each_tap(format, [&](int64_t offset) { weights[offset] = *next++; });
  return weights;
}

}  // namespace mtlconv::detail
