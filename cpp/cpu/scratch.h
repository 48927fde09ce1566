// Working memory that each thread keeps. It is only for use within one task.
#pragma once

#include "cpu/isa.h"

namespace mtlconv::cpu {

constexpr Index kLineFloats = 16;  // In a cache line.

// This thread's own. Were it inlined, the compiler would look it up again at every use.
template <typename Scratch>
[[gnu::noinline]] Scratch& thread_scratch() {
  thread_local Scratch scratch;
  return scratch;
}

// Scratch space of at least this size.
template <typename T>
T* grown(std::vector<T>& vector, Index size) {
  if (Index(vector.size()) < size) vector.resize(size);
  return vector.data();
}

// The same, from the start of a cache line.
inline float* aligned_scratch(std::vector<float>& vector, Index size) {
  float* const data = grown(vector, size + kLineFloats);
  return data + -(reinterpret_cast<std::uintptr_t>(data) / sizeof(float)) % kLineFloats;
}

// The same, for a kernel that needs no more than a few arrays of floats, numbered from 0 to 3.
inline float* scratch_floats(int number, Index size) {
  return aligned_scratch(thread_scratch<std::array<std::vector<float>, 4>>()[number], size);
}

}  // namespace mtlconv::cpu
