// A method is one named kernel on one instruction set: what it can run, how long that should take,
// how it packs weights, and how it cuts a problem into tasks.
#pragma once

#include <algorithm>
#include <cmath>

#include "cpu/backend.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace mtlconv::cpu {

// Bounds a task, so that interrupts are seen in good time.
constexpr double kMaxTaskCycles = 2e7;

// To fetch the weights once. Beyond 8 MB they are unlikely to have stayed in a cache.
inline double fetch_cycles(double weights) {
  return 0.15 * weights + 0.3 * std::max(0., weights - 2e6);
}

// A convolution made ready to run. `y` never overlaps an input; `residual` may be null.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual void run(const void* x, const void* residual, void* y) const = 0;
};

// One that can also make just some rows of each image, to the same bits. It then touches only those
// rows of `y` and `residual`, and of `x` those under their windows and up to a vector more.
class Banded : public Executable {
 public:
  explicit Banded(const Convolution& conv) : height_(conv.out_height) {}
  void run(const void* x, const void* residual, void* y) const final {
    run_rows(x, residual, y, {0, height_});
  }
  virtual void run_rows(const void* x, const void* residual, void* y, Range rows) const = 0;

 private:
  const Index height_;
};

class Method : public Kernel {
 public:
  explicit Method(const char* kernel_name) : Kernel(typeid(Convolution), kernel_name) {}

  virtual bool takes_form(const Convolution& conv) const { return conv.has_form(Form::images); }
  virtual bool supports(const Convolution& conv) const = 0;
  // Whether prepare() gives a Banded.
  virtual bool is_banded() const { return false; }
  // On one thread.
  virtual double cycles(const Convolution& conv) const = 0;
  // Convolutions of one filter share packed weights if this is the same for them.
  virtual int layout(const Convolution&) const { return 0; }
  // The same among all the methods.
  int packing(const Convolution& conv) const { return number_ + count_ * layout(conv); }
  virtual std::shared_ptr<const Packed> repack(const Convolution& conv,
                                               const Constants& weights) const = 0;
  virtual std::shared_ptr<const Executable> prepare(
      const Convolution& conv, std::shared_ptr<const Packed> weights) const = 0;

  void offer(const Operation& op, Choices& choices) const final;
  std::shared_ptr<const Packed> pack(const Operation& op, const Constants& weights, const Choice&,
                                     Encoder&) const final {
    return repack(op.as<Convolution>(), weights);
  }
  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>& weights) const final;

 private:
  static inline int count_ = 0;
  const int number_ = count_++;
};

// A tile of outputs is part of a column if it is tall, and of a row if it is wide. Both read their
// inputs in place; a staged tile is a tall one that reads a small copy.
enum class Sweep { tall, wide, staged };

std::unique_ptr<Method> depthwise_method(const Isa& isa, Sweep sweep);
std::unique_ptr<Method> depthwise_dot_method(const Isa& isa);
std::unique_ptr<Method> depthwise_signal_method(const Isa& isa);
std::unique_ptr<Method> depthwise_volume_method(const Isa& isa);
std::unique_ptr<Method> winograd_method(const Isa& isa);
std::unique_ptr<Method> gemm_method(const Isa& isa, const GemmKernels& kernels);

Epilogue make_epilogue(const Convolution& conv, const void* residual, void* y);

// What a tile does not do in its registers is quicker in a second pass, over long runs of a task's
// outputs while they are in the cache, than on each tile. This is that pass, for rows of pixels
// `pitch` apart.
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

// At least `size`, in an odd number of cache lines. Rows that far apart fall in different sets.
inline Index skewed(Index size) { return (ceil_div(size, kLineFloats) | 1) * kLineFloats; }

inline void fill_steps(Index* to, Index count, Index first, Index step) {
  for (Index i = 0; i < count; ++i, first += step) to[i] = first;
}

}  // namespace mtlconv::cpu
