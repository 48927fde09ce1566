// A method is one named kernel on one instruction set: what it can run, how long that should take,
// how it packs weights, and how it cuts a problem into tasks.
#pragma once

#include <algorithm>
#include <cmath>

#include "cpu/isa.h"
#include "runtime/backend.h"

namespace mtlconv::cpu {

// Estimates count cycles of a core that does two vector multiply-adds in each.
constexpr double kSecondsPerCycle = 1 / 3.5e9;
// Bounds a task, so that interrupts are seen in good time.
constexpr double kMaxTaskCycles = 2e7;

constexpr Index kLineFloats = 16;  // In a cache line.

// To fetch the weights once. Beyond 8 MB they are unlikely to have stayed in a cache.
inline double fetch_cycles(double weights) {
  return 0.15 * weights + 0.3 * std::max(0., weights - 2e6);
}

class Method {
 public:
  explicit Method(const char* kernel_name) : name(kernel_name) {}
  virtual ~Method() = default;

  virtual bool supports(const detail::Convolution& conv) const = 0;
  // On one thread.
  virtual double cycles(const detail::Convolution& conv) const = 0;
  // Problems of one filter share packed weights if this is the same for them.
  virtual int layout(const detail::Convolution&) const { return 0; }
  virtual std::shared_ptr<const detail::PackedWeights> pack(
      const detail::Convolution& conv, const detail::Weights& weights) const = 0;
  virtual std::shared_ptr<const detail::Executable> prepare(
      const detail::Convolution& conv,
      std::shared_ptr<const detail::PackedWeights> weights) const = 0;

  const std::string_view name;
};

// A tile of outputs is part of a column if it is tall, and of a row if it is wide. Both read their
// inputs in place; a staged tile is a tall one that reads a small copy.
enum class Sweep { tall, wide, staged };

std::unique_ptr<Method> depthwise_method(const Isa& isa, Sweep sweep);
std::unique_ptr<Method> depthwise_dot_method(const Isa& isa);
std::unique_ptr<Method> winograd_method(const Isa& isa);
std::unique_ptr<Method> gemm_method(const Isa& isa, const GemmKernels& kernels);

Epilogue make_epilogue(const detail::Convolution& conv, const detail::Buffer* residual,
                       detail::Buffer& y);

// Anything but a clamp is quicker in a second pass, over long runs of a task's outputs while they
// are in the cache, than on each tile. This is that pass, for rows of pixels `pitch` apart.
class SecondPass {
 public:
  SecondPass(const Isa& isa, const Epilogue& epilogue, Index pixels, Index pitch, Index channels);

  // Only float32 can hold the sums meanwhile, and a run must fill a vector.
  bool possible() const {
    return !epilogue_.only_clamps && !epilogue_.half && channels_ >= isa_.lanes;
  }
  void finish_row(Index y, const float* slopes) const;

 private:
  const Isa& isa_;
  const Epilogue& epilogue_;
  Index pixels_, pitch_, channels_;
};

// This thread's own. Were it inlined, the compiler would look it up again at every use.
template <typename Scratch>
[[gnu::noinline]] Scratch& thread_scratch() {
  thread_local Scratch scratch;
  return scratch;
}

// Scratch space of at least this size.
template <typename T>
T* grown(std::vector<T>& vector, Index size) {
  if (Index(vector.size()) < size) vector.resize(size);
  return vector.data();
}

// The same, from the start of a cache line.
inline float* aligned_scratch(std::vector<float>& vector, Index size) {
  float* const data = grown(vector, size + kLineFloats);
  return data + -(reinterpret_cast<std::uintptr_t>(data) / sizeof(float)) % kLineFloats;
}

// At least `size`, in an odd number of cache lines. Rows that far apart fall in different sets.
inline Index skewed(Index size) { return (detail::ceil_div(size, kLineFloats) | 1) * kLineFloats; }

inline void fill_steps(Index* to, Index count, Index first, Index step) {
  for (Index i = 0; i < count; ++i, first += step) to[i] = first;
}

struct Range {
  Index begin, end;
  Index size() const { return end - begin; }
};

// A range of things cut into nearly equal parts.
struct Partition {
  Partition() = default;
  Partition(Index things, Index largest_part)
      : total(things), parts(things <= largest_part ? 1 : detail::ceil_div(things, largest_part)) {}

  static Partition into(Index things, Index part_count) {
    Partition partition;
    partition.total = things;
    partition.parts = part_count;
    return partition;
  }

  Range operator[](Index part) const {
    if (parts == 1) return {0, total};
    const Index size = total / parts, larger = total % parts;
    return {part * size + std::min(part, larger), (part + 1) * size + std::min(part + 1, larger)};
  }
  // Takes this partition's digit off a task's number.
  Range next(Index& task) const {
    if (parts == 1) return {0, total};
    const Index part = task % parts;
    task /= parts;
    return (*this)[part];
  }

  Index total = 1, parts = 1;
};

}  // namespace mtlconv::cpu
