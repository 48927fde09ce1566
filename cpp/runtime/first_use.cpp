#include "runtime/first_use.h"

#include "ops/copy.h"
#include "runtime/planner.h"
#include "runtime/trial.h"

namespace mtlconv::detail {
namespace {

// The reference takes about a nanosecond for each unit of work. Past the second, paths are given
// up.
constexpr double kSmallWork = 1e5, kMostWork = 1e8;

// While even a copy fails, a kernel that has just failed its check is not to blame.
void check_device_runs(Backend& backend) {
  const auto from = backend.allocate(sizeof(float)), to = backend.allocate(sizeof(float));
  try {
    const Choice copy = rank(backend, Copy()).at(0);
    backend.encode(copy.kernel->program(Copy(), copy, nullptr), {from.get()}, *to);
  } catch (const DeviceError&) {
    return;  // The copy does not build, which says nothing of the device.
  }
  try {
    backend.wait(*to);
  } catch (const DeviceError& error) {
    throw NoUsableKernel(join("no kernel runs on ", backend.name, ": ", error.what()));
  }
}

std::optional<std::string> check(Backend& backend, const Operation& sample, Choice choice) {
  backend.check_may_wait();
  choice.seconds = 0;  // It was for the whole op.
  std::string failure = "its result on a small input disagrees with the reference";
  try {
    const auto passes = [&](bool with_nan) {
      Trial trial(backend, sample, with_nan);
      return trial.agrees(trial.result(choice), trial.reference());
    };
    if (passes(false) && (!choice.kernel->branches_on_nan() || passes(true))) return {};
  } catch (const DeviceError& error) {
    failure = error.what();
  }
  check_device_runs(backend);
  return failure;
}

std::optional<std::string> verdict(Backend& backend, const Operation& op, Choice choice,
                                   bool may_check) {
  auto& [mutex, failures, warned] = backend.verdicts;
  const std::pair key = {choice.kernel, paths_of(op, choice).value()};
  std::unique_lock lock(mutex);
  if (const auto known = failures.find(key); known != failures.end()) return known->second;
  if (!may_check) return {};
  // A sample that had to give up some paths vouches only for its own.
  const auto sample = sample_of(op, choice);
  const std::pair checked = {choice.kernel, paths_of(*sample, choice).value()};
  if (!failures.count(checked)) {
    lock.unlock();
    const auto failure = check(backend, *sample, choice);
    lock.lock();
    failures.emplace(checked, failure);
  }
  if (failures[checked]) failures.emplace(key, failures[checked]);
  return failures[checked];
}

}  // namespace

std::optional<Paths> paths_of(const Operation& op, const Choice& choice) {
  std::optional<Paths> paths = choice.kernel->paths(op, choice);
  if (!paths) return {};
  for (const std::int64_t path : op.paths()) paths->push_back(path);
  paths->insert(paths->end(), {op.batch > 1, choice.threads, op.output_slice.is_dense()});
  for (const Slice& slice : op.input_slices) paths->push_back(slice.is_dense());
  return paths;
}

std::unique_ptr<Operation> sample_of(const Operation& op, Choice& choice) {
  const std::optional<Paths> real = paths_of(op, choice);
  auto sample = op.clone();
  const auto narrow = [](Slice& slice) {
    for (auto* gap : {&slice.before, &slice.after}) *gap = std::min(*gap, 8 + *gap % 8);
  };
  std::for_each(sample->input_slices.begin(), sample->input_slices.end(), narrow);
  narrow(sample->output_slice);
  if (paths_of(*sample, choice) != real) sample = op.clone();
  for (Choice fewer = choice; --fewer.splits > 0;) {
    if (paths_of(op, fewer) == real) choice = fewer;
  }

  for (const bool same_paths : {true, false}) {
    const Shrinker shrinker = {same_paths ? kSmallWork : kMostWork, [&](const Operation& smaller) {
                                 try {
                                   smaller.validate();
                                 } catch (const std::invalid_argument&) {
                                   return false;
                                 }
                                 const std::optional<Paths> paths = paths_of(smaller, choice);
                                 return same_paths ? paths == real : paths.has_value();
                               }};
    while (shrinker.halve(*sample, &Operation::batch) || sample->shrink(shrinker)) continue;
  }
  return sample;
}

std::optional<std::string> obstacle(Backend& backend, const Operation& real, const Choice& given,
                                    bool may_check, bool warn) {
  if (backend.is_host) return {};
  const auto op = as_seen(real, given);
  Choice choice = given;
  choice.densifies = false;  // The copies are checked as ops of their own.
  const Kernel& kernel = *choice.kernel;
  std::optional<std::string> failure;
  try {
    if (const int most = kernel.build(*op); choice.threads > most) {
      return join("the kernel ", kernel.name, " needs ", choice.threads,
                  " threads in a threadgroup, but its pipeline allows ", most);
    }
  } catch (const DeviceError& error) {
    failure = error.what();
  }
  if (const auto part = kernel.delegated(*op); part.op && !failure) {
    failure = verdict(backend, *part.op, part.choice, may_check);
  }
  if (!failure) failure = verdict(backend, *op, choice, may_check);
  if (!failure) return {};

  const DType dtype = op->output().dtype;
  std::string message = join("the kernel ", kernel.name, " (", name_of(dtype), ") is dropped on ",
                             backend.name, ": ", *failure);
  std::unique_lock lock(backend.verdicts.mutex);
  const bool is_news = warn && backend.verdicts.warned.emplace(&kernel, dtype).second;
  lock.unlock();
  if (is_news) detail::warn(message);
  return message;
}

}  // namespace mtlconv::detail
