#include "runtime/tuner.h"

#include <chrono>

#include "runtime/first_use.h"
#include "runtime/planner.h"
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
  Choice choice;
  Program program;
};

// The first `share` of the batch, or less to stay near `most_bytes`.
std::unique_ptr<Operation> part_of(const Operation& op, double share, double most_bytes) {
  auto part = op.clone();
  const double items = std::min({share, most_bytes / op.bytes(), 1.0}) * double(op.batch);
  part->batch = std::min(op.batch, std::int64_t(items) + 1);
  return part;
}

bool faster(const Timed& a, const Timed& b) { return a.choice.seconds < b.choice.seconds; }

}  // namespace

std::optional<Choice> fastest_choice(Backend& backend, const Operation& whole,
                                     const Choices& choices, Backend& host) {
  const auto op = part_of(whole, kMostTimedSeconds / choices.front().seconds, kMostTimedBytes);
  Trial trial(backend, *op);
  const auto deadline = std::chrono::steady_clock::now() + kSurveyTime;

  std::vector<Timed> timings;
  for (const Choice& choice : choices) {
    const bool hopeless = choice.seconds > kHopelessRatio * choices.front().seconds;
    const bool late = std::chrono::steady_clock::now() > deadline;
    if (!timings.empty() && (hopeless || (late && timings.size() > 1))) break;
    check_interrupt();
    // Checking takes longer than timing, so it is left for the winner, and for one that fails.
    if (obstacle(backend, whole, choice, false, true)) continue;
    try {
      Timed timed = {choice, trial.compile(choice)};
      trial.run(timed.program);
      trial.wait();
      timed.choice.seconds = trial.time(timed.program, choice.seconds, 1e-4);
      timings.push_back(std::move(timed));
    } catch (const DeviceError&) {
      if (!obstacle(backend, whole, choice, true, true)) throw;
    }
  }

  // The survey is noisy, so the planner's choice and the other leaders run again for longer. They
  // take turns, so that a busy spell hurts all alike.
  if (timings.empty()) return {};
  std::stable_sort(timings.begin() + 1, timings.end(), faster);
  const std::size_t finalists = std::min(kFinalists, timings.size());
  for (int round = 0; round < kMostRounds; ++round) {
    if (round >= 2 && std::chrono::steady_clock::now() > deadline) break;
    for (std::size_t i = 0; i < finalists; ++i) {
      double& seconds = timings[i].choice.seconds;
      const double again = trial.time(timings[i].program, seconds, 1e-3);
      seconds = round ? std::min(seconds, again) : again;
    }
  }
  // The others' times come from another spell, so they do not compare with these.
  std::stable_sort(timings.begin(), timings.begin() + finalists, faster);

  const auto part = part_of(*op, kMostCheckedMultiplies / op->work(), kMostCheckedBytes);
  const std::vector<float> expected = Trial(host, *part).result(rank(host, *part).at(0));
  Trial check(backend, *part);
  for (auto& [choice, program] : timings) {
    if (obstacle(backend, whole, choice, true, true)) continue;
    if (check.agrees(check.result(choice), expected)) {
      choice.seconds *= double(whole.batch) / double(op->batch);
      return choice;
    }
    warn(join("tuning discards the kernel ", choice.kernel->name, " on ", backend.name,
              ": it disagrees with the CPU"));
  }
  return {};
}

}  // namespace mtlconv::detail
