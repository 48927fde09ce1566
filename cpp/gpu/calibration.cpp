#include "gpu/calibration.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace mtlconv::gpu {
namespace {

// Less work than this is too noisy to judge by.
constexpr double kSampleSeconds = 1e-3;
// Neither a launch's fixed cost nor an ordinary error makes a fast GPU count as slow.
constexpr double kLaunchSeconds = 50e-6, kOrdinaryError = 4;
// A GPU is taken to be fast until it proves slow. A CPU loses nothing by starting small.
constexpr double kCpuGuess = 100;

}  // namespace

Calibration::Calibration(const Limits& limits) : worst_slowdown_(limits.is_cpu ? kCpuGuess : 1) {}

Calibration::Workload& Calibration::workload(const Pipeline* pipeline, double seconds_per_group) {
  const Workload guess = {worst_slowdown_};
  return workloads_.try_emplace({pipeline, std::ilogb(seconds_per_group)}, guess).first->second;
}

bool Calibration::add(const CommandBuffer* commands, Workload& workload, double estimated) {
  launches_.push_back({commands, &workload, estimated});
  workload.guessed += estimated * workload.slowdown;
  return workload.guessed >= kSampleSeconds && std::exchange(workload.is_guess, false);
}

void Calibration::learn(CommandBuffer& commands) {
  std::vector<double> seconds;
  try {
    if (commands.state() == CommandBuffer::State::succeeded) seconds = commands.launch_seconds();
  } catch (const DeviceError&) {
    // A broken clock does not spoil the results.
  }
  for (std::size_t i = 0; !launches_.empty() && launches_.front().commands == &commands; ++i) {
    if (i < seconds.size() && launches_.front().estimated > 0) learn(launches_.front(), seconds[i]);
    launches_.pop_front();
  }
}

void Calibration::learn(const Launch& launch, double measured) {
  Workload& workload = *launch.workload;
  workload.estimated += launch.estimated;
  workload.measured += std::max(measured - kLaunchSeconds, 0.0);
  if (std::max(workload.estimated * workload.slowdown, workload.measured) < kSampleSeconds) return;
  const double ratio = std::exchange(workload.measured, 0) / std::exchange(workload.estimated, 0);
  workload.slowdown = ratio > kOrdinaryError ? ratio : 1;
  worst_slowdown_ = std::max(worst_slowdown_, workload.slowdown);
  workload.is_guess = false;
}

}  // namespace mtlconv::gpu
