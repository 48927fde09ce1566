#include "cpu/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>

#include "base/report.h"

namespace mtlconv::cpu {
namespace {

using Allocation = Memory::Allocation;

constexpr std::size_t kCacheLine = 64, kHugePage = std::size_t{2} << 20;
constexpr std::size_t kSmallestKept = std::size_t{64} << 10, kBytesKept = std::size_t{128} << 20;

// Freed blocks, oldest first. It has no destructor, as results may outlive static objects.
class Spares {
 public:
  static Spares& instance() {
    static Spares* const spares = [] {
      pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                     [] { instance().mutex_.unlock(); });
      return new Spares;
    }();
    return *spares;
  }

  // The latest that fits without much waste, since it is the likeliest to be in the cache.
  Allocation take(std::size_t capacity) {
    const std::lock_guard lock(mutex_);
    for (std::size_t i = count_; i-- > 0;) {
      if (blocks_[i].capacity >= capacity && blocks_[i].capacity / 2 < capacity) return remove(i);
    }
    return {};
  }

  void keep(Allocation block) {
    const std::lock_guard lock(mutex_);
    while (count_ == blocks_.size() || bytes_ + block.capacity > kBytesKept) {
      std::free(remove(0).address);
    }
    blocks_[count_++] = block;
    bytes_ += block.capacity;
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    while (count_) std::free(remove(0).address);
  }

 private:
  Allocation remove(std::size_t index) {
    const Allocation block = blocks_[index];
    std::copy(blocks_.begin() + index + 1, blocks_.begin() + count_--, blocks_.begin() + index);
    bytes_ -= block.capacity;
    return block;
  }

  std::mutex mutex_;
  std::array<Allocation, 16> blocks_{};
  std::size_t count_ = 0, bytes_ = 0;
};

// At load time, so that no fork can catch it half made.
[[maybe_unused]] const Spares& spares = Spares::instance();

void* allocate_large(std::size_t capacity) {
  void* address = nullptr;
  const bool huge = capacity >= kHugePage;
  if (posix_memalign(&address, huge ? kHugePage : kCacheLine, capacity)) return nullptr;
#ifdef MADV_HUGEPAGE
  if (huge) madvise(address, capacity, MADV_HUGEPAGE);
#endif
  return address;
}

Allocation acquire(std::size_t bytes) {
  Allocation block{};
  if (bytes < kSmallestKept - kCacheLine) {
    // Aligning by hand is several times faster than the C library's aligned allocation.
    block = {std::malloc(bytes + kCacheLine), bytes + kCacheLine};
  } else {
    const std::size_t capacity = std::max(bytes, kSmallestKept);
    block = Spares::instance().take(capacity);
    if (!block.address) block = {allocate_large(capacity), capacity};
    if (!block.address) {
      Spares::instance().clear();
      block.address = allocate_large(capacity);
    }
  }
  if (!block.address) throw detail::OutOfMemory("cpu", bytes);
  return block;
}

void* aligned(void* address) {
  return static_cast<char*>(address) + -reinterpret_cast<std::uintptr_t>(address) % kCacheLine;
}

}  // namespace

Memory::Memory(std::size_t byte_size) : Memory(acquire(byte_size), byte_size) {}

Memory::Memory(Allocation block, std::size_t byte_size)
    : Buffer(aligned(block.address), byte_size), block_(block) {}

Memory::~Memory() {
  if (block_.capacity >= kSmallestKept && block_.capacity <= kBytesKept) {
    Spares::instance().keep(block_);
  } else {
    std::free(block_.address);
  }
}

}  // namespace mtlconv::cpu
