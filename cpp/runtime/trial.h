// A problem with random data and the CPU's answer to it, for judging a kernel before trusting it.
#pragma once

#include "runtime/backend.h"

namespace mtlconv::detail {

// `count` seeded values in [-1, 1], stored as `dtype`.
std::vector<std::byte> random_values(std::size_t count, DType dtype);

// Seeded values that float16 holds exactly, and that give sums of about 1 on such inputs.
Weights random_weights(const Filter& filter);

// Whether all differences are rounding, for values of about `scale` or the largest expected one.
bool agree(const std::vector<std::byte>& actual, const std::vector<std::byte>& expected,
           DType dtype, float scale);

// A buffer full of NaN, so that an element that is never written shows.
std::shared_ptr<Buffer> poisoned(Backend& backend, std::size_t bytes);

std::vector<std::byte> download(Backend& backend, const Buffer& buffer);

class Trial {
 public:
  // `weights` must outlive it.
  Trial(Backend& backend, const Convolution& conv, const Weights& weights, bool with_residual);

  // Queues one run.
  void run(const Executable& executable) const { executable.run(*x_, residual_.get(), *y_); }
  bool passes(const Executable& executable);

 private:
  void compute_expected();

  Backend& backend_;
  const Convolution conv_;
  const Weights& weights_;
  std::vector<std::byte> expected_;
  std::shared_ptr<Buffer> x_, residual_, y_;
};

}  // namespace mtlconv::detail
