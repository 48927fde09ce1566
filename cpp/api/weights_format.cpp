#include "api/weights_format.h"

#include <functional>
#include <variant>

#include "base/elements.h"
#include "base/report.h"
#include "base/shapes.h"

namespace mtlconv::detail {
namespace {

using std::int64_t;

// One letter an axis: O and I count all outputs or inputs, and o and i those of one group; an axis
// written 1 has that size. K stands for the kernel's axes.
struct AxisOrder {
  const char* letters;
  const char* text;
};

constexpr const char* kLayoutNames[] = {"litert", "torch", "keras", "mlx"};
constexpr AxisOrder kOrders[3][4] = {
    {{"1KO", "(1, K, C*M)"}, {"O1K", "(C*M, 1, K)"}, {"KIo", "(K, C, M)"}, {"OK1", "(C*M, K, 1)"}},
    {{"OKi", "(O, K, I/groups)"},
     {"OiK", "(O, I/groups, K)"},
     {"KiO", "(K, I/groups, O)"},
     {"OKi", "(O, K, I/groups)"}},
    {{"OKi", "(O, K, I/groups)"},
     {"IoK", "(I, O/groups, K)"},
     {"KoI", "(K, O/groups, I)"},
     {"OKi", "(O, K, I/groups)"}},
};
constexpr AxisOrder kKernelAxes[] = {{"W", "K"}, {"HW", "KH, KW"}, {"DHW", "KD, KH, KW"}};

std::string with_kernel_axes(std::string text, const char* axes) {
  return text.replace(text.find('K'), 1, axes);
}

const AxisOrder& order_of(Op op, int layout) {
  return kOrders[is_depthwise(op) ? 0 : is_transposed(op) ? 2 : 1][layout];
}

int layout_index(const Options& options) {
  const bool nhwc = options.layout == Layout::nhwc;
  return int(options.weights_layout.value_or(nhwc ? WeightsLayout::litert : WeightsLayout::torch));
}

// The format, or the rule that the shape breaks.
std::variant<WeightsFormat, std::string> try_format(Op op, const Shape& shape, int layout,
                                                    int64_t multiplier, int64_t groups) {
  using Axis = WeightsFormat::Axis;
  const bool depthwise = is_depthwise(op);
  const std::size_t rank = rank_of(op);
  const AxisOrder& kernel = kKernelAxes[rank - 1];
  WeightsFormat f;
  f.for_any_channels = depthwise && shape.size() == rank;
  std::string letters =
      with_kernel_axes(f.for_any_channels ? "K" : order_of(op, layout).letters, kernel.letters);
  if (letters[0] == '1' && shape.size() == rank + 1) letters.erase(0, 1);
  if (shape.size() != letters.size()) {
    return join(
        "must have ", rank + 2, " axes",
        depthwise ? join(", or be one (", kernel.text, rank == 1 ? ",)" : ")", " filter") : "");
  }

  Axis all_outputs = {0}, all_inputs, unit;
  int64_t step = 1;
  for (std::size_t i = shape.size(); i-- > 0; step *= shape[i]) {
    Axis* const axes[] = {&all_outputs, &all_inputs, &f.group_outputs, &f.group_inputs,
                          &f.planes,    &f.rows,     &f.columns,       &unit};
    *axes[std::string_view("OIoiDHW1").find(letters[i])] = {shape[i], step};
  }
  if (f.for_any_channels) return f;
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
    if (multiplier != 1 && multiplier != f.group_outputs.size) {
      return join("has M = ", f.group_outputs.size, ", which multiplier=", multiplier,
                  " must equal");
    }
    groups = all.size;
  } else if (all.size % groups) {
    return join("has ", all.size, by_outputs ? " outputs" : " inputs", ", which groups=", groups,
                " must divide");
  }
  (by_outputs ? f.group_outputs : f.group_inputs) = {all.size / groups, all.step};
  f.groups = {groups, all.size / groups * all.step};
  return f;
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
  const auto each = [](WeightsFormat::Axis axis, int64_t first, auto next) {
    for (int64_t i = 0; i < axis.size; ++i) next(first + i * axis.step);
  };
  each(f.groups, 0, [&](int64_t group) {
    each(f.group_outputs, group, [&](int64_t output) {
      progress.add(f.planes.size * f.rows.size * f.columns.size * f.group_inputs.size);
      each(f.planes, output, [&](int64_t plane) {
        each(f.rows, plane, [&](int64_t row) {
          each(f.columns, row, [&](int64_t tap) { each(f.group_inputs, tap, std::ref(visit)); });
        });
      });
    });
  });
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
              with_kernel_axes(order_of(op, layout).text, kKernelAxes[rank_of(op) - 1].text));
}

std::string suggest_options(Op op, const Shape& shape, const Options& options,
                            Companions companions) {
  const auto [bias, input] = companions;
  const int64_t outputs = bias && bias->size() == 1 ? bias->front() : 0;
  const int64_t given = is_depthwise(op) ? options.multiplier : options.groups;
  const int axes = rank_of(op), rank = input ? int(input->size()) : 0;

  // Each is the options to change together, and they are kept by how many that is.
  std::string by_changes[4];
  for (const Layout layout :
       {options.layout, options.layout == Layout::nhwc ? Layout::nchw : Layout::nhwc}) {
    const bool moved = layout != options.layout, nhwc = layout == Layout::nhwc;
    if (moved && rank <= axes) break;
    const int64_t inputs = rank <= axes ? rank == axes : (*input)[rank - 1 - (nhwc ? 0 : axes)];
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
      if (moved) change(join("layout='", name_of(layout, axes), "'"));
      if (order != layout_index(other)) change(join("weights_layout='", kLayoutNames[order], "'"));
      if (count != given) change(join(is_depthwise(op) ? "multiplier=" : "groups=", *count));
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
