// The two ways in which matrix.metal brings each step's BM x BK inputs, its operand A, into
// threadgroup memory.
#pragma once

#include "dense/gemm.h"
#include "dense/matrix.h"
#include "tile.h"

// What a threadgroup's rows have in common.
struct Reduction {
  uint K;       // Rows of weights in its part.
  uint narrow;  // Which of Gemm::tap_columns its part has.
  uint low;     // And which of Gemm::tap_heights.
  bool has_planes;
};

METAL_FUNC Reduction reduction_of(Part part, CONSTANT(Gemm) gemm) {
  const uint tap_columns = uint(gemm.columns.phases[part.column_phase].taps);
  const uint tap_rows = uint(gemm.rows.phases[part.row_phase].taps);
  const Reduction reduction = {
      uint(tap_planes(part, gemm)) * tap_rows * tap_columns * gemm.conv.group_inputs,
      is_narrow(tap_columns, gemm), tap_rows != gemm.tap_heights[0].value ? 1u : 0u,
      part.has_planes};
  return reduction;
}

// The input that one row of the weights meets, counted from a window's corner.
struct Tap {
  int row;
  int column;
  uint channel;
  int height;  // The image's, or 0 in the reduction's tail, where nothing is inside it.
  int plane;
};

METAL_FUNC Tap tap_at(uint k, Reduction reduction, CONSTANT(MatrixParams) p) {
  CONSTANT(Conv) conv = p.gemm.conv;
  const Division channel = divide(k, p.tap_rows);
  const Division place = divide(channel.quotient, p.gemm.tap_columns[reduction.narrow]);
  const Division deep = divide(place.quotient, p.gemm.tap_heights[reduction.low]);
  const Tap tap = {int(reduction.has_planes ? deep.remainder : place.quotient) * conv.rows.dilation,
                   int(place.remainder) * conv.columns.dilation, channel.remainder,
                   k < reduction.K ? conv.rows.inputs : 0,
                   reduction.has_planes ? int(deep.quotient) * conv.planes.dilation : 0};
  return tap;
}

// Where a position's window starts.
struct Corner {
  uint image;  // The offset of its image or volume, at the group's first channel.
  int row;
  int column;
  int plane;
};

METAL_FUNC Corner corner_at(uint position, Part part, CONSTANT(Gemm) gemm) {
  const Pixel window = window_at(position, part, gemm);
  Front front = {window.image, 0};
  if (part.has_planes) front = front_of(window.image, part, gemm);
  const Corner corner = {
      input_offset(gemm.conv, front.volume, 0, 0) + part.group * gemm.conv.group_inputs, window.row,
      window.column, front.plane};
  return corner;
}

// Where channels come in whole slots, a thread copies one slot in each of COUNT rows.
template <typename T, int BM, int BN, int BK, int THREADS>
struct SlotLoader {
  enum : uint {
    GATHERS = 0,
    EXTRA_SLOTS = 0,
    ROW_SLOTS = BK * sizeof(T) / 16,
    COUNT = BM * ROW_SLOTS / THREADS
  };
  Source<T> x;
  Reduction reduction;
  Corner corners[COUNT];
  uint pixels[COUNT];  // That the present tap meets, or ABSENT.
  uint channel;
  uint slots[1];  // In its first row.
  uint column;    // Of A, which is the row of weights that its channel meets.
};

template <typename T, int BM, int BN, int BK, int THREADS>
METAL_FUNC void start(thread SlotLoader<T, BM, BN, BK, THREADS>& a, Source<T> x, Block block,
                      uint k, uint tid, Shared, CONSTANT(Gemm) gemm) {
  constexpr uint ROW_SLOTS = SlotLoader<T, BM, BN, BK, THREADS>::ROW_SLOTS;
  a.x = x;
  a.reduction = reduction_of(block.part, gemm);
  UNROLL for (uint i = 0; i < BM * ROW_SLOTS / THREADS; ++i) {
    a.corners[i] =
        corner_at(block.first_position + (tid + i * THREADS) / ROW_SLOTS, block.part, gemm);
    a.pixels[i] = ABSENT;
  }
  a.channel = ABSENT;
  a.slots[0] = a_slot<T, BK>(tid / ROW_SLOTS, tid % ROW_SLOTS);
  a.column = k + tid % ROW_SLOTS * uint(16 / sizeof(T));
}

template <int COUNT>
METAL_FUNC void seek(thread uint (&pixels)[COUNT], thread const Corner (&corners)[COUNT], Tap tap,
                     bool has_planes, CONSTANT(Conv) conv) {
  int planes[COUNT];
  int rows[COUNT];
  int columns[COUNT];
  UNROLL for (int i = 0; i < COUNT; ++i) {
    planes[i] = corners[i].plane + tap.plane;
    rows[i] = corners[i].row + tap.row;
    columns[i] = corners[i].column + tap.column;
  }
  IF_RARE (conv.folds) {
    UNROLL for (int i = 0; i < COUNT; ++i) {
      if (has_planes) planes[i] = fold(planes[i], conv.planes);
      rows[i] = fold(rows[i], conv.rows);
      columns[i] = fold(columns[i], conv.columns);
    }
  }
  UNROLL for (int i = 0; i < COUNT; ++i) {
    const uint pixel = corners[i].image + input_offset(conv, uint(planes[i]), rows[i], columns[i]);
    const uint in_row = inside(columns[i], conv.columns.inputs) ? pixel : ABSENT;
    pixels[i] = inside(rows[i], tap.height) ? in_row : ABSENT;
    if (has_planes && !inside(planes[i], conv.planes.inputs)) pixels[i] = ABSENT;
  }
}

template <typename T, int BM, int BN, int BK, int THREADS>
METAL_FUNC void load(thread SlotLoader<T, BM, BN, BK, THREADS>& a, Shared stage, uint /* k */,
                     CONSTANT(MatrixParams) p) {
  constexpr bool REREAD = BN * sizeof(T) <= 32;  // For so narrow a block, that is the limit.
  if (a.channel >= p.gemm.conv.group_inputs) {
    const Tap tap = tap_at(a.column, a.reduction, p);
    a.channel = tap.channel;
    seek(a.pixels, a.corners, tap, a.reduction.has_planes, p.gemm.conv);
  }
  const Source<T> channels = advance(a.x, a.channel);
  constexpr uint COUNT = SlotLoader<T, BM, BN, BK, THREADS>::COUNT;
  uint slots[COUNT];
  bool present[COUNT];
  UNROLL for (uint i = 0; i < COUNT; ++i) {
    slots[i] = a.slots[0] + i * THREADS;
    present[i] = a.pixels[i] != ABSENT;
  }
  copy_slots<REREAD>(stage, slots, channels, a.pixels, present);
  a.channel += BK;
  a.column += BK;
}

// With any other channel count, neighbouring threads take neighbouring elements of a row, which
// mostly are neighbours in memory too. Each meets too many rows to keep their windows in registers,
// so those lie in `windows`: the corner's offset, which taps are inside (in a volume, its plane),
// row and column.
template <typename T, int BM, int BN, int BK, int THREADS>
struct GatherLoader {
  enum : uint { GATHERS = 1, EXTRA_SLOTS = 0 };
  Source<T> x;
  Reduction reduction;
  Shared windows;
  uint tid;
};

// A bit for each of the first MASKED_TAPS inputs from `first` on that is inside the image.
METAL_FUNC uint taps_inside(int first, int size) {
  const int start = min(max(-first, 0), MASKED_TAPS);
  const int end = min(size, first + MASKED_TAPS) - first;
  return (1u << max(end, start)) - (1u << start);
}

template <typename T, int BM, int BN, int BK, int THREADS>
METAL_FUNC void start(thread GatherLoader<T, BM, BN, BK, THREADS>& a, Source<T> x, Block block,
                      uint /* k */, uint tid, Shared windows, CONSTANT(Gemm) gemm) {
  CONSTANT(Conv) conv = gemm.conv;
  const GatherLoader<T, BM, BN, BK, THREADS> fresh = {x, reduction_of(block.part, gemm), windows,
                                                      tid};
  a = fresh;
  for (uint row = tid; row < BM; row += THREADS) {
    const Corner corner = corner_at(block.first_position + row, block.part, gemm);
    const uint taps = taps_inside(corner.row, conv.rows.inputs) |
                      taps_inside(corner.column, conv.columns.inputs) << 16;
    write_words(
        windows, row,
        uint4(corner.image + input_offset(conv, uint(corner.plane), corner.row, corner.column),
              block.part.has_planes ? uint(corner.plane) : taps, uint(corner.row),
              uint(corner.column)));
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

// Slots are ordered by the operand's type T, whatever units they are filled in.
template <typename T, int BK, typename Unit>
METAL_FUNC uint a_element(uint row, uint column) {
  constexpr uint PER_SLOT = 16 / sizeof(Unit);
  return a_slot<T, BK>(row, column / PER_SLOT) * PER_SLOT + column % PER_SLOT;
}

template <bool MASKED, typename Unit, typename T, int BM, int BN, int BK, int THREADS>
METAL_FUNC void gather_in_zeros(thread GatherLoader<T, BM, BN, BK, THREADS>& a, Shared stage,
                                Source<Unit> x, Tap tap, CONSTANT(Conv) conv) {
  constexpr uint SIZE = sizeof(Unit) / sizeof(T), UNITS = BK / SIZE;
  constexpr uint STEP = THREADS / UNITS, COUNT = BM / STEP, AT_ONCE = COUNT < 16 ? COUNT : 16;
  constexpr uint PATTERNS = STEP < 8 ? 8 / STEP : 1;
  const uint first_row = a.tid / UNITS;
  const uint shift = input_offset(conv, uint(tap.plane), tap.row, tap.column) + tap.channel;
  const uint bits = MASKED && tap.height > 0 ? 1u << tap.row | 0x10000u << tap.column : ~0u;
  uint places[PATTERNS];
  UNROLL for (uint i = 0; i < PATTERNS; ++i) {
    places[i] = a_element<T, BK, Unit>(first_row + i * STEP, a.tid % UNITS);
  }
  ROLLED for (uint done = 0; done < COUNT * STEP; done += AT_ONCE * STEP) {
    Fetched<Unit> values[AT_ONCE];
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      const uint4 window = read_words(a.windows, first_row + done + i * STEP);
      const bool in_rows = inside(int(window.z) + tap.row, tap.height);
      const bool in_columns = inside(int(window.w) + tap.column, conv.columns.inputs);
      const bool in_planes =
          !a.reduction.has_planes || inside(int(window.y) + tap.plane, conv.planes.inputs);
      const bool wanted = MASKED ? (bits & ~window.y) == 0 : in_planes && in_rows && in_columns;
      values[i] = fetch(wanted, x, (window.x + shift) / SIZE);
    }
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      const uint rows_down = done + i / PATTERNS * PATTERNS * STEP;
      write_element(stage, places[i % PATTERNS] + rows_down * UNITS, values[i]);
    }
  }
}

// A row has UNITS units of SIZE channels each.
template <typename Unit, typename T, int BM, int BN, int BK, int THREADS>
METAL_FUNC void gather_units(thread GatherLoader<T, BM, BN, BK, THREADS>& a, Shared stage,
                             Source<Unit> x, uint k, CONSTANT(MatrixParams) p) {
  constexpr uint SIZE = sizeof(Unit) / sizeof(T), UNITS = BK / SIZE;
  CONSTANT(Conv) conv = p.gemm.conv;
  const Tap tap = tap_at(k + a.tid % UNITS * SIZE, a.reduction, p);
  if (!a.reduction.has_planes && p.masks_taps != 0) {
    gather_in_zeros<true>(a, stage, x, tap, conv);
  } else if (conv.folds == 0) {
    gather_in_zeros<false>(a, stage, x, tap, conv);
  } else {
    // `folds` is 1. With a bound that it knows, Mesa would unroll this.
    const uint rows = SAVES_CODE ? BM * conv.folds : BM;
    ROLLED for (uint row = a.tid / UNITS; row < rows; row += THREADS / UNITS) {
      const uint4 window = read_words(a.windows, row);
      const int down = fold(int(window.z) + tap.row, conv.rows) - int(window.z);
      const int across = fold(int(window.w) + tap.column, conv.columns) - int(window.w);
      const uint deep = a.reduction.has_planes
                            ? uint(fold(int(window.y) + tap.plane, conv.planes)) - window.y
                            : 0;
      const uint offset = window.x + input_offset(conv, deep, down, across) + tap.channel;
      write_element(stage, a_element<T, BK, Unit>(row, a.tid % UNITS),
                    fetch(tap.height > 0, x, offset / SIZE));
    }
  }
}

template <typename T, int BM, int BN, int BK, int THREADS>
METAL_FUNC void load(thread GatherLoader<T, BM, BN, BK, THREADS>& a, Shared stage, uint k,
                     CONSTANT(MatrixParams) p) {
  if (sizeof(T) == 4 || p.in_pairs != 0) {
    gather_units(a, stage, as_words(a.x), k, p);
  } else {
    gather_units(a, stage, a.x, k, p);
  }
}
