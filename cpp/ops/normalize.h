// Softmax, and the layer, instance and group norms.
#pragma once

#include "ops/grouped.h"

namespace mtlconv::detail {

// Each element against its group. `standardize` is (x - mean) / sqrt(variance + eps), which may
// then take a scale and a shift. Those are further inputs, in that order, of inner * width values.
struct Normalize final : Grouped {
  enum class Kind { softmax, log_softmax, standardize };
  Kind kind = Kind::softmax;
  float eps = 0;
  bool has_scale = false, has_shift = false;

  std::int64_t channels() const;  // Of a scale or a shift.

  std::unique_ptr<Operation> clone() const override { return std::make_unique<Normalize>(*this); }
  void validate() const override;
  std::vector<Operand> inputs() const override;
  Operand output() const override { return {shape, dtype}; }
  // A long softmax is tiny throughout. float16 loses digits below 6e-5.
  float least_scale() const override { return kind == Kind::softmax ? 6e-5f : 2; }
  void sharpen(std::vector<float>& x) const override;
  Doubles reference(const std::vector<Doubles>& inputs, const Constants&) const override;
  std::vector<std::int64_t> signature() const override { return group_signature({int(kind)}); }
  Paths paths() const override { return group_paths({int(kind), has_scale, has_shift}); }
  bool shrink(const Shrinker& shrinker) override;
  std::unique_ptr<Operation> leading(std::int64_t count) const override;
};

}  // namespace mtlconv::detail
