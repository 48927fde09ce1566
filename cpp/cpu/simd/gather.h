// Copies from listed places.
#pragma once

#include "cpu/simd/vector.h"

namespace mtlconv::cpu {
namespace {

// Each piece takes the widest moves that fit in it, of which the last reaches back.
template <int kMove = sizeof(Floats)>
MTLCONV_INLINE void gather_in_moves(const GatherArguments a) {
  if constexpr (kMove > 2) {
    if (a.bytes < kMove) return gather_in_moves<kMove / 2>(a);
  }
  typedef Half Move __attribute__((vector_size(kMove), aligned(2), may_alias));
  const auto each = [&](auto copy) __attribute__((always_inline)) {
    char* to = static_cast<char*>(a.to);
    for (Index i = 0; i < a.count; ++i) {
      copy(static_cast<const char*>(a.from) + a.offsets[i] * a.unit, to + i * a.pitch);
    }
  };
  const auto move = [](const char* from, char* to) {
    *reinterpret_cast<Move*>(to) = *reinterpret_cast<const Move*>(from);
  };
  const Index last = a.bytes - kMove;
  if (last == 0) return each(move);
  if constexpr (kMove > 2) {
    each([&](const char* from, char* to) {
      move(from, to);
      if constexpr (kMove == sizeof(Floats)) {
        for (Index i = kMove; i < last; i += kMove) move(from + i, to + i);
      }
      move(from + last, to + last);
    });
  }
}

void gather(const GatherArguments& a) { gather_in_moves(a); }

void spread(const float* from, const std::int32_t* offsets, Index runs, Index width, float* to) {
  for (Index run = 0; run < runs; ++run, to += width) {
    const Floats value = splat(from[offsets[run]]);
    store(to, value);
    for (Index i = kLanes; i < width; i += kLanes) store(to + i, value);
  }
}

}  // namespace
}  // namespace mtlconv::cpu
