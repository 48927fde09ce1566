// How matrix_patch.metal brings its operands into threadgroup memory.
#pragma once

#include "dense/gemm.h"
#include "dense/matrix_patch.h"
#include "tile.h"

// UNITS units of weights a step, from `offset` on, with zeros from `end` on.
template <int BN, int UNITS, int THREADS>
struct UnitLoader {
  Source<half> weights;
  uint tid;
  uint offset;
  uint end;
};

template <int BN, int UNITS, int THREADS>
METAL_FUNC void load(thread UnitLoader<BN, UNITS, THREADS>& b, Shared stage,
                     CONSTANT(PatchParams) p) {
  const uint pitch = p.gemm.conv.weights_pitch;
  UNROLL for (uint first = 0; first < UNITS * BN; first += THREADS) {
    const uint slot = first + b.tid;
    if (first + THREADS > UNITS * BN && slot >= UNITS * BN) continue;
    const uint own = b.offset + (slot / BN * pitch + slot % BN) * 8;
    copy_slot<false>(stage, slot, b.weights, own, own < b.end);
  }
  b.offset += UNITS * 8 * pitch;
}

// Positions count through upright strips of each image, each with the padding that its windows
// need to the right and below. tile_at() then finds a place in a strip.
METAL_FUNC Pixel place_in_image(Pixel in_strip, CONSTANT(PatchParams) p) {
  const Division strip = divide(in_strip.image, p.strips);
  const Pixel place = {strip.quotient, in_strip.row,
                       int(strip.remainder * p.strip_width) + in_strip.column};
  return place;
}

// A patch of `count` channels from `channel` on: for each chunk, a slot for each pixel.
template <int THREADS>
struct PatchLoader {
  Source<half> x;
  uint tid;
  // Where each pair of units starts in the patch: the first's slot, and 16 bits up how much further
  // the second's is.
  Shared pairs;
  Shared pixels;  // The offset of each one's first channel in the group, or ABSENT.
  Shared patch;
  uint apart;  // From each 8 positions' slots to the next's.
  uint channel;
  uint count;
};

template <int THREADS>
METAL_FUNC void start(thread PatchLoader<THREADS>& a, Source<half> x, Block block, uint tid,
                      Shared room, CONSTANT(PatchParams) p) {
  CONSTANT(Conv) conv = p.gemm.conv;
  CONSTANT(Phase) rows = p.gemm.rows.phases[block.part.row_phase];
  CONSTANT(Phase) columns = p.gemm.columns.phases[block.part.column_phase];
  const Shared pixels = advance(room, p.pair_slots);
  const PatchLoader<THREADS> fresh = {x, tid, room, pixels, advance(pixels, (p.pixels + 3) / 4),
                                      8, 0,   0};
  a = fresh;

  const uint tap_rows = uint(rows.taps), tap_columns = uint(columns.taps);
  ROLLED for (uint pair = tid; pair < p.chunks / 2 * tap_rows * tap_columns; pair += THREADS) {
    uint slots[2];
    UNROLL for (uint i = 0; i < 2; ++i) {
      const Division across =
          divide(2 * pair + i, p.gemm.tap_columns[is_narrow(tap_columns, p.gemm)]);
      const uint chunk = across.quotient / tap_rows, down = across.quotient - chunk * tap_rows;
      slots[i] = chunk * p.pitch + down * uint(conv.rows.dilation) * conv.columns.tiles.value +
                 across.remainder * uint(conv.columns.dilation);
    }
    write_word(a.pairs, pair, slots[0] | (slots[1] - slots[0]) << 16);
  }
}

// Those of the patch for one plane of taps.
template <int THREADS>
METAL_FUNC void list_pixels(thread PatchLoader<THREADS>& a, Block block, int tap_plane,
                            CONSTANT(PatchParams) p) {
  CONSTANT(Conv) conv = p.gemm.conv;
  CONSTANT(Phase) rows = p.gemm.rows.phases[block.part.row_phase];
  CONSTANT(Phase) columns = p.gemm.columns.phases[block.part.column_phase];
  ROLLED for (uint pixel = a.tid; pixel < p.pixels; pixel += THREADS) {
    const Pixel at = place_in_image(tile_at(block.first_position + pixel, conv), p);
    const int row = source_index(at.row + rows.origin, conv.rows, conv);
    const int column = source_index(at.column + columns.origin, conv.columns, conv);
    uint image = at.image;
    bool exists = image < conv.batch && is_input(conv, row, column);
    if (block.part.has_planes) {
      image = plane_at(front_of(image, block.part, p.gemm), tap_plane, conv);
      exists = exists && image != ABSENT;
    }
    const uint offset =
        input_offset(conv, image, row, column) + block.part.group * conv.group_inputs;
    write_word(a.pixels, pixel, exists ? offset : ABSENT);
  }
}

// Copies the aligned slots in which each pixel's channels lie. A thread keeps to one of a pixel's
// slots, and its neighbours take the others.
template <int THREADS>
METAL_FUNC void load(thread PatchLoader<THREADS>& a, CONSTANT(PatchParams) p) {
  const Division own = divide(a.tid, p.pixel_slots);
  const uint step = divide(THREADS, p.pixel_slots).quotient, first = own.remainder * 8;
  if (own.quotient >= step || first >= a.count + 8) return;
  const Shared slots = advance(a.patch, own.remainder * p.pitch);
  const uint skipped = a.channel + first, whole = p.total_inputs / 8 * 8;
  const bool wanted =
      first < a.count + (p.gemm.conv.group_inputs % 8 != 0 ? 7 : 0) && skipped < p.total_inputs;
  const Source<half> source = advance(a.x, wanted ? skipped : 0);
  // The buffer may end within the slot at `limit`, so pixels that come near it go one by one.
  const uint limit = wanted ? whole - skipped : 0;
  constexpr uint AT_ONCE = 4;
  uint pixel = own.quotient;
  ROLLED for (; pixel + (AT_ONCE - 1) * step < p.pixels; pixel += AT_ONCE * step) {
    uint offsets[AT_ONCE];
    int furthest = -1;
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      offsets[i] = read_word(a.pixels, pixel + i * step);
      furthest = max(furthest, int(offsets[i]));
    }
    if (wanted && furthest >= int(limit)) break;
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      copy_slot<true>(slots, pixel + i * step, advance(source, offsets[i] & ~7u), 0,
                      offsets[i] < limit);
    }
  }
  ROLLED for (; pixel < p.pixels; pixel += step) {
    const uint offset = read_word(a.pixels, pixel) & ~7u;
    if (!wanted || offset != limit) {
      copy_slot<true>(slots, pixel, source, offset, offset < limit);
      continue;
    }
    Fetched<half> rest[8];
    UNROLL for (uint i = 0; i < 8; ++i) rest[i] = fetch(i < p.total_inputs % 8, a.x, whole + i);
    UNROLL for (uint i = 0; i < 8; ++i) write_element(slots, pixel * 8 + i, rest[i]);
  }
}

// By value, since LLVM makes a choice between two elements a run-time index, on the stack.
METAL_FUNC uint either(bool second, uint a, uint b) { return second ? b : a; }

METAL_FUNC uint joined(bool odd, uint low, uint high) { return odd ? low >> 16 | high << 16 : low; }

// The 8 elements from `offset` on, out of the aligned 16 around them.
METAL_FUNC uint4 realigned(uint4 low, uint4 high, uint offset) {
  const uint all[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  uint six[6];
  uint five[5];
  UNROLL for (uint i = 0; i < 6; ++i) six[i] = either((offset & 4u) != 0, all[i], all[i + 2]);
  UNROLL for (uint i = 0; i < 5; ++i) five[i] = either((offset & 2u) != 0, six[i], six[i + 1]);
  const bool odd = (offset & 1u) != 0;
  return uint4(joined(odd, five[0], five[1]), joined(odd, five[1], five[2]),
               joined(odd, five[2], five[3]), joined(odd, five[3], five[4]));
}

// Keeps the first `count` of a word's two elements.
METAL_FUNC uint mask_of(int count) { return count > 1 ? 0xffffffffu : count > 0 ? 0xffffu : 0u; }

METAL_FUNC uint4 first_of(uint4 bits, int count) {
  return uint4(bits.x & mask_of(count), bits.y & mask_of(count - 2), bits.z & mask_of(count - 4),
               bits.w & mask_of(count - 6));
}

// Moves each pixel's channels to the start of its slots, and clears the rest of two chunks.
template <int THREADS>
METAL_FUNC void realign(thread PatchLoader<THREADS>& a, CONSTANT(PatchParams) p) {
  if (p.gemm.conv.group_inputs % 8 == 0) return;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  const Shared patch = a.patch;
  const uint last = (a.count - 1) / 8, pitch = p.pitch;
  const int rest = int(a.count - last * 8);
  ROLLED for (uint pixel = a.tid; pixel < p.pixels; pixel += THREADS) {
    const uint offset = read_word(a.pixels, pixel);
    uint slot = pixel;
    uint4 low = read_words(patch, slot);
    ROLLED for (uint twos = last / 2; twos > 0; --twos) {
      const uint4 middle = read_words(patch, slot + pitch),
                  high = read_words(patch, slot + 2 * pitch);
      write_words(patch, slot, realigned(low, middle, offset));
      write_words(patch, slot + pitch, realigned(middle, high, offset));
      low = high;
      slot += 2 * pitch;
    }
    const uint4 middle = read_words(patch, slot + pitch);
    if (last % 2 == 0) {
      write_words(patch, slot, first_of(realigned(low, middle, offset), rest));
      write_words(patch, slot + pitch, uint4(0u, 0u, 0u, 0u));
    } else {
      write_words(patch, slot + pitch,
                  first_of(realigned(middle, read_words(patch, slot + 2 * pitch), offset), rest));
      write_words(patch, slot, realigned(low, middle, offset));
    }
  }
}
