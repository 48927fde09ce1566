// What one thread of a team does: it walks its share of the groups, and pools values with the rest.
#pragma once

#include "reduce/teams.h"
#include "vectors.h"

struct Member {
  uint rank;    // In its team. A thread outside the box has the team's size.
  uint slot;    // The team's first. Its others follow, Teams::across apart.
  uint groups;  // How many of its groups exist.
  uint outer;   // Of the first, as is the next.
  uint inner;
  uint row;  // Where it starts in them, in items.
  uint column;
  uint split;
};

METAL_FUNC uint team_size(CONSTANT(Teams) t) { return t.lanes.value * t.down.value; }

// How many of MOST places, `step` apart from `first` on, lie before `end`.
template <uint MOST>
METAL_FUNC uint places_before(uint first, uint end, CONSTANT(Divisor) step) {
  return first < end ? min(divide(end - first - 1, step).quotient + 1, MOST) : 0;
}

template <int LAYOUT>
METAL_FUNC Member member_at(Position at, CONSTANT(Teams) t) {
  const Division lane = divide(at.tid, t.lanes), beside = divide(lane.quotient, t.across);
  const Division below = divide(beside.quotient, t.down);
  const Division box = divide(at.group, t.inner_boxes), split = divide(box.quotient, t.splits);
  const bool in_box = below.quotient < t.stack.value;
  Member own;
  own.rank = in_box ? below.remainder * t.lanes.value + lane.remainder : team_size(t);
  own.slot = in_box ? below.quotient * team_size(t) * t.across.value + beside.remainder : 0;
  own.outer = split.quotient * t.stack.value * (FOURS(LAYOUT) == STACKED ? 4 : 1) + below.quotient;
  own.inner =
      (box.remainder * t.across.value + beside.remainder) * (FOURS(LAYOUT) == ACROSS ? 4 : 1);
  own.groups = FOURS(LAYOUT) == STACKED ? places_before<4>(own.outer, t.outer, t.stack)
                                        : LAYOUT_GROUPS(LAYOUT);
  if (!in_box || own.outer >= t.outer || own.inner >= t.inner) own.groups = 0;
  own.row = below.remainder;
  own.column = lane.remainder;
  own.split = split.remainder;
  return own;
}

// The number of its `index`th group, among all.
template <int LAYOUT>
METAL_FUNC uint group_number(Member own, uint index, CONSTANT(Teams) t) {
  return own.outer * t.inner + own.inner +
         index * (FOURS(LAYOUT) == STACKED ? t.stack.value * t.inner : 1);
}

// Where a turn's items are.
struct Turn {
  uint items;   // That exist.
  uint groups;  // Likewise.
  uint offset;
  uint stride;
  uint apart;    // From one STACKED group to the next.
  uint channel;  // The first one's place among the inner * width.
};

template <int LAYOUT>
METAL_FUNC Turn turn_at(Member own, uint number, CONSTANT(Teams) t) {
  constexpr uint ITEMS = LAYOUT_ITEMS(LAYOUT), SIZE = FOURS(LAYOUT) == ALONG ? 4 : 1;
  const Division place = divide(number, t.row_turns);
  const bool on_row = t.on_row != 0;
  const uint row = place.quotient * t.down.value * (on_row ? 1 : ITEMS) + own.row;
  const uint column = place.remainder * t.lanes.value * ITEMS + own.column;
  const uint pitch = t.inner * t.width, channel = own.inner * t.width + column * SIZE;
  const uint items =
      places_before<ITEMS>(on_row ? column : row, on_row ? t.width / SIZE : t.rows, t.step);
  const Turn turn = {own.groups > 0 && row < t.rows ? items : 0,
                     own.groups,
                     (own.outer * t.rows + row) * pitch + channel,
                     t.stride,
                     t.stack.value * t.rows * pitch,
                     channel};
  return turn;
}

// How many values of a group the parts before `split` have.
template <int LAYOUT>
METAL_FUNC uint values_before(uint split, CONSTANT(Teams) t) {
  constexpr uint ITEMS = LAYOUT_ITEMS(LAYOUT), SIZE = FOURS(LAYOUT) == ALONG ? 4 : 1;
  const Division place = divide(split * t.turns, t.row_turns);
  const uint rows = min(place.quotient * t.down.value * (t.on_row != 0 ? 1 : ITEMS), t.rows);
  const uint columns = place.remainder * t.lanes.value * ITEMS * SIZE;
  return rows * t.width + min(t.down.value, t.rows - rows) * columns;
}

// The `i`th of a turn's values is in its group i % LAYOUT_GROUPS.
template <int LAYOUT>
METAL_FUNC bool has_value(Turn turn, uint i) {
  return (FOURS(LAYOUT) == SINGLE ? i : i / 4) < turn.items &&
         (FOURS(LAYOUT) != STACKED || i % 4 < turn.groups);
}

// From the turn's offset. A value that does not exist takes the place of one that does.
template <int LAYOUT>
METAL_FUNC uint value_offset(Turn turn, uint i) {
  const uint item = min(FOURS(LAYOUT) == SINGLE ? i : i / 4, max(turn.items, 1u) - 1);
  const uint group = FOURS(LAYOUT) == STACKED ? min(i % 4, max(turn.groups, 1u) - 1) : 0;
  return item * turn.stride + group * turn.apart;
}

// Marks memory that will not be needed again soon. A platform with cache hints overloads this.
template <typename Handle>
METAL_FUNC Handle streamed(Handle handle) {
  return handle;
}

template <int LAYOUT, typename V, int COUNT, typename Handle>
METAL_FUNC void load_vectors(thread V (&vectors)[COUNT], Handle source, Turn turn, uint first) {
  uint offsets[COUNT];
  bool wanted[COUNT];
  UNROLL for (uint i = 0; i < COUNT; ++i) {
    offsets[i] = value_offset<LAYOUT>(turn, first + i * uint(sizeof(V) / sizeof(float)));
    wanted[i] = true;
  }
  read_together(vectors, source, offsets, wanted);
}

// Loads a turn's values from the `first` on. Those that do not exist are copies of others, or
// arbitrary in a turn with no items: a thread cannot have as many loads under way if each has a
// condition.
template <int LAYOUT, int COUNT, typename Handle>
METAL_FUNC void load_turn(thread float (&values)[COUNT], Handle source, Turn turn, uint first = 0) {
  const Handle start = advance(source, turn.items > 0 ? turn.offset : 0);
  if (FOURS(LAYOUT) == ALONG || FOURS(LAYOUT) == ACROSS) {
    float4 fours[COUNT / 4];
    load_vectors<LAYOUT>(fours, start, turn, first);
    UNROLL for (uint i = 0; i < COUNT; ++i) values[i] = fours[i / 4][i % 4];
  } else {
    load_vectors<LAYOUT>(values, start, turn, first);
  }
}

template <int LAYOUT, typename Handle>
METAL_FUNC void store_turn(thread const float (&values)[LAYOUT_VALUES(LAYOUT)], Handle sink,
                           Turn turn) {
  if (FOURS(LAYOUT) == ALONG || FOURS(LAYOUT) == ACROSS) {
    UNROLL for (uint i = 0; i < LAYOUT_VALUES(LAYOUT); i += 4) {
      const uint offset = turn.offset + i / 4 * turn.stride;
      const float4 four = float4(values[i], values[i + 1], values[i + 2], values[i + 3]);
      if (has_value<LAYOUT>(turn, i)) write4(sink, offset, four);
    }
  } else {
    UNROLL for (uint i = 0; i < LAYOUT_VALUES(LAYOUT); ++i) {
      const uint offset =
          turn.offset +
          (FOURS(LAYOUT) == SINGLE ? i * turn.stride : i / 4 * turn.stride + i % 4 * turn.apart);
      if (has_value<LAYOUT>(turn, i)) write(sink, offset, values[i]);
    }
  }
}

// Unlike ?: around memory or arithmetic, this leaves a compiler no branches to multiply.
METAL_FUNC float either(bool condition, float then, float otherwise) {
  return condition ? then : otherwise;
}

// Unlike max(), this passes a NaN on. A platform with such an instruction overloads it.
template <typename F>
METAL_FUNC F larger_or_nan(F a, F b) {
  return b > a || b != b ? b : a;
}

template <bool LARGEST>
METAL_FUNC float joined(float a, float b) {
  return LARGEST ? larger_or_nan(a, b) : a + b;
}

template <bool LARGEST, int GROUPS>
METAL_FUNC void join_slot(thread float (&values)[GROUPS], Shared shared, uint slot) {
  const float4 others = read_slot(shared, slot);
  UNROLL for (int g = 0; g < GROUPS; ++g) values[g] = joined<LARGEST>(values[g], others[g]);
}

// Joins each group's value over the team, in a fixed order, and gives every member the result. Each
// round leaves a quarter of them. The whole threadgroup must call it.
template <bool LARGEST, int GROUPS>
METAL_FUNC void pool(thread float (&values)[GROUPS], Member own, CONSTANT(Teams) t, Shared shared) {
  const uint apart = t.across.value, slot = own.slot + own.rank * apart;
  uint left = team_size(t);
  ROLLED for (;;) {
    const float4 four =
        float4(values[0], values[1 % GROUPS], values[2 % GROUPS], values[3 % GROUPS]);
    if (own.rank < left) write_slot(shared, slot, four);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (left <= 4) break;
    const uint kept = (left + 3) / 4;
    if (own.rank < kept) {
      UNROLL for (uint i = 1; i < 4; ++i) {
        if (own.rank + i * kept < left) join_slot<LARGEST>(values, shared, slot + i * kept * apart);
      }
    }
    left = kept;
  }
  const float4 first = read_slot(shared, own.slot);
  UNROLL for (int g = 0; g < GROUPS; ++g) values[g] = first[g];
  UNROLL for (uint i = 1; i < 4; ++i) {
    if (i < left) join_slot<LARGEST>(values, shared, own.slot + i * apart);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}
