// Host memory for results and packed weights. The C library hands large blocks back to the system,
// and faulting them in again costs more than a depthwise layer, so a few are kept for reuse.
#pragma once

#include "runtime/program.h"

namespace mtlconv::cpu {

// Uninitialised, and aligned to a cache line.
class Memory final : public detail::Buffer {
 public:
  explicit Memory(std::size_t byte_size);
  ~Memory() override;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  float* floats() const { return static_cast<float*>(host); }

  struct Allocation {
    void* address;
    std::size_t capacity;
  };

 private:
  Memory(Allocation block, std::size_t byte_size);
  Allocation block_;
};

}  // namespace mtlconv::cpu
