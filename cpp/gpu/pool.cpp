#include "gpu/pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>

namespace mtlconv::gpu {
namespace {

constexpr std::size_t kMostBlocks = 256;
// Small work stays queued even without a pool.
constexpr std::size_t kLeastDroppedBytes = 16 << 20;
std::atomic<bool> is_child{false};

}  // namespace

bool forked() { return is_child.load(std::memory_order_relaxed); }

void watch_for_fork() {
  [[maybe_unused]] static const int once =
      pthread_atfork(nullptr, nullptr, [] { is_child = true; });
}

std::size_t Pool::capacity_for(std::size_t bytes) const {
  std::size_t step = 16;
  while (bytes <= limit_ && step * 16 < bytes) step *= 2;
  return detail::round_up(std::max<std::size_t>(bytes, 1), step);
}

std::optional<Allocation> Pool::take(std::size_t capacity, Writer writer) {
  const std::lock_guard lock(mutex_);
  for (auto at = free_.begin(); at != free_.end(); ++at) {
    const bool unordered =
        writer == Writer::elsewhere || (writer == Writer::host && at->memory->host);
    if (at->capacity != capacity || (unordered && !at->idle())) continue;
    Allocation block = std::move(*at);
    free_.erase(at);
    free_bytes_ -= capacity;
    return block;
  }
  return {};
}

void Pool::give_back(Allocation block) {
  if (forked()) {
    static_cast<void>(new Allocation(std::move(block)));
    return;
  }
  std::list<Allocation> evicted;  // Freed once the lock is.
  const std::lock_guard lock(mutex_);
  if (block.reusable && block.capacity <= limit_) {
    free_bytes_ += block.capacity;
    free_.push_front(std::move(block));
  } else {
    evicted.push_back(std::move(block));
  }
  while (free_bytes_ > limit_ || free_.size() > kMostBlocks) {
    free_bytes_ -= free_.back().capacity;
    evicted.splice(evicted.end(), free_, std::prev(free_.end()));
  }
  for (Allocation& gone : evicted) {
    if (gone.idle()) continue;
    dropped_.push_back({nullptr, gone.capacity, false, gone.last_use, std::move(gone.owner)});
    dropped_bytes_ += gone.capacity;
  }
}

void Pool::release_finished() {
  std::list<Allocation> released;
  const std::lock_guard lock(mutex_);
  while (!dropped_.empty() && dropped_.front().idle()) {
    dropped_bytes_ -= dropped_.front().capacity;
    released.splice(released.end(), dropped_, dropped_.begin());
  }
}

std::shared_ptr<CommandBuffer> Pool::overdue() {
  release_finished();
  const std::lock_guard lock(mutex_);
  const bool too_many = dropped_bytes_ > std::max(limit_ / 4, kLeastDroppedBytes);
  return too_many ? dropped_.front().last_use : nullptr;
}

void Pool::clear() {
  std::list<Allocation> released;
  const std::lock_guard lock(mutex_);
  released.swap(free_);
  free_bytes_ = 0;
}

}  // namespace mtlconv::gpu
