// An op with seeded random operands and constants on a device, for judging and timing its kernels.
#pragma once

#include "runtime/cache_flush.h"

namespace mtlconv::detail {

class Trial {
 public:
  // `op` must outlive it. `with_nan` puts one in the last channel of its first input's middle
  // pixel.
  Trial(Backend& backend, const Operation& op, bool with_nan = false);

  // From now on time() starts with `flush`, which must outlive it, and gives each run another copy
  // of the operands, until together they are more than the caches hold.
  void rotate_past(const CacheFlush& flush);

  Program compile(const Choice& choice);
  // Queues one run.
  void run(const Program& program, std::size_t copy = 0);
  // One run's time, from enough of them to last about `duration` if each takes what is `expected`.
  double time(const Program& program, double expected, double duration);
  // Waits for the runs, and throws DeviceError if one failed.
  void wait() { backend_.wait(*copies_[0].output); }

  // The output's whole tensor and a little more. It starts as NaN, so that an element that is
  // never written shows, and so does one that is written outside a slice or past the end.
  std::vector<float> result(const Choice& choice);
  std::vector<float> reference() const;
  // Whether all their differences are rounding.
  bool agrees(const std::vector<float>& actual, const std::vector<float>& expected) const;

 private:
  Backend& backend_;
  const Operation& op_;
  const bool with_nan_;
  const Constants constants_;
  std::map<int, std::shared_ptr<const Packed>> packings_;
  struct Operands {
    std::vector<std::shared_ptr<Buffer>> inputs;
    std::shared_ptr<Buffer> output;
  };
  std::vector<Operands> copies_ = std::vector<Operands>(1);
  const CacheFlush* flush_ = nullptr;
};

}  // namespace mtlconv::detail
