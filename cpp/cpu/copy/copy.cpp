// Copy on the CPU. A task is a box of indices that is compact on both sides. Padding cuts it into
// boxes with plain strides, and each of those is moved as runs, as cells or by transposition.
#include "base/elements.h"
#include "cpu/backend.h"
#include "cpu/threads.h"
#include "cpu/transpose.h"
#include "ops/copy_walk.h"
#include "ops/window.h"

namespace mtlconv::cpu {
namespace {

constexpr Index kCopyBox = 4096;  // Elements that a change of type may stage.
constexpr Index kLongCopyRun = 16;

bool has_long_runs(const CopyWalk& walk) {
  return walk.last().is_run() && walk.last().size >= kLongCopyRun;
}

// Calls visit(from, to) with the address of each of the box's elements on both sides.
template <typename Visit>
void for_each_index(const CopyWalk& box, const char* from, Index from_size, char* to, Index to_size,
                    Visit visit) {
  std::array<Index, kMostAxes> index = {};
  for (Index i = box.from, j = box.to;;) {
    visit(from + i * from_size, to + j * to_size);
    for (int a = box.rank - 1;; --a) {
      if (a < 0) return;
      const CopyWalk::Axis& axis = box.axes[a];
      if (++index[a] < axis.size) {
        i += axis.from, j += axis.to;
        break;
      }
      index[a] = 0, i -= (axis.size - 1) * axis.from, j -= (axis.size - 1) * axis.to;
    }
  }
}

// Takes an axis out of the box, for the innermost loop.
CopyWalk::Axis take_axis(CopyWalk& box, int index) {
  const CopyWalk::Axis axis = box.axes[index];
  std::copy(box.begin() + index + 1, box.end(), box.begin() + index);
  --box.rank;
  return axis;
}

// A cell is kMove bytes, or if kTwice up to twice that, in two moves that overlap.
template <Index kMove, bool kTwice>
void move_cells(const char* from, Index from_step, char* to, Index to_step, Index count,
                Index bytes) {
#pragma GCC unroll 4
  for (Index i = 0; i < count; ++i) {
    const char* const source = from + i * from_step;
    char* const target = to + i * to_step;
    std::memcpy(target, source, kMove ? kMove : bytes);
    if (kTwice) std::memcpy(target + bytes - kMove, source + bytes - kMove, kMove);
  }
}

template <typename T>
void fill_cells(const char* from, Index from_step, char* to, Index to_step, Index count,
                Index bytes) {
  for (Index i = 0; i < count; ++i) {
    T value;
    std::memcpy(&value, from + i * from_step, sizeof(T));
    for (Index j = 0; j < bytes; j += sizeof(T))
      std::memcpy(to + i * to_step + j, &value, sizeof(T));
  }
}

auto cell_mover(Index bytes) {
  if (bytes <= 4) return bytes == 2 ? move_cells<2, false> : move_cells<4, false>;
  if (bytes <= 16) return bytes <= 8 ? move_cells<4, true> : move_cells<8, true>;
  if (bytes <= 64) return bytes <= 32 ? move_cells<16, true> : move_cells<32, true>;
  return move_cells<0, false>;
}

// A box that does not pad, of elements of `size` bytes on both sides.
void move_box(CopyWalk& box, const char* from, char* to, Index size) {
  const CopyWalk::Axis last = box.last();
  if (const int turned = box.transposed_axis();
      turned >= 0 && box.axes[turned].size * last.size >= 2 * kLongCopyRun) {
    --box.rank;
    const CopyWalk::Axis across = take_axis(box, turned);
    return for_each_index(box, from, size, to, size, [&](const char* source, char* target) {
      transpose(source, last.from, target, across.to, last.size, across.size, size);
    });
  }
  const bool fills = last.from == 0 && last.to == 1 && last.size >= kLongCopyRun / 2;
  const Index bytes = fills || last.is_run() ? take_axis(box, box.rank - 1).size * size : size;
  const auto mover = !fills      ? cell_mover(bytes)
                     : size == 2 ? fill_cells<std::uint16_t>
                                 : fill_cells<std::uint32_t>;
  // The innermost axis that is worth a loop, or else the longest.
  int along = box.rank - 1;
  for (int i = along - 1; i >= 0 && box.axes[along].size * bytes < 32 * size; --i) {
    if (box.axes[i].size > box.axes[along].size) along = i;
  }
  const CopyWalk::Axis line = along < 0 ? CopyWalk::Axis() : take_axis(box, along);
  for_each_index(box, from, size, to, size, [&](const char* source, char* target) {
    mover(source, line.from * size, target, line.to * size, line.size, bytes);
  });
}

class CopyRoutine {
 public:
  CopyRoutine(const Isa& isa, const Copy& op)
      : isa_(isa), walk_(op), from_size_(size_of(op.from_dtype)), to_size_(size_of(op.dtype)) {
    op.dtype == DType::float32 ? void(std::memcpy(fill_, &op.fill, sizeof(op.fill)))
                               : void(fill_[0] = to_half(op.fill));
    // A box is first made long enough in the input, and then as long as may be in the output.
    const bool has_runs = has_long_runs(walk_);
    const Index most = has_runs && !walk_.pads() ? 16 * kCopyBox
                       : from_size_ == to_size_  ? 4 * kCopyBox
                                                 : kCopyBox;
    Index wanted = has_runs ? 512 : most > kCopyBox ? 128 : 64;
    // transpose() runs along a box's longer side, which should not cross output rows that share a
    // set of the cache.
    const int turned = walk_.transposed_axis();
    if (turned >= 0 && walk_.axes[turned].to * to_size_ % 2048 == 0) wanted /= 2;
    std::array<Index, kMostAxes> sides;
    sides.fill(1);
    Index volume = 1;
    for (unsigned grown = 0; volume < wanted;) {
      int next = -1;
      for (int i = 0; i < walk_.rank; ++i) {
        const Index stride = std::abs(walk_.axes[i].from);
        if (stride == 0 || grown >> i & 1) continue;
        if (next < 0 || stride < std::abs(walk_.axes[next].from)) next = i;
      }
      if (next < 0) break;
      grown |= 1u << next;
      volume *= sides[next] = std::min(walk_.axes[next].size, ceil_div(wanted, volume));
    }
    for (int i = walk_.rank - 1; i >= 0; --i) {
      volume /= sides[i];
      volume *= sides_[i] = std::min(walk_.axes[i].size, most / volume);
      tasks_ *= parts_[i] = ceil_div(walk_.axes[i].size, sides_[i]);
    }
  }

  static double seconds(double elements) { return elements * kSecondsPerCycle / 4; }

  void operator()(const Addresses& at) const {
    const auto from = static_cast<const char*>(at[0]);
    const auto to = static_cast<char*>(at[1]);
    if (tasks_ == 1) {
      CopyWalk box = walk_;
      return copy(box, from, to);
    }
    parallel_for(tasks_, useful_threads(seconds(walk_.count())), [&](Index task) {
      CopyWalk box = walk_;
      for (int i = box.rank - 1; i >= 0; --i) {
        if (parts_[i] == 1) continue;
        const Index first = task % parts_[i] * sides_[i];
        box.narrow(i, first, std::min(sides_[i], box.axes[i].size - first));
        task /= parts_[i];
      }
      box.merge();
      copy(box, from, to);
    });
  }

 private:
  // How many indices of an axis that pads, from `first` on, lie evenly spaced in the input.
  Index even_indices(const CopyWalk::Axis& axis, Index first) const {
    const Index at = axis.start + first * axis.step, left = axis.size - first;
    Index low = 0, high = axis.extent;
    if (walk_.mode != PaddingMode::zeros && walk_.mode != PaddingMode::edge) {
      const Index length = axis.extent - (walk_.mode == PaddingMode::reflect);
      low = at - (at % length + length) % length, high = low + length;
    } else if (at < 0) {
      low = -kElementLimit, high = 0;
    } else if (at >= axis.extent) {
      low = axis.extent, high = kElementLimit;
    }
    if (axis.step == 0) return left;
    return std::min(left, (axis.step > 0 ? high - 1 - at : low - at) / axis.step + 1);
  }

  void copy(CopyWalk& box, const char* from, char* to) const {
    for (int i = 0; i < box.rank; ++i) {
      const CopyWalk::Axis& axis = box.axes[i];
      if (!axis.pads()) continue;
      const auto source = [&](Index index) {
        return padded_index(axis.start + index * axis.step, axis.extent, box.mode);
      };
      for (Index first = 0, size; first < axis.size; first += size) {
        size = even_indices(axis, first);
        const Index start = source(first), step = size > 1 ? source(first + 1) - start : 0;
        CopyWalk part = box;
        part.axes[i] = {size, step * axis.from, axis.to};
        part.from += start * axis.from, part.to += first * axis.to;
        part.merge();
        start < 0 ? fill(part, to) : copy(part, from, to);
      }
      return;
    }
    if (from_size_ == to_size_) return move_box(box, from, to, to_size_);
    if (has_long_runs(box) || box.count() > kCopyBox) return cast(box, from, to);
    // Short runs are gathered first, so that the type changes in long ones.
    alignas(64) char staged[kCopyBox * sizeof(float)];
    CopyWalk scatter = box;
    box.to = scatter.from = 0;
    for (Index i = box.rank - 1, stride = 1; i >= 0; stride *= box.axes[i--].size) {
      box.axes[i].to = scatter.axes[i].from = stride;
    }
    move_box(box, from, staged, from_size_);
    scatter.merge();
    cast(scatter, staged, to);
  }

  void fill(CopyWalk& box, char* to) const {
    box.from = 0;
    for (CopyWalk::Axis& axis : box) axis = {axis.size, 0, axis.to};
    box.merge();
    move_box(box, reinterpret_cast<const char*>(fill_), to, to_size_);
  }

  void cast(CopyWalk& box, const char* from, char* to) const {
    const Index run = box.last().is_run() ? take_axis(box, box.rank - 1).size : 1;
    for_each_index(box, from, from_size_, to, to_size_, [&](const void* source, void* target) {
      using Half = std::uint16_t;
      to_size_ == sizeof(Half)
          ? isa_.narrow(static_cast<const float*>(source), static_cast<Half*>(target), run)
          : isa_.widen(static_cast<const Half*>(source), static_cast<float*>(target), run);
    });
  }

  const Isa& isa_;
  CopyWalk walk_;
  Index from_size_, to_size_, tasks_ = 1;
  std::array<Index, kMostAxes> sides_ = {}, parts_ = {};  // Of a box, and boxes along each axis.
  std::uint16_t fill_[2] = {};                            // In the output's type.
};

class CopyKernel final : public Kernel {
 public:
  explicit CopyKernel(const Isa& isa) : Kernel(typeid(Copy), "copy"), isa_(isa) {}

  void offer(const Operation& op, Choices& choices) const override {
    double elements = 1;
    for (const Copy::Axis& axis : op.as<Copy>().axes) elements *= axis.size;
    choices.push_back({this, threaded_seconds(CopyRoutine::seconds(elements))});
  }

  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>&) const override {
    return program_of(choice, {Binding::input(0), Binding::output()},
                      CopyRoutine(isa_, op.as<Copy>()));
  }

 private:
  const Isa& isa_;
};

}  // namespace

void add_copy(Kernels& kernels, const std::vector<const Isa*>& isas) {
  kernels.push_back(std::make_unique<CopyKernel>(*isas.front()));
}

}  // namespace mtlconv::cpu
