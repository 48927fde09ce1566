// Softmax and standardization of groups. Those that a team (see reduce/teams.h) takes in one turn
// stay in registers, short rows lie in threadgroup memory, and long groups are read twice.
//
// A norm counts its values from an origin, the group's first element, so that a mean far from 0
// keeps the digits that matter.
#include "normalize/moments.h"

template <int LAYOUT, bool SOFTMAX, int GROUPS, typename T>
METAL_FUNC void read_origin(thread float (&origin)[GROUPS], Source<T> x, Member own,
                            CONSTANT(Teams) t) {
  UNROLL for (uint g = 0; g < GROUPS; ++g) {
    const uint outer = own.outer + (FOURS(LAYOUT) == STACKED ? g * t.stack.value : 0);
    const uint inner = own.inner + (FOURS(LAYOUT) == ACROSS ? g : 0);
    const uint first = (outer * t.rows * t.inner + inner) * t.width;
    origin[g] = SOFTMAX ? 0.0f : read(x, g < own.groups ? first : 0);
  }
}

// Takes a turn's values into each group's largest, or its sum from the origin. Those that do not
// exist become -infinity, or 0.
template <int LAYOUT, bool SOFTMAX, int GROUPS>
METAL_FUNC void find_center(thread float (&center)[GROUPS],
                            thread float (&values)[LAYOUT_VALUES(LAYOUT)], Turn turn,
                            thread const float (&origin)[GROUPS]) {
  UNROLL for (uint i = 0; i < LAYOUT_VALUES(LAYOUT); ++i) {
    const uint g = i % GROUPS;
    values[i] =
        either(has_value<LAYOUT>(turn, i), values[i] - origin[g], SOFTMAX ? -INFINITY : 0.0f);
    center[g] = SOFTMAX ? fmax(center[g], values[i]) : center[g] + values[i];
  }
}

template <int LAYOUT, bool SOFTMAX, int GROUPS>
METAL_FUNC void find_spread(thread Moments<GROUPS>& m,
                            thread float (&values)[LAYOUT_VALUES(LAYOUT)], Turn turn,
                            CONSTANT(Formula) f) {
  UNROLL for (uint i = 0; i < LAYOUT_VALUES(LAYOUT); ++i) {
    const float center = either(SOFTMAX || has_value<LAYOUT>(turn, i), m.center[i % GROUPS], 0.0f);
    values[i] = add_to_spread<SOFTMAX>(m.spread[i % GROUPS], values[i] - center, f);
  }
}

template <int LAYOUT, bool SOFTMAX, int GROUPS, typename T, typename Handle>
METAL_FUNC void store_results(thread float (&values)[LAYOUT_VALUES(LAYOUT)],
                              thread const Finish<GROUPS>& finish, Source<T> scale, Source<T> shift,
                              Handle y, Turn turn, CONSTANT(NormalizeParams) p) {
  UNROLL for (uint i = 0; i < LAYOUT_VALUES(LAYOUT); ++i) {
    values[i] = finished(values[i], finish, i % GROUPS);
  }
  Turn channels = turn;
  channels.offset = turn.channel;
  channels.stride = p.teams.on_row != 0 ? turn.stride : 0;
  channels.apart = 0;  // STACKED groups share their channels.
  UNROLL for (uint first = 0; first < LAYOUT_VALUES(LAYOUT); first += 16) {
    float given[16];
    if (!SOFTMAX && p.formula.has_scale != 0) {
      load_turn<LAYOUT>(given, scale, channels, first);
      UNROLL for (uint i = 0; i < 16; ++i) values[first + i] *= given[i];
    }
    if (!SOFTMAX && p.formula.has_shift != 0) {
      load_turn<LAYOUT>(given, shift, channels, first);
      UNROLL for (uint i = 0; i < 16; ++i) values[first + i] += given[i];
    }
  }
  store_turn<LAYOUT>(values, y, turn);
}

template <int LAYOUT, bool SOFTMAX, typename T>
METAL_FUNC void one_turn(Source<T> x, Source<T> scale, Source<T> shift, Sink<T> y, Sink<float>,
                         CONSTANT(NormalizeParams) p, Position at, Shared shared) {
  constexpr int GROUPS = LAYOUT_GROUPS(LAYOUT);
  const Member own = member_at<LAYOUT>(at, p.teams);
  const Turn turn = turn_at<LAYOUT>(own, 0, p.teams);
  float origin[GROUPS], values[LAYOUT_VALUES(LAYOUT)];
  read_origin<LAYOUT, SOFTMAX>(origin, x, own, p.teams);
  load_turn<LAYOUT>(values, x, turn);

  Moments<GROUPS> m = no_moments<SOFTMAX, GROUPS>();
  find_center<LAYOUT, SOFTMAX>(m.center, values, turn, origin);
  pool<SOFTMAX>(m.center, own, p.teams, shared);
  UNROLL for (int g = 0; g < GROUPS; ++g) m.center[g] *= SOFTMAX ? 1.0f : p.formula.share;
  find_spread<LAYOUT, SOFTMAX>(m, values, turn, p.formula);
  pool<false>(m.spread, own, p.teams, shared);
  const Finish<GROUPS> finish = finish_for<SOFTMAX>(m.spread, p.formula);
  store_results<LAYOUT, SOFTMAX>(values, finish, scale, shift, y, turn, p);
}

template <int LAYOUT, bool SOFTMAX, typename T>
METAL_FUNC void long_groups(Source<T> x, Source<T> scale, Source<T> shift, Sink<T> y,
                            Sink<float> parts, CONSTANT(NormalizeParams) p, Position at,
                            Shared shared) {
  constexpr int GROUPS = LAYOUT_GROUPS(LAYOUT);
  CONSTANT(Teams) t = p.teams;
  const Member own = member_at<LAYOUT>(at, t);
  const uint first = own.split * t.turns, end = first + t.turns;
  const bool has_parts = p.parts_each != 0, leaves_part = t.splits.value > 1 && !has_parts;
  float origin[GROUPS], values[LAYOUT_VALUES(LAYOUT)];
  read_origin<LAYOUT, SOFTMAX>(origin, x, own, t);

  Moments<GROUPS> m = no_moments<SOFTMAX, GROUPS>();
  join_parts<LAYOUT, SOFTMAX>(m, parts, own, p.parts_each, t);
  ROLLED for (uint number = has_parts ? end : first; number < end; ++number) {
    const Turn turn = turn_at<LAYOUT>(own, number, t);
    load_turn<LAYOUT>(values, x, turn);
    Moments<GROUPS> fresh = no_moments<SOFTMAX, GROUPS>();
    fresh.count = float(turn.items * (FOURS(LAYOUT) == ALONG ? 4 : 1));
    find_center<LAYOUT, SOFTMAX>(fresh.center, values, turn, origin);
    const float share = SOFTMAX ? 1.0f : 1.0f / max(fresh.count, 1.0f);
    UNROLL for (int g = 0; g < GROUPS; ++g) fresh.center[g] *= share;
    find_spread<LAYOUT, SOFTMAX>(fresh, values, turn, p.formula);
    join<SOFTMAX>(m, fresh);
  }
  const float count = leaves_part ? part_count<LAYOUT>(own.split, t) : float(t.rows * t.width);
  m = pooled<SOFTMAX>(m, count, own, t, shared);
  if (leaves_part) {
    if (own.rank == 0 && own.groups > 0) write_part<LAYOUT>(m, parts, own, t);
    return;
  }

  const Finish<GROUPS> finish = finish_for<SOFTMAX>(m.spread, p.formula);
  // Backwards, since the last turns are the likeliest to be in a cache. A large tensor leaves that
  // cache to what has yet to be read again.
  ROLLED for (uint number = end; number > first; --number) {
    const Turn turn = turn_at<LAYOUT>(own, number - 1, t);
    if (LAYOUT >= DEEP) {
      load_turn<LAYOUT>(values, streamed(x), turn);
    } else {
      load_turn<LAYOUT>(values, x, turn);
    }
    UNROLL for (uint i = 0; i < LAYOUT_VALUES(LAYOUT); ++i) {
      const float centered = values[i] - origin[i % GROUPS] - m.center[i % GROUPS];
      float unused = 0.0f;
      values[i] = add_to_spread<SOFTMAX>(unused, centered, p.formula);
    }
    if (LAYOUT >= DEEP) {
      store_results<LAYOUT, SOFTMAX>(values, finish, scale, shift, streamed(y), turn, p);
    } else {
      store_results<LAYOUT, SOFTMAX>(values, finish, scale, shift, y, turn, p);
    }
  }
}

// Normalizes the 4 rows whose elements are the components of `width` slots.
template <bool SOFTMAX>
METAL_FUNC void four_rows(Shared shared, uint first, uint width, CONSTANT(Formula) f) {
  const float4 origin = SOFTMAX ? float4(0.0f) : read_slot(shared, first);
  Moments<4> m = no_moments<SOFTMAX, 4>();
  ROLLED for (uint slot = first; slot < first + width; ++slot) {
    const float4 four = read_slot(shared, slot);
    UNROLL for (int g = 0; g < 4; ++g) {
      m.center[g] = SOFTMAX ? fmax(m.center[g], four[g]) : m.center[g] + (four[g] - origin[g]);
    }
  }
  UNROLL for (int g = 0; g < 4; ++g) m.center[g] *= SOFTMAX ? 1.0f : f.share;
  float v[4];
  ROLLED for (uint slot = first; slot < first + width; ++slot) {
    const float4 four = read_slot(shared, slot);
    UNROLL for (int g = 0; g < 4; ++g) {
      v[g] = add_to_spread<SOFTMAX>(m.spread[g], four[g] - origin[g] - m.center[g], f);
    }
    write_slot(shared, slot, float4(v[0], v[1], v[2], v[3]));
  }
  const Finish<4> finish = finish_for<SOFTMAX>(m.spread, f);
  ROLLED for (uint slot = first; slot < first + width; ++slot) {
    const float4 four = read_slot(shared, slot);
    UNROLL for (int g = 0; g < 4; ++g) v[g] = finished(four[g], finish, g);
    write_slot(shared, slot, float4(v[0], v[1], v[2], v[3]));
  }
}

// A team would scatter its stores over short rows. Here neighbouring threads move neighbouring
// elements, and each of the 4 runs has a component of the slots.
template <bool SOFTMAX, typename T>
METAL_FUNC void short_rows(Source<T> x, Source<T> scale, Source<T> shift, Sink<T> y, Sink<float>,
                           CONSTANT(ShortRowsParams) p, Position at, Shared shared) {
  const uint width = p.width.value, run = p.rows * width;
  const uint pitch = width | 1;  // Odd, so that neighbouring rows are in different banks.
  uint offsets[16];
  bool present[16];
  UNROLL for (uint i = 0; i < 16; ++i) {
    const uint index = at.tid + i / 4 * at.threads;
    offsets[i] = (at.group * 4 + i % 4) * run + index;
    present[i] = index < run && offsets[i] < p.elements;
  }
  float values[16];
  read_together(values, x, offsets, present);
  uint slots[4], channels[4];
  UNROLL for (uint i = 0; i < 4; ++i) {
    const Division place = divide(at.tid + i * at.threads, p.width);
    slots[i] = place.quotient * pitch + place.remainder;
    channels[i] = place.remainder;
    const float4 four =
        float4(values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3]);
    if (place.quotient < p.rows) write_slot(shared, slots[i], four);
  }
  float factors[4] = {1.0f, 1.0f, 1.0f, 1.0f}, terms[4] = {};
  if (!SOFTMAX && p.formula.has_scale != 0) {
    UNROLL for (uint i = 0; i < 4; ++i) factors[i] = read(scale, channels[i]);
  }
  if (!SOFTMAX && p.formula.has_shift != 0) {
    UNROLL for (uint i = 0; i < 4; ++i) terms[i] = read(shift, channels[i]);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (at.tid < p.rows) four_rows<SOFTMAX>(shared, at.tid * pitch, width, p.formula);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  UNROLL for (uint i = 0; i < 4; ++i) {
    if (!present[4 * i]) continue;
    const float4 four = read_slot(shared, slots[i]);
    UNROLL for (uint g = 0; g < 4; ++g) {
      const float result = SOFTMAX ? four[g] : fma(four[g], factors[i], terms[i]);
      if (offsets[4 * i + g] < p.elements) write(y, offsets[4 * i + g], result);
    }
  }
}

#define INSTANTIATE(name, Params, THREADS, SLOTS, ...)                                            \
  SHARED_KERNEL(name##_f32, NORMALIZE_BUFFERS, float, float, Params, THREADS, SLOTS, __VA_ARGS__) \
  SHARED_KERNEL(name##_f16, NORMALIZE_BUFFERS, half, half, Params, THREADS, SLOTS, __VA_ARGS__)
#define BOTH_KINDS(name, THREADS, body, LAYOUT)                                      \
  INSTANTIATE(softmax_##name, NormalizeParams, THREADS, THREADS, body<LAYOUT, true>) \
  INSTANTIATE(standardize_##name, NormalizeParams, THREADS, THREADS, body<LAYOUT, false>)
#define ONE_TURN(name, LAYOUT) BOTH_KINDS(name, LAYOUT_THREADS(LAYOUT), one_turn, LAYOUT)
#define LONG_GROUPS(name, LAYOUT) \
  BOTH_KINDS(long_##name, LAYOUT_THREADS(LAYOUT), long_groups, LAYOUT)
LAYOUTS(ONE_TURN)
LONG_LAYOUTS(LONG_GROUPS)
INSTANTIATE(softmax_short, ShortRowsParams, SHORT_THREADS, SHORT_SLOTS, short_rows<true>)
INSTANTIATE(standardize_short, ShortRowsParams, SHORT_THREADS, SHORT_SLOTS, short_rows<false>)
ON_nvidia(DEEP_LAYOUTS(ONE_TURN) DEEP_LAYOUTS(LONG_GROUPS))
