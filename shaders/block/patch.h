// How block_matrix.metal brings a patch, the inputs under a tile of depthwise outputs, into
// threadgroup memory, BK channels at a time: as a copy of x, or as its pointwise expansion.
//
// Much of a small image's patch is padding. A variant with a CROP expands only the part that is
// inside the image, and takes images where that fits ROWS pixels, CROP wide.
#pragma once

#include "block/block_matrix.h"
#include "convolution/smoothing.h"
#include "dense/weight_loader.h"
#include "depthwise/channels.h"
#include "pipeline.h"

template <typename Element, int TAPS_, int STRIDE_, int BM_, int BK_, int KS_, int GROUPS,
          int CROP_>
struct Patch {
  typedef Element T;
  enum : uint {
    TAPS = TAPS_,
    STRIDE = STRIDE_,
    BM = BM_,
    BK = BK_,
    KS = KS_,
    CROP = CROP_,
    THREADS = 32 * GROUPS,
    SIZE = 16 / sizeof(T),  // Of a slot.
    WIDTH = BLOCK_SPAN(BLOCK_WIDTH, TAPS_, STRIDE_),
    PIXELS = BLOCK_PIXELS(TAPS_, STRIDE_, BM_),
    ROWS = BLOCK_ROWS(TAPS_, STRIDE_, BM_, KS_, CROP_),
    PITCH = BLOCK_PITCH(LEAN_TILES, sizeof(T), BK_),
  };
  Shared values;
  Shared offsets;  // Of each pixel in x, or ABSENT.
  // The present chunk's record. Lean tiles leave it in device memory.
  Shared record;
  Source<float> stored_record;
  uint tid;
  uint top, left, height, width;  // Of the crop, in the patch.
};

template <typename P>
METAL_FUNC bool is_in_crop(P patch, uint row, uint column) {
  return row < patch.height && column < patch.width;
}

template <typename P>
METAL_FUNC void list_pixels(thread P& patch, Pixel tile, CONSTANT(Conv) conv) {
  constexpr uint WIDTH = P::CROP > 0 ? P::CROP : P::WIDTH;
  const int top = tile.row * int(P::BM / BLOCK_WIDTH * P::STRIDE) - conv.rows.pad;
  const int left = tile.column * int(BLOCK_WIDTH * P::STRIDE) - conv.columns.pad;
  const int first_row = P::CROP > 0 ? max(top, 0) : top;
  const int first_column = P::CROP > 0 ? max(left, 0) : left;
  patch.top = uint(first_row - top);
  patch.left = uint(first_column - left);
  patch.height = uint(max(min(top + int(P::PIXELS / P::WIDTH), conv.rows.inputs) - first_row, 0));
  patch.width = uint(max(min(left + int(P::WIDTH), conv.columns.inputs) - first_column, 0));
  ROLLED for (uint pixel = patch.tid; pixel < P::ROWS; pixel += P::THREADS) {
    const int row = first_row + int(pixel / WIDTH), column = first_column + int(pixel % WIDTH);
    const bool exists = P::CROP > 0 ? is_in_crop(patch, pixel / WIDTH, pixel % WIDTH)
                                    : pixel < P::PIXELS && is_input(conv, row, column);
    write_word(patch.offsets, pixel, exists ? input_offset(conv, tile.image, row, column) : ABSENT);
  }
}

template <typename P>
METAL_FUNC void load_record(thread P& patch, Source<float> records, uint chunk) {
  constexpr uint SLOTS = BLOCK_RECORD_SLOTS(P::TAPS, P::BK);
  patch.stored_record = advance(records, chunk * SLOTS * 4);
  UNROLL for (uint first = 0; first < (LEAN_TILES ? 0 : SLOTS); first += P::THREADS) {
    const uint slot = first + patch.tid;
    if (slot < SLOTS) copy_slot<true>(patch.record, slot, patch.stored_record, slot * 4, true);
  }
}

// The first argument only selects the overload.
template <typename P>
METAL_FUNC float4 read_record(float4, P patch, uint row, uint channel) {
  const uint first = row * P::BK + channel;
  return LEAN_TILES ? read4(patch.stored_record, first) : read_held(0.0f, patch.record, first);
}

template <typename P>
METAL_FUNC float2 read_record(float2, P patch, uint row, uint channel) {
  const uint first = row * P::BK + channel;
  return float2(read_float(patch.record, first), read_float(patch.record, first + 1));
}

// ROW_SLOTS slots of each of the first ROWS pixels, from `channel` on. A thread copies one in every
// STEPth pixel, which go to `first` and on, APART apart.
template <uint ROWS, uint ROW_SLOTS, uint APART, typename P>
METAL_FUNC void copy_pixels(P patch, Shared to, uint first, Source<typename P::T> x, uint channel,
                            CONSTANT(Conv) conv) {
  constexpr uint STEP = P::THREADS / ROW_SLOTS, WHOLE = ROWS / STEP, COUNT = WHOLE > 0 ? WHOLE : 1;
  const uint row = patch.tid / ROW_SLOTS, own = channel + patch.tid % ROW_SLOTS * P::SIZE;
  const uint limit = own < conv.group_inputs ? ABSENT : 0;
  if (WHOLE > 0) {
    uint slots[COUNT], offsets[COUNT];
    bool present[COUNT];
    UNROLL for (uint i = 0; i < COUNT; ++i) {
      slots[i] = first + i * APART;
      offsets[i] = read_word(patch.offsets, row + i * STEP);
      present[i] = offsets[i] < limit;
    }
    copy_slots<(P::KS > 0)>(to, slots, advance(x, own), offsets, present);
  }
  if (ROWS % STEP == 0 || row >= ROWS % STEP) return;
  const uint last = read_word(patch.offsets, row + WHOLE * STEP);
  copy_slot<(P::KS > 0)>(to, first + WHOLE * APART, x, last + own, last < limit);
}

template <typename P>
METAL_FUNC void copy_patch(P patch, Source<typename P::T> x, uint channel, CONSTANT(Conv) conv) {
  constexpr uint ROW_SLOTS = P::BK / P::SIZE;
  await_inputs();
  copy_pixels<P::PIXELS, ROW_SLOTS, P::THREADS / ROW_SLOTS * P::PITCH>(
      patch, patch.values, patch.tid / ROW_SLOTS * P::PITCH + patch.tid % ROW_SLOTS, x, channel,
      conv);
  await_copies();
}

// The expansion's operand A.
template <typename P>
struct PixelLoader {
  enum : uint { GATHERS = 1 };
  P patch;
  Source<typename P::T> x;
};

template <typename P>
METAL_FUNC void load(thread PixelLoader<P>& a, Shared stage, uint k, CONSTANT(BlockParams) p) {
  constexpr uint ROW_SLOTS = P::KS / P::SIZE;
  const uint first = a_slot<typename P::T, P::KS>(a.patch.tid / ROW_SLOTS, a.patch.tid % ROW_SLOTS);
  copy_pixels<P::ROWS, ROW_SLOTS, P::THREADS>(a.patch, stage, first, a.x, k, p.gemm.conv);
}

METAL_FUNC float4 at_most(float4 value, float high) { return capped(value, high); }

// Rounding keeps order, so the bounds can come after it, where they take pairs.
template <Smooth KIND, typename T, typename V>
METAL_FUNC typename Forms<V, T>::Held activated(V value, InnerActivation activation) {
  typedef typename Forms<V, T>::Held Held;
  if (KIND != Smooth::none)
    return converted<Held>(swished < KIND == Smooth::hardswish, T > (value));
  return at_most(at_least(converted<Held>(value), activation.low), activation.high);
}

// For a place in the code that runs once for each vector, whatever the activation.
template <typename T>
METAL_FUNC typename Forms<float4, T>::Held activated_any(float4 value, InnerActivation activation) {
  const uint smooth = activation.smooth;
  const bool is_hard = smooth == uint(Smooth::hardswish);
  if (smooth == 0) return activated<Smooth::none, T>(value, activation);
  if (!SAVES_CODE) {
    return is_hard ? activated<Smooth::hardswish, T>(value, activation)
                   : activated<Smooth::silu, T>(value, activation);
  }
  ROLLED for (uint c = smooth; c < smooth + 4; ++c) {  // As in smoothed_as().
    value.x = is_hard ? hard_swish(value.x) : swish<T>(value.x);
    value = rotated(value);
  }
  return converted<typename Forms<float4, T>::Held>(value);
}

// Finishes a SIMD group's sums as the patch's values. The depthwise layer's padding is zeros, not
// their expansion. Lean tiles see to that, and to any activation, in their loop.
template <typename P, Smooth KIND>
struct Expanded {
  P patch;
  uint row;
  uint column;
  InnerActivation activation;
};

template <typename V, typename P, Smooth KIND>
METAL_FUNC V column_start(V like, Expanded<P, KIND> to, uint column) {
  return read_record(like, to.patch, P::TAPS * P::TAPS + 1, to.column + column);
}

template <typename P, Smooth KIND, typename Held>
METAL_FUNC void write_value(Expanded<P, KIND> to, uint row, uint column, Held value) {
  constexpr uint WIDTH = P::CROP > 0 ? P::CROP : 1;
  uint pixel = to.row + row;
  if (P::CROP > 0) {
    if (!is_in_crop(to.patch, pixel / WIDTH, pixel % WIDTH)) return;
    pixel = (to.patch.top + pixel / WIDTH) * P::WIDTH + to.patch.left + pixel % WIDTH;
  }
  write_held(to.patch.values, pixel * P::PITCH * P::SIZE + to.column + column, value);
}

template <typename P, Smooth KIND>
METAL_FUNC void visit(Expanded<P, KIND> to, uint row, uint column, float2 sums) {
  write_value(to, row, column, activated<KIND, typename P::T>(sums, to.activation));
}

template <typename P, Smooth KIND>
METAL_FUNC void visit(Expanded<P, KIND> to, uint row, uint column, float4 sums) {
  typedef typename P::T T;
  typedef typename Forms<float4, T>::Held Held;
  if (!LEAN_TILES) return write_value(to, row, column, activated<KIND, T>(sums, to.activation));
  if (to.row + row >= P::PIXELS) return;
  const Held value = activated_any<T>(sums, to.activation), zeros = converted<Held>(float4(0.0f));
  const bool exists = P::CROP > 0 || read_word(to.patch.offsets, to.row + row) != ABSENT;
  write_value(to, row, column, exists ? value : zeros);
}

template <Smooth KIND, typename P, typename Sums>
METAL_FUNC void write_expanded(thread Sums& tile, P patch, uint row, uint column, Shared room,
                               CONSTANT(InnerActivation) activation) {
  const Expanded<P, KIND> to = {
      patch, row, column, {activation.low, activation.high, activation.smooth}};
  visit_sums(tile, to, advance(room, patch.tid / 32 * 32), patch.tid % 32);
}

template <int STAGES, typename P>
METAL_FUNC void expand_patch(P patch, Source<typename P::T> x, Source<typename P::T> weights,
                             uint channel, Shared room, CONSTANT(BlockParams) p) {
  typedef typename P::T T;
  constexpr int TN = P::BK / (P::THREADS / 128);
  const uint row = patch.tid / 32 % 4 * 16, column = patch.tid / 128 * TN,
             simd_lane = patch.tid % 32;
  PixelLoader<P> a = {patch, x};
  WeightLoader<T, P::ROWS, P::BK, P::KS, P::THREADS> b;
  start(b, advance(weights, p.first_expansion), p.expansion_pitch, channel, patch.tid);
  Tile<T, P::ROWS / 4, TN, 4> tile;
  start<P::KS, P::BK>(tile, row, column, simd_lane);
  accumulate<STAGES, MATRIX_STAGE_SLOTS(sizeof(T), P::ROWS, P::BK, P::KS),
             P::ROWS * P::KS / P::SIZE, P::KS, P::BK>(
      tile, a, b, p, patch.values, 0, (p.gemm.conv.group_inputs + P::KS - 1) / P::KS, true);

  if (LEAN_TILES || p.expanded.smooth == 0) {
    write_expanded<Smooth::none>(tile, patch, row, column, room, p.expanded);
  } else if (p.expanded.smooth == uint(Smooth::hardswish)) {
    write_expanded<Smooth::hardswish>(tile, patch, row, column, room, p.expanded);
  } else {
    write_expanded<Smooth::silu>(tile, patch, row, column, room, p.expanded);
  }

  if (P::CROP > 0) {
    constexpr uint SLOTS = P::BK / P::SIZE;
    for (uint pixel = patch.tid / SLOTS; pixel < P::PIXELS; pixel += P::THREADS / SLOTS) {
      if (is_in_crop(patch, pixel / P::WIDTH - patch.top, pixel % P::WIDTH - patch.left)) continue;
      write_slot(patch.values, pixel * P::PITCH + patch.tid % SLOTS, float4(0.0f));
    }
  }
  if (LEAN_TILES || P::CROP > 0) return;
  ROLLED for (uint pixel = row + simd_lane / 16 * 64 + simd_lane % 16; pixel < P::PIXELS;
              pixel += 128) {
    if (read_word(patch.offsets, pixel) != ABSENT) continue;
    UNROLL for (uint i = 0; i < TN; i += P::SIZE) {
      write_slot(patch.values, pixel * P::PITCH + (column + i) / P::SIZE, float4(0.0f));
    }
  }
}
