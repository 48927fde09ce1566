// An op with seeded random operands and constants on a device, for judging and timing its kernels.
#pragma once

#include "runtime/backend.h"

namespace mtlconv::detail {

class Trial {
 public:
  // `op` must outlive it.
  Trial(Backend& backend, const Operation& op);

  Program compile(const Choice& choice);
  // Queues one run.
  void run(const Program& program);
  // One run's time, from enough of them to last about `duration` if each takes what is `expected`.
  double time(const Program& program, double expected, double duration);
  // Waits for the runs, and throws DeviceError if one failed.
  void wait() { backend_.wait(*output_); }

  // The output's whole tensor and a little more. It starts as NaN, so that an element that is
  // never written shows, and so does one that is written outside a slice or past the end.
  std::vector<float> result(const Choice& choice);
  std::vector<float> reference() const;
  // Whether all their differences are rounding.
  bool agrees(const std::vector<float>& actual, const std::vector<float>& expected) const;

 private:
  Backend& backend_;
  const Operation& op_;
  const Constants constants_;
  std::map<int, std::shared_ptr<const Packed>> packings_;
  std::vector<std::shared_ptr<Buffer>> inputs_;
  std::shared_ptr<Buffer> output_;
};

}  // namespace mtlconv::detail
