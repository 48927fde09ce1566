// The center and spread (see formula.h) of groups that are too long for registers, piece by piece.
#pragma once

#include "normalize/formula.h"

template <int GROUPS>
struct Moments {
  float center[GROUPS];
  float spread[GROUPS];
  float count;  // Of the values in each group.
};

template <bool SOFTMAX, int GROUPS>
METAL_FUNC Moments<GROUPS> no_moments() {
  Moments<GROUPS> none = {};
  UNROLL for (int g = 0; g < GROUPS; ++g) none.center[g] = SOFTMAX ? LOWEST_FLOAT : 0.0f;
  return none;
}

template <bool SOFTMAX, int GROUPS>
METAL_FUNC float spread_about(thread const Moments<GROUPS>& m, int g, float center) {
  const float moved = m.center[g] - center;
  return SOFTMAX ? m.spread[g] * power_of(moved) : fma(m.count * moved, moved, m.spread[g]);
}

template <bool SOFTMAX, int GROUPS>
METAL_FUNC void join(thread Moments<GROUPS>& m, thread const Moments<GROUPS>& other) {
  const float share = other.count / max(m.count + other.count, 1.0f);
  UNROLL for (int g = 0; g < GROUPS; ++g) {
    const float center = SOFTMAX ? fmax(m.center[g], other.center[g])
                                 : fma(other.center[g] - m.center[g], share, m.center[g]);
    m.spread[g] = spread_about<SOFTMAX>(m, g, center) + spread_about<SOFTMAX>(other, g, center);
    m.center[g] = center;
  }
  m.count += other.count;
}

// The whole team's, which has `count` values of each group.
template <bool SOFTMAX, int GROUPS>
METAL_FUNC Moments<GROUPS> pooled(thread const Moments<GROUPS>& m, float count, Member own,
                                  CONSTANT(Teams) t, Shared shared) {
  Moments<GROUPS> all;
  all.count = count;
  UNROLL for (int g = 0; g < GROUPS; ++g) {
    all.center[g] = SOFTMAX ? m.center[g] : m.center[g] * (m.count / count);
  }
  pool<SOFTMAX>(all.center, own, t, shared);
  UNROLL for (int g = 0; g < GROUPS; ++g) all.spread[g] =
      spread_about<SOFTMAX>(m, g, all.center[g]);
  pool<false>(all.spread, own, t, shared);
  return all;
}

template <int LAYOUT>
METAL_FUNC float part_count(uint part, CONSTANT(Teams) t) {
  return float(values_before<LAYOUT>(part + 1, t) - values_before<LAYOUT>(part, t));
}

template <int LAYOUT>
METAL_FUNC uint part_offset(Member own, uint part, uint g, CONSTANT(Teams) t) {
  return 2 * (part * t.outer * t.inner + group_number<LAYOUT>(own, g, t));
}

template <int LAYOUT, int GROUPS>
METAL_FUNC void write_part(thread const Moments<GROUPS>& m, Sink<float> parts, Member own,
                           CONSTANT(Teams) t) {
  UNROLL for (uint g = 0; g < GROUPS; ++g) {
    write(parts, part_offset<LAYOUT>(own, own.split, g, t), m.center[g]);
    write(parts, part_offset<LAYOUT>(own, own.split, g, t) + 1, m.spread[g]);
  }
}

// Joins the member's share of the parts, which is `each` of them.
template <int LAYOUT, bool SOFTMAX, int GROUPS>
METAL_FUNC void join_parts(thread Moments<GROUPS>& m, Sink<float> parts, Member own, uint each,
                           CONSTANT(Teams) t) {
  const uint end = own.groups > 0 ? min((own.rank + 1) * each, t.splits.value) : 0;
  ROLLED for (uint part = own.rank * each; part < end; ++part) {
    Moments<GROUPS> other;
    UNROLL for (uint g = 0; g < GROUPS; ++g) {
      other.center[g] = read(parts, part_offset<LAYOUT>(own, part, g, t));
      other.spread[g] = read(parts, part_offset<LAYOUT>(own, part, g, t) + 1);
    }
    other.count = part_count<LAYOUT>(part, t);
    join<SOFTMAX>(m, other);
  }
}
