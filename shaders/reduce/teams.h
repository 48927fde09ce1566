// How reductions and norms share their groups out. The input is (outer, rows, inner, width), and a
// group spans the rows and the width. A threadgroup's threads form a box on those four axes; those
// that differ only in row and width are a team, which has the same groups.
#pragma once

#include "divisor.h"

// A thread loads 4 fours in each turn. A four is:
#define ALONG 0    // neighbours in one group, for a width that is a multiple of 4;
#define ACROSS 1   // an element each of neighbouring groups, for a width of 1;
#define STACKED 2  // an element each of groups that differ in `outer`, and take one turn;
#define SINGLE 3   // separate elements of one group, for any shape.
// A layout is one of those, or that plus DEEP for 8 fours. With fast memory, a large tensor needs
// more bytes under way and fewer instructions for each.
#define DEEP 4
#define LONG_LAYOUTS(X) X(along, ALONG) X(across, ACROSS) X(single, SINGLE)
#define LAYOUTS(X) X(stacked, STACKED) LONG_LAYOUTS(X)
#define DEEP_LAYOUTS(X) X(deep_along, DEEP + ALONG) X(deep_across, DEEP + ACROSS)

#define FOURS(LAYOUT) ((LAYOUT) % DEEP)
#define LAYOUT_VALUES(LAYOUT) ((LAYOUT) >= DEEP ? 32 : 16)
#define LAYOUT_GROUPS(LAYOUT) (FOURS(LAYOUT) == ACROSS || FOURS(LAYOUT) == STACKED ? 4 : 1)
// An item is what a thread takes at one place in its groups: a four, or a single element.
#define LAYOUT_ITEMS(LAYOUT) (LAYOUT_VALUES(LAYOUT) / (FOURS(LAYOUT) == SINGLE ? 1 : 4))
// At most. Each has a slot of threadgroup memory.
#define LAYOUT_THREADS(LAYOUT) ((LAYOUT) >= DEEP ? 1024 : 512)

struct Teams {
  uint outer;
  uint rows;
  uint inner;
  uint width;
  Divisor lanes;  // The box: on the width, `inner`, the rows and `outer`.
  Divisor across;
  Divisor down;
  Divisor stack;
  Divisor inner_boxes;
  Divisor splits;  // Threadgroups that share a group's turns, and leave a part each.
  uint turns;      // Of each.
  // A turn's items lie on one row, or else one below another.
  uint on_row;
  Divisor row_turns;  // That a row takes.
  Divisor step;       // From item to item on that axis, in items.
  uint stride;        // The same in elements of the input.
};
