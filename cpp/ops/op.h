// What every op says of itself. An op is a plain value, and knows no device. The planner, the tuner
// and the first-use check are written against this alone.
#pragma once

#include <algorithm>
#include <array>
#include <functional>

#include "base/shapes.h"

namespace mtlconv::detail {

// An operand may be a slice of a wider tensor, which has these further channels on its last axis.
struct Slice {
  std::int64_t before = 0, after = 0;
  bool is_dense() const { return before == 0 && after == 0; }
  // From one pixel to the next.
  std::int64_t pitch(std::int64_t channels) const { return before + channels + after; }
};

struct Operand {
  Shape shape;
  DType dtype;
};

using Doubles = std::vector<double>;
// Arrays that are known ahead, such as weights, and that a kernel may repack.
using Constants = std::vector<std::vector<float>>;
// Numbers that are equal for two runs if those take the same branches.
using Paths = std::vector<std::int64_t>;

constexpr int kMostInputs = 4, kMostAxes = 6;
struct Shrinker;

class Operation {
 public:
  virtual ~Operation() = default;
  virtual std::unique_ptr<Operation> clone() const = 0;

  // Throws std::invalid_argument for an op that no kernel should be shown.
  virtual void validate() const = 0;
  virtual std::vector<Operand> inputs() const = 0;
  virtual Operand output() const = 0;
  // Where a channel of the output lies in its tensor's last axis.
  virtual std::int64_t output_place(std::int64_t channel) const {
    return output_slice.before + channel;
  }
  virtual double multiplies() const { return 0; }

  // Seeded constants that give results of about 1 for inputs from -1 to 1.
  virtual Constants random_constants() const { return {}; }
  // A check takes errors as a share of the largest result, or of this. A clamp may hide the size of
  // the sums.
  virtual float least_scale() const { return 2; }
  // The share that is still rounding.
  virtual float tolerance() const { return type_of(output().dtype).tolerance; }
  // Changes a check's first input, which is from -1 to 1, where such values would hide a mistake.
  virtual void sharpen(std::vector<float>& /*x*/) const {}
  // The result by the op's definition. All the arrays are dense.
  virtual Doubles reference(const std::vector<Doubles>& inputs, const Constants&) const = 0;

  // Its sizes and whatever else decides the fastest kernel, but for the batch and the slices. Ops
  // of one kind with equal numbers share a tuning.
  virtual std::vector<std::int64_t> signature() const = 0;
  // The attributes on which any kernel's code may branch. A kernel adds its own to them.
  virtual Paths paths() const = 0;
  // Puts each size but the batch to Shrinker::halve(). Returns whether any became smaller.
  virtual bool shrink(const Shrinker& shrinker) = 0;

  // The same op on the first `count` indices of its output's first axis, if those are independent.
  // An op that gives one reaches its kernels in parts, whose operands are under kElementLimit.
  virtual std::unique_ptr<Operation> leading(std::int64_t /*count*/) const { return nullptr; }

  template <typename Op>
  const Op& as() const {
    return static_cast<const Op&>(*this);
  }
  bool is_dense() const {
    std::int64_t gaps = output_slice.pitch(0);
    for (const Slice& slice : input_slices) gaps |= slice.pitch(0);
    return gaps == 0;
  }
  // Of all its operands.
  double bytes() const {
    const auto of = [](const Operand& a) { return 1. * element_count(a.shape) * size_of(a.dtype); };
    double total = of(output());
    for (const Operand& input : inputs()) total += of(input);
    return total;
  }
  // The elements of its largest operand.
  std::int64_t largest() const {
    std::int64_t most = element_count(output().shape);
    for (const Operand& input : inputs()) most = std::max(most, element_count(input.shape));
    return most;
  }
  // About how many steps the reference takes.
  double work() const { return multiplies() + bytes() / 4; }

  DType dtype = DType::float32;  // Of the output, and of the inputs unless the op says otherwise.
  std::int64_t batch = 1;  // Items that do not affect one another. An op with a shape leaves it 1.
  std::array<Slice, kMostInputs> input_slices = {};
  Slice output_slice;

 protected:
  // Refuses an operand without elements or axes, with too many axes, or past the size limit.
  void check_operands(const char* op) const;
  // leading(), for an op whose first axis is its batch.
  template <typename Op>
  static std::unique_ptr<Operation> with_batch(const Op& op, std::int64_t count) {
    auto part = op.clone();
    part->batch = std::min(count, op.batch);
    return part;
  }
};

struct Shrinker {
  double enough;  // An op of no more work than this stays as it is.
  std::function<bool(const Operation&)> accepts;

  // Brings `size` down to about half, by a multiple of `step`, if some such op is accepted and
  // has less work. `resize(op, size)` makes the change.
  template <typename Op, typename Resize>
  bool halve(Op& op, std::int64_t size, std::int64_t step, Resize resize) const {
    const std::int64_t most = size / 2 / step;
    const double work = most > 0 ? op.work() : 0;
    if (work <= enough) return false;
    for (std::int64_t steps = most; steps > std::max<std::int64_t>(most - 16, 0); --steps) {
      const auto smaller = op.clone();
      resize(static_cast<Op&>(*smaller), size - steps * step);
      if (accepts(*smaller) && smaller->work() < work) return resize(op, size - steps * step), true;
    }
    return false;
  }
  template <typename Op>
  bool halve(Op& op, std::int64_t Op::* size, std::int64_t step = 1) const {
    return halve(op, op.*size, step,
                 [size](Op& other, std::int64_t value) { other.*size = value; });
  }
  // A size that exactly fills a kernel's blocks must go on doing so. The block is one of its
  // factors. Trying them all only pays for an op that is far too large.
  template <typename Op, typename Resize>
  bool halve_by_factors(Op& op, std::int64_t size, Resize resize) const {
    if (op.work() <= 4 * enough) return false;
    for (std::int64_t factor = 2; factor * factor <= size; ++factor) {
      if (size % factor != 0) continue;
      if (halve(op, size, factor, resize) || halve(op, size, size / factor, resize)) return true;
    }
    return false;
  }
  // Each axis of the op's `shape`, keeping its remainder by 8 where that is possible.
  template <typename Op, typename Resize>
  bool halve_axes(Op& op, const Shape& shape, Resize resize) const {
    bool smaller = false;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto set = [&](Op& other, std::int64_t size) { resize(other, axis, size); };
      smaller |= halve(op, shape[axis], 8, set) || halve(op, shape[axis], 1, set) ||
                 halve_by_factors(op, shape[axis], set);
    }
    return smaller;
  }
};

}  // namespace mtlconv::detail
