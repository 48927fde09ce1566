// A strided read with a fill: transposition, slicing, padding, tiling, broadcasting and casts.
#pragma once

#include <optional>

#include "ops/op.h"

namespace mtlconv::detail {

// The input's axis for each of the output's.
using Permutation = std::vector<int>;

// Its operands may be slices, and of any size but for the input's axes from the first that pads.
struct Copy final : Operation {
  // Index i of an output axis reads index start + i * step of the input's axis `source`. Outside
  // the input, `mode` says what is there, as in numpy.pad: for `zeros` it is `fill`.
  struct Axis {
    int source = 0;
    std::int64_t size = 1, start = 0, step = 1;
  };

  Shape from = {1};
  std::vector<Axis> axes = std::vector<Axis>(1);  // One for each of the input's.
  PaddingMode mode = PaddingMode::zeros;
  float fill = 0;
  DType from_dtype = DType::float32;

  Copy() = default;
  // Of every element, in place.
  Copy(const Shape& shape, DType given, DType wanted);
  Copy(const Shape& shape, DType given, DType wanted, const Permutation& order);

  // Whether an output axis is its source as it stands, and whether it reaches outside that.
  bool is_whole(const Axis& axis) const;
  bool pads(const Axis& axis) const;
  bool only_transposes() const {
    const auto whole = [&](const Axis& axis) { return is_whole(axis); };
    return from_dtype == dtype && std::all_of(axes.begin(), axes.end(), whole);
  }
  // If it changes nothing but the ends of the last axis: the channels that it leaves out at each,
  // which are negative where it pads.
  std::optional<Slice> channel_window() const;
  // Whether it is its whole source several times over.
  bool tiles(const Axis& axis) const;

  std::unique_ptr<Operation> clone() const override { return std::make_unique<Copy>(*this); }
  void validate() const override;
  std::vector<Operand> inputs() const override { return {{from, from_dtype}}; }
  Operand output() const override;
  Doubles reference(const std::vector<Doubles>& inputs, const Constants&) const override;
  std::vector<std::int64_t> signature() const override;
  Paths paths() const override;
  bool shrink(const Shrinker& shrinker) override;
};

}  // namespace mtlconv::detail
