// The two ways in which matrix.metal stages a step's ROWS x DEPTH inputs, its left operand.
#pragma once

#include "dense/lowered.h"
#include "tile.h"

// What a threadgroup's rows have in common.
struct Reduction {
  uint depth;   // Rows of weights in its part.
  uint narrow;  // Which of ConvParams::tap_columns its part has.
};

METAL_FUNC Reduction reduction_of(Part part, CONSTANT(ConvParams) p) {
  const uint tap_columns = uint(p.columns.phases[part.column_phase].taps);
  const Reduction reduction = {
      uint(p.rows.phases[part.row_phase].taps) * tap_columns * p.group_inputs,
      is_narrow(tap_columns, p)};
  return reduction;
}

// The input that one row of the weights meets, counted from a window's corner.
struct Tap {
  int row;
  int column;
  uint channel;
  int height;  // The image's, or 0 in the reduction's tail, where nothing is inside it.
};

METAL_FUNC Tap tap_at(uint k, Reduction reduction, CONSTANT(ConvParams) p) {
  const Division channel = divide(k, p.tap_rows);
  const Division place = divide(channel.quotient, p.tap_columns[reduction.narrow]);
  const Tap tap = {int(place.quotient) * p.rows.dilation, int(place.remainder) * p.columns.dilation,
                   channel.remainder, k < reduction.depth ? p.rows.inputs : 0};
  return tap;
}

// A position's window, with `image` as an offset, to the group's first channel.
METAL_FUNC Pixel corner_at(uint position, Part part, CONSTANT(ConvParams) p) {
  Pixel corner = window_at(position, part, p);
  corner.image = input_offset(p, corner.image, 0, 0) + part.group * p.group_inputs;
  return corner;
}

// Where channels come in whole slots, a thread copies one slot in each of COUNT rows.
template <int COUNT>
struct Cursor {
  Pixel corners[COUNT];
  uint pixels[COUNT];  // That the present tap meets, or ABSENT.
  uint channel;
  uint k;     // The row of weights that its channel meets.
  uint slot;  // In its first row.
};

template <typename T, int DEPTH, int THREADS, int COUNT>
METAL_FUNC void start_cursor(thread Cursor<COUNT>& cursor, uint first_position, Part part,
                             uint first_k, uint lane, CONSTANT(ConvParams) p) {
  constexpr uint ROW_SLOTS = DEPTH * sizeof(T) / 16;
  UNROLL for (int i = 0; i < COUNT; ++i) {
    cursor.corners[i] = corner_at(first_position + (lane + uint(i) * THREADS) / ROW_SLOTS, part, p);
    cursor.pixels[i] = ABSENT;
  }
  cursor.channel = ABSENT;
  cursor.slot = pinned(left_slot<T, DEPTH>(lane / ROW_SLOTS, lane % ROW_SLOTS));
  cursor.k = pinned(first_k + lane % ROW_SLOTS * uint(16 / sizeof(T)));
}

template <int COUNT>
METAL_FUNC void seek(thread Cursor<COUNT>& cursor, Tap tap, CONSTANT(ConvParams) p) {
  cursor.channel = tap.channel;
  int rows[COUNT];
  int columns[COUNT];
  UNROLL for (int i = 0; i < COUNT; ++i) {
    rows[i] = cursor.corners[i].row + tap.row;
    columns[i] = cursor.corners[i].column + tap.column;
  }
  if (p.folds != 0) {
    UNROLL for (int i = 0; i < COUNT; ++i) {
      rows[i] = fold(rows[i], p.rows, p);
      columns[i] = fold(columns[i], p.columns, p);
    }
  }
  UNROLL for (int i = 0; i < COUNT; ++i) {
    const uint pixel = cursor.corners[i].image + input_offset(p, 0, rows[i], columns[i]);
    const uint in_row = inside(columns[i], p.columns.inputs) ? pixel : ABSENT;
    cursor.pixels[i] = inside(rows[i], tap.height) ? in_row : ABSENT;
  }
}

// Stages the next step.
template <int DEPTH, int THREADS, bool REREAD, typename T, int COUNT>
METAL_FUNC void copy_inputs(Staging left, Source<T> x, thread Cursor<COUNT>& cursor,
                            Reduction reduction, CONSTANT(ConvParams) p) {
  if (cursor.channel >= p.group_inputs) seek(cursor, tap_at(cursor.k, reduction, p), p);
  const Source<T> channels = advance(x, cursor.channel);
  UNROLL for (int i = 0; i < COUNT; ++i) {
    stage_slot<REREAD>(left, cursor.slot + uint(i) * THREADS, channels, cursor.pixels[i],
                       cursor.pixels[i] != ABSENT);
  }
  cursor.channel += DEPTH;
  cursor.k += DEPTH;
}

// A bit for each of the first MASKED_TAPS inputs from `first` on that is inside the image.
METAL_FUNC uint taps_inside(int first, int size) {
  const int start = min(max(-first, 0), MASKED_TAPS);
  const int end = min(size, first + MASKED_TAPS) - first;
  return (1u << max(end, start)) - (1u << start);
}

// With any other channel count, neighbouring threads take neighbouring elements of a row, which
// mostly are neighbours in memory too. Each meets too many rows to keep their windows in registers,
// so those lie in `windows`: the corner's offset, which taps are inside, row and column.
template <int ROWS, int THREADS>
METAL_FUNC void list_windows(Staging windows, uint first_position, Part part, uint lane,
                             CONSTANT(ConvParams) p) {
  for (uint row = lane; row < ROWS; row += THREADS) {
    const Pixel corner = corner_at(first_position + row, part, p);
    const uint taps =
        taps_inside(corner.row, p.rows.inputs) | taps_inside(corner.column, p.columns.inputs) << 16;
    write_words(windows, row,
                uint4(corner.image + input_offset(p, 0, corner.row, corner.column), taps,
                      uint(corner.row), uint(corner.column)));
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

// Slots are ordered by the operand's type T, whatever units they are filled in.
template <typename T, int DEPTH, typename Unit>
METAL_FUNC uint left_element(uint row, uint column) {
  constexpr uint PER_SLOT = 16 / sizeof(Unit);
  return left_slot<T, DEPTH>(row, column / PER_SLOT) * PER_SLOT + column % PER_SLOT;
}

// A row has UNITS units of SIZE channels each.
template <bool MASKED, typename T, int ROWS, int UNITS, int SIZE, int THREADS, typename Unit>
METAL_FUNC void gather_in_zeros(Staging left, Source<Unit> x, Staging windows, Tap tap, uint lane,
                                CONSTANT(ConvParams) p) {
  constexpr uint STEP = THREADS / UNITS, COUNT = ROWS / STEP, AT_ONCE = COUNT < 16 ? COUNT : 16;
  constexpr uint PATTERNS = STEP < 8 ? 8 / STEP : 1;
  const uint first_row = lane / UNITS,
             shift = input_offset(p, 0, tap.row, tap.column) + tap.channel;
  const uint bits = MASKED && tap.height > 0 ? 1u << tap.row | 0x10000u << tap.column : ~0u;
  uint places[PATTERNS];
  UNROLL for (uint i = 0; i < PATTERNS; ++i) {
    places[i] = left_element<T, UNITS * SIZE, Unit>(first_row + i * STEP, lane % UNITS);
  }
  ROLLED for (uint done = 0; done < COUNT * STEP; done += AT_ONCE * STEP) {
    Fetched<Unit> values[AT_ONCE];
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      const uint4 window = read_words(windows, first_row + done + i * STEP);
      const bool in_rows = inside(int(window.z) + tap.row, tap.height);
      const bool in_columns = inside(int(window.w) + tap.column, p.columns.inputs);
      const bool wanted = MASKED ? (bits & ~window.y) == 0 : in_rows && in_columns;
      values[i] = fetch(wanted, x, (window.x + shift) / SIZE);
    }
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      const uint rows_down = done + i / PATTERNS * PATTERNS * STEP;
      stage_element(left, places[i % PATTERNS] + rows_down * UNITS, values[i]);
    }
  }
}

template <typename T, int ROWS, int UNITS, int SIZE, int THREADS, typename Unit>
METAL_FUNC void gather_units(Staging left, Source<Unit> x, Staging windows, Reduction reduction,
                             uint k, uint lane, CONSTANT(ConvParams) p) {
  const Tap tap = tap_at(k + lane % UNITS * SIZE, reduction, p);
  if (p.masks_taps != 0) {
    gather_in_zeros<true, T, ROWS, UNITS, SIZE, THREADS>(left, x, windows, tap, lane, p);
  } else if (p.folds == 0) {
    gather_in_zeros<false, T, ROWS, UNITS, SIZE, THREADS>(left, x, windows, tap, lane, p);
  } else {
    ROLLED for (uint row = lane / UNITS; row < ROWS; row += THREADS / UNITS) {
      const uint4 window = read_words(windows, row);
      const int down = fold(int(window.z) + tap.row, p.rows, p) - int(window.z);
      const int across = fold(int(window.w) + tap.column, p.columns, p) - int(window.w);
      const uint offset = window.x + input_offset(p, 0, down, across) + tap.channel;
      stage_element(left, left_element<T, UNITS * SIZE, Unit>(row, lane % UNITS),
                    fetch(tap.height > 0, x, offset / SIZE));
    }
  }
}

// An even count of float16 channels goes in pairs.
template <int ROWS, int DEPTH, int THREADS, typename T>
METAL_FUNC void gather_inputs(Staging left, Source<T> x, Staging windows, Reduction reduction,
                              uint k, uint lane, CONSTANT(ConvParams) p) {
  constexpr int IN_WORD = 4 / sizeof(T);
  if (IN_WORD == 1 || p.group_inputs % 2 == 0) {
    gather_units<T, ROWS, DEPTH / IN_WORD, IN_WORD, THREADS>(left, as_words(x), windows, reduction,
                                                             k, lane, p);
  } else {
    gather_units<T, ROWS, DEPTH, 1, THREADS>(left, x, windows, reduction, k, lane, p);
  }
}
