// Elementwise chains. The output is cut into blocks that fit the first-level cache, and each step
// is one pass over a block. The first reads the inputs where they lie, and the last writes y.
#include <numeric>

#include "cpu/walk.h"

namespace mtlconv::cpu {
namespace {

// A chain as passes between slots. A load or a save only renames one.
class Chain {
 public:
  // The first slots are the operands.
  enum Slot { kNumber = FROM_NUMBER, kFirstTemporary, kOutput = kFirstTemporary + 3, kSlots };
  struct Pass {
    Opcode code;
    int a, b, saved, y;
    float number;
  };

  // `repeats` says which operands are one value throughout a block.
  Chain(const std::vector<Instruction>& steps, const std::array<bool, kMostInputs>& repeats) {
    for (const auto& [code, source, number] : steps) {
      const int b = source == FROM_SAVED ? saved_ : source;
      const auto repeated = [&](int slot) {
        return slot == kNumber || (slot < kNumber && repeats[slot]);
      };
      if (code == Opcode::save) {
        saved_ = a_;
      } else if (code == Opcode::load && !repeated(b)) {
        a_ = b;
      } else if (code == Opcode::pow && b == kNumber && (number == 2 || number == 3)) {
        const int base = a_;
        add(Opcode::multiply, base, 0, /*keeps_a=*/number == 3);
        if (number == 3) add(Opcode::multiply, base, 0);
      } else {
        add(code, code < Opcode::abs ? b : a_, number);
      }
    }
    if (passes.empty() || passes.back().y != a_) add(Opcode::load, a_, 0);
    passes.back().y = kOutput;
  }

  std::vector<Pass> passes;

 private:
  void add(Opcode code, int b, float number, bool keeps_a = false) {
    int y = kFirstTemporary;
    while (y == saved_ || (keeps_a && y == a_)) ++y;
    const int a = code == Opcode::load ? y : a_;
    passes.push_back({code, a, b, code == Opcode::select ? saved_ : a, y, number});
    a_ = y;
  }

  int a_ = 0, saved_ = -1;
};

class ElementwiseWalk final : public Walk {
 public:
  static double cycles(const Elementwise& op) {
    double each = 1 + op.operands.size() + 2 * (op.dtype == DType::float16);
    for (const Instruction& step : op.steps) {
      const Opcode code = step.code;
      const bool is_slow = code == Opcode::pow || code == Opcode::pow_of || code == Opcode::elu ||
                           (code >= Opcode::sqrt && code != Opcode::hardswish);
      each += is_slow ? 12 : code > Opcode::save;
    }
    return each * element_count(op.shape);
  }

  ElementwiseWalk(const Elementwise& op, const Setting& setting)
      : isa_(setting.isa), seconds_(setting.seconds), dtype_(op.dtype), walk_(op.walk()) {
    const Shape& sizes = walk_.sizes;
    for (axis_ = int(sizes.size()) - 1; axis_ > 0 && inner_ * sizes[axis_] <= kBlock; --axis_) {
      inner_ *= sizes[axis_];
    }
    // Whole vectors where possible.
    const Index most = kBlock / inner_, multiple = kGrain / std::gcd(inner_, kGrain);
    chunk_ = std::min(sizes[axis_], most < multiple ? most : most / multiple * multiple);
    std::copy_n(sizes.begin(), axis_, counts_.begin());
    counts_[axis_] = ceil_div(sizes[axis_], chunk_);
    for (int i = 0; i <= axis_; ++i) blocks_ *= counts_[i];

    std::array<bool, kMostInputs> repeats = {};
    for (const Shape& strides : walk_.strides) {
      sources_.push_back(source_of(strides));
      repeats[sources_.size() - 1] = sources_.back().way == Way::repeated;
    }
    passes_ = Chain(op.steps, repeats).passes;
  }

  void run(const Addresses& at) const override {
    parallel_ranges(blocks_, seconds_, [&](Range blocks) { run_blocks(at, blocks); });
  }

 private:
  static constexpr Index kBlock = 1024, kGrain = 2 * kMaxLanes, kSlotFloats = kBlock + kMaxLanes;

  // How an operand fills a block. The last two copy each run of the last axis from a listed place.
  enum class Way { dense, repeated, gathered, spread };
  struct Source {
    Way way;
    Index extent;  // Its elements for one index of the axis that is cut.
    std::vector<std::int32_t> offsets;
  };

  Source source_of(const Shape& strides) const {
    const Shape& sizes = walk_.sizes;
    Index extent = 1;
    for (std::size_t i = axis_ + 1; i < sizes.size(); ++i) extent *= strides[i] ? sizes[i] : 1;
    const Index used = extent * (strides[axis_] ? chunk_ : 1);
    if (used == inner_ * chunk_) return {Way::dense, extent, {}};
    if (used == 1) return {Way::repeated, extent, {}};
    std::vector<std::int32_t> offsets(inner_ * chunk_ / sizes.back());
    Index filled = 1;
    for (int i = int(sizes.size()) - 2; i >= axis_; --i) {
      const Index end = filled * (i == axis_ ? chunk_ : sizes[i]);
      for (Index j = filled; j < end; ++j) offsets[j] = offsets[j - filled] + strides[i];
      filled = end;
    }
    return {strides.back() ? Way::gathered : Way::spread, extent, std::move(offsets)};
  }

  const float* fetch(int operand, const Elements& x, Index offset, Index chunk, float* slot,
                     float* stage) const {
    const auto& [way, extent, offsets] = sources_[operand];
    const Index used = extent * (walk_.strides[operand][axis_] ? chunk : 1);
    if (way <= Way::repeated) return x.read(offset, used, slot);
    const float* const from = x.read(offset, used, stage);
    const Index width = walk_.sizes.back(), runs = Index(offsets.size()) * chunk / chunk_;
    if (way == Way::spread) isa_.spread(from, offsets.data(), runs, width, slot);
    if (way == Way::gathered)
      isa_.gather({from, offsets.data(), runs, 4, 4 * width, 4 * width, slot});
    return slot;
  }

  void run_blocks(const Addresses& at, Range blocks) const {
    const int operands = int(sources_.size());
    const Elements y(isa_, at[operands], dtype_);
    float* const scratch = scratch_floats(0, Chain::kSlots * kSlotFloats);
    const auto slot = [&](int number) { return scratch + number * kSlotFloats; };
    const float* values[Chain::kSlots];
    for (int i = 0; i < Chain::kSlots; ++i) values[i] = slot(i);
    Range held[kMostInputs] = {};  // The offset and the chunk that each operand's slot has.

    std::array<Index, kMostAxes> place = {};
    for (Index i = axis_, rest = blocks.begin; rest > 0; rest /= counts_[i--]) {
      place[i] = rest % counts_[i];
    }
    const Index length = walk_.sizes[axis_];
    Index done = (blocks.begin / counts_[axis_] * length + place[axis_] * chunk_) * inner_;
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      const Index first = place[axis_] * chunk_, chunk = std::min(chunk_, length - first);
      for (int i = 0; i < operands; ++i) {
        const Index* const strides = walk_.strides[i].data();
        Index offset = first * strides[axis_];
        for (int axis = 0; axis < axis_; ++axis) offset += place[axis] * strides[axis];
        if (offset == held[i].begin && chunk <= held[i].end) continue;
        held[i] = {offset, chunk};
        values[i] = fetch(i, {isa_, at[i], dtype_}, offset, chunk, slot(i), slot(Chain::kNumber));
      }
      const Index count = chunk * inner_;
      float* const target = y.target(done, slot(Chain::kFirstTemporary));
      for (const Chain::Pass& pass : passes_) {
        values[Chain::kNumber] = &pass.number;
        const bool repeats = pass.b == Chain::kNumber ||
                             (pass.b < operands && sources_[pass.b].way == Way::repeated);
        isa_.map(pass.code, {values[pass.a],
                             {values[pass.b], repeats},
                             values[pass.saved],
                             pass.y == Chain::kOutput ? target : slot(pass.y),
                             count});
      }
      y.write(done, count, target);
      done += count;
      for (int i = axis_; i >= 0 && ++place[i] == counts_[i]; --i) place[i] = 0;
    }
  }

  const Isa& isa_;
  const double seconds_;
  const DType dtype_;
  const Elementwise::Walk walk_;
  // A block is `chunk_` indices of one axis, each with the `inner_` elements of the later axes.
  int axis_;
  Index inner_ = 1, chunk_, blocks_ = 1;
  std::array<Index, kMostAxes> counts_;  // Of blocks, along each axis up to that one.
  std::vector<Source> sources_;
  std::vector<Chain::Pass> passes_;
};

}  // namespace

void add_elementwise(Kernels& kernels, const std::vector<const Isa*>& isas) {
  add_walks(kernels, isas, recipe_of<Elementwise, ElementwiseWalk>("elementwise"));
}

}  // namespace mtlconv::cpu
