// Learns from a device's clock how much longer than estimated its work takes. On a device that the
// cost model does not know that can be hundreds of times, and it differs from kernel to kernel.
#pragma once

#include <deque>
#include <map>

#include "gpu/driver.h"

namespace mtlconv::gpu {

class Calibration {
 public:
  // One kernel, with threadgroups of about one estimated length.
  struct Workload {
    double slowdown;                     // 1 unless the estimates are far too low.
    double estimated = 0, measured = 0;  // Since `slowdown` was set.
    double guessed = 0;                  // Expected seconds queued while it was only a guess.
    bool is_guess = true;
  };

  explicit Calibration(const Limits& limits);

  Workload& workload(const Pipeline* pipeline, double seconds_per_group);
  // Notes the next launch of `commands`, which says nothing if it is `estimated` at 0. Returns
  // true, once for each workload, when the caller should wait for it and stop guessing.
  bool add(const CommandBuffer* commands, Workload& workload, double estimated);
  // Takes each command buffer in order, once it has ended.
  void learn(CommandBuffer& commands);

 private:
  struct Launch {
    const CommandBuffer* commands;
    Workload* workload;
    double estimated;
  };
  void learn(const Launch& launch, double measured);

  double worst_slowdown_;  // The guess for a new workload.
  std::map<std::pair<const Pipeline*, int>, Workload> workloads_;
  std::deque<Launch> launches_;
};

}  // namespace mtlconv::gpu
