// Sums, means, norms and extremes of groups (see teams.h).
#include "reduce/member.h"
#include "reduce/reduce.h"

template <int LAYOUT, bool LARGEST, int GROUPS, typename T>
METAL_FUNC void reduce_groups(thread float (&results)[GROUPS], Source<T> x, Member own,
                              CONSTANT(ReduceParams) p, Shared shared) {
  const float nothing = LARGEST ? -INFINITY : 0.0f;
  UNROLL for (int g = 0; g < GROUPS; ++g) results[g] = nothing;
  const uint first = FOURS(LAYOUT) == STACKED ? 0 : own.split * p.teams.turns;
  const uint end = FOURS(LAYOUT) == STACKED ? 1 : first + p.teams.turns;
  ROLLED for (uint number = first; number < end; ++number) {
    const Turn turn = turn_at<LAYOUT>(own, number, p.teams);
    float values[LAYOUT_VALUES(LAYOUT)];
    load_turn<LAYOUT>(values, x, turn);
    UNROLL for (uint i = 0; i < LAYOUT_VALUES(LAYOUT); ++i) {
      const float term = values[i] * (LARGEST ? p.factor : either(p.squares != 0, values[i], 1.0f));
      values[i] = LARGEST ? term : either(has_value<LAYOUT>(turn, i), term, 0.0f);
    }
    // The turn's own values first, so that a long sum is rounded once a turn.
    UNROLL for (int i = LAYOUT_VALUES(LAYOUT) - 1; i >= GROUPS; --i) {
      values[i - GROUPS] = joined<LARGEST>(values[i - GROUPS], values[i]);
    }
    UNROLL for (int g = 0; g < GROUPS; ++g) {
      results[g] = joined<LARGEST>(results[g], either(turn.items > 0, values[g], nothing));
    }
  }
  pool<LARGEST>(results, own, p.teams, shared);
}

template <int LAYOUT, typename In, typename Out>
METAL_FUNC void reduce(Source<In> x, Sink<Out> y, Sink<float> parts, CONSTANT(ReduceParams) p,
                       Position at, Shared shared) {
  constexpr int GROUPS = LAYOUT_GROUPS(LAYOUT);
  const Member own = member_at<LAYOUT>(at, p.teams);
  float results[GROUPS];
  if (p.is_extreme != 0) {
    reduce_groups<LAYOUT, true>(results, x, own, p, shared);
  } else {
    reduce_groups<LAYOUT, false>(results, x, own, p, shared);
  }
  if (own.rank != 0) return;
  UNROLL for (int g = 0; g < GROUPS; ++g) results[g] *= p.factor;
  IF_RARE (p.roots) {
    UNROLL for (int g = 0; g < GROUPS; ++g) results[g] = precise::sqrt(results[g]);
  }
  const uint splits = p.teams.splits.value;
  UNROLL for (uint g = 0; g < GROUPS; ++g) {
    const uint group = group_number<LAYOUT>(own, g, p.teams);
    if (g < own.groups && splits > 1) write(parts, group * splits + own.split, results[g]);
    if (g < own.groups && splits == 1) write(y, group, results[g]);
  }
}

#define INSTANTIATE(name, In, Out, LAYOUT)                                           \
  SHARED_KERNEL(name, REDUCE_BUFFERS, In, Out, ReduceParams, LAYOUT_THREADS(LAYOUT), \
                LAYOUT_THREADS(LAYOUT), reduce<LAYOUT>)
#define INSTANTIATE_LAYOUT(name, LAYOUT)                 \
  INSTANTIATE(reduce_##name##_f32, float, float, LAYOUT) \
  INSTANTIATE(reduce_##name##_f16, half, half, LAYOUT)
INSTANTIATE(reduce_parts_f32, float, float, SINGLE)
INSTANTIATE(reduce_parts_f16, float, half, SINGLE)
LAYOUTS(INSTANTIATE_LAYOUT)
#define INSTANTIATE_DEEP(name, LAYOUT) INSTANTIATE(reduce_##name##_f16, half, half, LAYOUT)
ON_nvidia(DEEP_LAYOUTS(INSTANTIATE_DEEP))
