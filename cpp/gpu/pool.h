// Keeps released memory for reuse, up to a bound: a driver's allocation costs more than a layer.
// What it drops lives on while queued work uses it, so it keeps count of that too.
#pragma once

#include <list>
#include <mutex>

#include "gpu/driver.h"

namespace mtlconv::gpu {

struct Allocation {
  std::shared_ptr<Memory> memory;
  std::size_t capacity = 0;
  bool reusable = false;
  std::shared_ptr<CommandBuffer> last_use;
  std::shared_ptr<void> owner;  // Of adopted memory.

  bool idle() const { return !last_use || last_use->state() != CommandBuffer::State::pending; }
};

// Whether this process is a child forked after a GPU was opened. No driver survives that, so the
// child neither uses nor releases any of its objects.
bool forked();
void watch_for_fork();

// Who writes a block first: the queue, the CPU (in place, if it can), or an application's encoder,
// on whose behalf nothing waits.
enum class Writer { queue, host, elsewhere };

class Pool {
 public:
  explicit Pool(std::size_t limit_bytes) : limit_(limit_bytes) {}

  // Sizes are rounded up, so that similar ones share blocks.
  std::size_t capacity_for(std::size_t bytes) const;

  // The queue is ordered, so it may reuse a block at once. Any other writer needs an idle one.
  std::optional<Allocation> take(std::size_t capacity, Writer writer);
  void give_back(Allocation block);

  // Lets go of dropped blocks whose last work has ended. An owner may run any code.
  void release_finished();
  // The work to wait for if it keeps too many dropped bytes alive, or null.
  std::shared_ptr<CommandBuffer> overdue();
  void clear();

 private:
  const std::size_t limit_;
  std::mutex mutex_;
  std::list<Allocation> free_;  // The most recently released first.
  std::size_t free_bytes_ = 0;
  std::list<Allocation> dropped_;  // Still in use, the oldest first. The driver has their memory.
  std::size_t dropped_bytes_ = 0;
};

}  // namespace mtlconv::gpu
