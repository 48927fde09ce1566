#include "runtime/tuner.h"

#include <chrono>

#include "runtime/first_use.h"
#include "runtime/planner.h"
#include "runtime/trial.h"

namespace mtlconv::detail {
namespace {

constexpr double kTuningSeconds = 0.4;
// Compiling a kernel can take as long as all the timing, so it has this many times that to itself.
constexpr double kBuildingRatio = 5;
constexpr std::size_t kFinalists = 4;
// Estimates are rough, but not this rough.
constexpr double kHopelessRatio = 6;
// A smaller gain than this may be noise.
constexpr double kLeastGain = 1.03;
// A part of a batch fills the device differently, so only one beyond these is cut down.
constexpr double kMostTimedBytes = 1e9, kMostTimedSeconds = 5e-3;
// The CPU has to compute what the winner is checked against.
constexpr double kMostCheckedBytes = 64e6, kMostCheckedMultiplies = 4e9;

// The first `share` of the batch, or less to stay near `most_bytes`.
std::unique_ptr<Operation> part_of(const Operation& op, double share, double most_bytes) {
  auto part = op.clone();
  const double items = std::min({share, most_bytes / op.bytes(), 1.0}) * double(op.batch);
  part->batch = std::min(op.batch, std::int64_t(items) + 1);
  return part;
}

double wall_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Timed {
  Choice choice;
  Program program;
};

bool faster(const Timed& a, const Timed& b) { return a.choice.seconds < b.choice.seconds; }

class Race {
 public:
  // Surveys the choices: times each once, and briefly.
  Race(Backend& backend, const Operation& whole, const Choices& choices, double seconds,
       bool flushes)
      : op(part_of(whole, kMostTimedSeconds / choices.front().seconds, kMostTimedBytes)),
        batch_(whole.batch),
        trial_(backend, *op) {
    if (flushes) trial_.rotate_past(flush_.emplace(backend));
    deadline_ = wall_seconds() + seconds;
    const double latest = deadline_ + kBuildingRatio * seconds;
    for (const Choice& choice : choices) {
      const bool hopeless = choice.seconds > kHopelessRatio * choices.front().seconds;
      const double now = wall_seconds();
      if (!timings.empty() && (hopeless || (now > deadline_ && timings.size() > 1))) break;
      check_interrupt();
      // Checking takes longer than timing, so it is left for the winner, and for one that fails.
      if (obstacle(backend, whole, choice, false, true)) continue;
      deadline_ = std::min(deadline_ + wall_seconds() - now, latest);
      try {
        Timed timed = {choice, trial_.compile(choice)};
        trial_.run(timed.program);
        trial_.wait();
        timed.choice.seconds = trial_.time(timed.program, choice.seconds, 1e-4);
        timings.push_back(std::move(timed));
      } catch (const DeviceError&) {
        if (!obstacle(backend, whole, choice, true, true)) throw;
      }
    }
  }

  // The survey is noisy, so the first `count` run again for longer. They take turns, so that a busy
  // spell hurts all alike.
  void rerun(std::size_t count, int least_rounds, int most_rounds) {
    for (int round = 0; round < most_rounds; ++round) {
      if (round >= least_rounds && wall_seconds() > deadline_) break;
      for (std::size_t i = 0; i < count; ++i) {
        double& seconds = timings[i].choice.seconds;
        const double again = trial_.time(timings[i].program, seconds, 1e-3);
        seconds = round ? std::min(seconds, again) : again;
      }
    }
  }

  Choice for_whole_batch(Choice choice) const {
    choice.seconds *= double(batch_) / double(op->batch);
    return choice;
  }

  const std::unique_ptr<Operation> op;  // The part that is timed.
  std::vector<Timed> timings;           // The planner's choice first.

 private:
  const std::int64_t batch_;
  std::optional<CacheFlush> flush_;
  Trial trial_;
  double deadline_;
};

}  // namespace

std::optional<Choice> fastest_choice(Backend& backend, const Operation& whole,
                                     const Choices& choices, Backend& host, bool is_warm) {
  Race race(backend, whole, choices, kTuningSeconds, !is_warm);
  std::vector<Timed>& timings = race.timings;
  if (timings.empty()) return {};
  std::stable_sort(timings.begin() + 1, timings.end(), faster);
  const auto others = timings.begin() + 1;
  // The times of the rest come from another spell, so they do not compare with the finalists'.
  const auto rest = timings.begin() + std::min(kFinalists, timings.size());
  race.rerun(rest - timings.begin(), 2, 8);
  std::stable_sort(others, rest, faster);
  const auto clearly_beats_planner = [&](const Timed& other) {
    return other.choice.seconds * kLeastGain < timings[0].choice.seconds;
  };
  std::rotate(timings.begin(), others, std::find_if_not(others, rest, clearly_beats_planner));

  // An op that only this device runs meets its reference instead, which is far slower.
  const double most = kMostCheckedMultiplies / (rank(host, *race.op).empty() ? 40 : 1);
  const auto part = part_of(*race.op, most / race.op->work(), kMostCheckedBytes);
  Trial check(backend, *part);
  const Choices on_host = rank(host, *part);
  const auto expected = on_host.empty() ? check.reference() : Trial(host, *part).result(on_host[0]);
  for (const auto& [choice, program] : timings) {
    if (obstacle(backend, whole, choice, true, true)) continue;
    if (check.agrees(check.result(choice), expected)) return race.for_whole_batch(choice);
    warn(join("tuning discards the kernel ", choice.kernel->name, " on ", backend.name,
              ": it disagrees with the CPU"));
  }
  return {};
}

Choices timed_choices(Backend& backend, const Operation& op, const Choices& choices,
                      double seconds) {
  Race race(backend, op, choices, seconds, true);
  race.rerun(race.timings.size(), 0, 3);
  Choices timed;
  for (const Timed& each : race.timings) timed.push_back(race.for_whole_batch(each.choice));
  return timed;
}

}  // namespace mtlconv::detail
