// The thread pool, and the cutting of work into its tasks.
// It serves one caller at a time; any other does its work on its own thread.
#pragma once

#include "cpu/isa.h"

namespace mtlconv::cpu {

// How many threads are worth waking for work that would take one of them `seconds`.
int useful_threads(double seconds);
// About how long they then take. It rises with `seconds`, so that no ranking depends on the pool.
double threaded_seconds(double seconds);

void run_tasks(Index count, int threads, void (*task)(const void* context, Index index),
               const void* context);

// Calls task(i) for each i below `count`. Interrupts are checked between tasks, so each should be
// short. If a task or that check throws, the rest are dropped and the exception is passed on.
// A task's own tasks run on its thread, with no check between them.
template <typename Task>
void parallel_for(Index count, int threads, const Task& task) {
  run_tasks(
      count, threads,
      [](const void* context, Index index) { (*static_cast<const Task*>(context))(index); }, &task);
}

struct Range {
  Index begin, end;
  Index size() const { return end - begin; }
  Range operator+(Index shift) const { return {begin + shift, end + shift}; }
};

// A range of things cut into nearly equal parts.
struct Partition {
  Partition() = default;
  Partition(Index things, Index largest_part)
      : total(things), parts(things <= largest_part ? 1 : ceil_div(things, largest_part)) {}

  static Partition into(Index things, Index part_count) {
    Partition partition;
    partition.total = things;
    partition.parts = part_count;
    return partition;
  }

  Range operator[](Index part) const {
    if (parts == 1) return {0, total};
    const Index size = total / parts, larger = total % parts;
    return {part * size + std::min(part, larger), (part + 1) * size + std::min(part + 1, larger)};
  }
  // Takes this partition's digit off a task's number.
  Range next(Index& task) const {
    if (parts == 1) return {0, total};
    const Index part = task % parts;
    task /= parts;
    return (*this)[part];
  }

  Index total = 1, parts = 1;
};

// Calls task(range) on ranges that cover `things`, which would take one thread `seconds` in all.
template <typename Task>
void parallel_ranges(Index things, double seconds, const Task& task) {
  constexpr double kTaskSeconds = 1e-3;
  const int threads = things > 1 ? useful_threads(seconds) : 1;
  const Index wanted = std::max<Index>(threads > 1 ? 4 * threads : 1, seconds / kTaskSeconds);
  const Partition ranges = Partition::into(things, std::min(things, wanted));
  parallel_for(ranges.parts, threads, [&](Index part) { task(ranges[part]); });
}

}  // namespace mtlconv::cpu
