#include "runtime/tuner.h"

#include <algorithm>
#include <chrono>
#include <map>

#include "base/report.h"
#include "runtime/trial.h"

namespace mtlconv::detail {
namespace {

constexpr std::chrono::milliseconds kSurveyTime(400);
constexpr std::size_t kFinalists = 4;
constexpr int kMostRounds = 8;
// Estimates are rough, but not this rough.
constexpr double kHopelessRatio = 6;
// A part of a batch fills the device differently, so only one beyond these is cut down.
constexpr double kMostTimedBytes = 1e9, kMostTimedSeconds = 5e-3;
// The CPU has to compute what the winner is checked against.
constexpr double kMostCheckedBytes = 64e6, kMostCheckedMultiplies = 4e9;

struct Timed {
  Candidate candidate;
  std::shared_ptr<const Executable> executable;
};

// The first `share` of the batch, or less to stay near `most_bytes`.
Convolution part_of(Convolution conv, double share, double most_bytes) {
  const double bytes =
      double(conv.image_inputs() + conv.image_outputs()) * double(size_of(conv.dtype));
  const double images = std::min(std::min(share, 1.0) * double(conv.batch), most_bytes / bytes);
  conv.batch = std::min(conv.batch, std::int64_t(images) + 1);
  return conv;
}

// One run's time, from enough of them to last about `duration`.
double measure(Backend& backend, const Trial& trial, const Timed& timed, double duration) {
  const int runs = int(std::clamp(duration / timed.candidate.seconds, 1.0, 64.0));
  const auto enqueue = [&] {
    for (int i = 0; i < runs; ++i) trial.run(*timed.executable);
  };
  return backend.time(enqueue) / runs;
}

bool faster(const Timed& a, const Timed& b) { return a.candidate.seconds < b.candidate.seconds; }

}  // namespace

std::optional<Candidate> fastest_candidate(Backend& backend, const Convolution& whole,
                                           const std::vector<Candidate>& candidates) {
  const Convolution conv =
      part_of(whole, kMostTimedSeconds / candidates.front().seconds, kMostTimedBytes);
  const Weights weights = random_weights(conv.filter);
  const Trial trial(backend, conv, weights, false);
  const auto deadline = std::chrono::steady_clock::now() + kSurveyTime;

  std::map<int, std::shared_ptr<const PackedWeights>> packings;
  std::vector<Timed> timings;
  for (const Candidate& candidate : candidates) {
    const bool hopeless = candidate.seconds > kHopelessRatio * candidates.front().seconds;
    const bool late = std::chrono::steady_clock::now() > deadline;
    if (!timings.empty() && (hopeless || (late && timings.size() > 1))) break;
    check_interrupt();
    if (backend.obstacle(conv, candidate, true)) continue;
    auto& packed = packings[candidate.packing];
    if (!packed) packed = backend.pack(conv, weights, candidate);
    Timed timed = {candidate, backend.prepare(conv, candidate, packed)};
    trial.run(*timed.executable);
    timed.candidate.seconds = measure(backend, trial, timed, 1e-4);
    timings.push_back(std::move(timed));
  }

  // The survey is noisy, so the planner's choice and the other leaders run again for longer. They
  // take turns, so that a busy spell hurts all alike.
  if (timings.empty()) return {};
  std::stable_sort(timings.begin() + 1, timings.end(), faster);
  const std::size_t finalists = std::min(kFinalists, timings.size());
  for (int round = 0; round < kMostRounds; ++round) {
    if (round >= 2 && std::chrono::steady_clock::now() > deadline) break;
    for (std::size_t i = 0; i < finalists; ++i) {
      double& seconds = timings[i].candidate.seconds;
      const double again = measure(backend, trial, timings[i], 1e-3);
      seconds = round ? std::min(seconds, again) : again;
    }
  }
  // The others' times come from another spell, so they do not compare with these.
  std::stable_sort(timings.begin(), timings.begin() + finalists, faster);

  const Convolution checked =
      part_of(conv, kMostCheckedMultiplies / conv.multiplies(), kMostCheckedBytes);
  Trial check(backend, checked, weights, false);
  for (Timed& timed : timings) {
    if (check.passes(
            *backend.prepare(checked, timed.candidate, packings[timed.candidate.packing]))) {
      timed.candidate.seconds *= double(whole.batch) / double(conv.batch);
      return timed.candidate;
    }
    warn(join("tuning discards the kernel ", timed.candidate.kernel, " on ", backend.name,
              ": it disagrees with the CPU"));
  }
  return {};
}

}  // namespace mtlconv::detail
