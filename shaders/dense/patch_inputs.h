// How matrix_patch.metal stages its patch: for each chunk of 8 channels, a slot for each pixel.
#pragma once

#include "dense/lowered.h"
#include "tile.h"

// The offset of each pixel's first channel in the group, or ABSENT.
template <int THREADS>
METAL_FUNC void list_pixels(Staging list, uint first_position, Part part, uint lane,
                            CONSTANT(ConvParams) p) {
  ROLLED for (uint pixel = lane; pixel < p.patch_pixels; pixel += THREADS) {
    const Pixel at = place_in_image(tile_at(first_position + pixel, p), p);
    const int row = source_index(at.row + p.rows.phases[part.row_phase].origin, p.rows, p);
    const int column =
        source_index(at.column + p.columns.phases[part.column_phase].origin, p.columns, p);
    const uint offset = input_offset(p, at.image, row, column) + part.group * p.group_inputs;
    write_word(list, pixel, at.image < p.batch && is_input(p, row, column) ? offset : ABSENT);
  }
}

// Copies the aligned slots in which each pixel's `count` channels from `channel` on lie. A thread
// keeps to one of a pixel's slots, and its neighbours take the others.
template <int THREADS>
METAL_FUNC void copy_patch(Staging patch, Source<half> x, Staging pixels, uint channel, uint count,
                           uint lane, CONSTANT(ConvParams) p) {
  const Division own = divide(lane, p.patch_slots);
  const uint step = divide(THREADS, p.patch_slots).quotient, first = own.remainder * 8;
  if (own.quotient >= step || first >= count + 8) return;
  const Staging slots = advance(patch, own.remainder * p.patch_pitch);
  const uint skipped = channel + first, whole = p.total_inputs / 8 * 8;
  const bool wanted = first < count + (p.group_inputs % 8 != 0 ? 7 : 0) && skipped < p.total_inputs;
  const Source<half> source = advance(x, wanted ? skipped : 0);
  // The buffer may end within the slot at `limit`, so pixels that come near it go one by one.
  const uint limit = wanted ? whole - skipped : 0;
  constexpr uint AT_ONCE = 4;
  uint pixel = own.quotient;
  ROLLED for (; pixel + (AT_ONCE - 1) * step < p.patch_pixels; pixel += AT_ONCE * step) {
    uint offsets[AT_ONCE];
    int furthest = -1;
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      offsets[i] = read_word(pixels, pixel + i * step);
      furthest = max(furthest, int(offsets[i]));
    }
    if (wanted && furthest >= int(limit)) break;
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      stage_slot<true>(slots, pixel + i * step, advance(source, offsets[i] & ~7u), 0,
                       offsets[i] < limit);
    }
  }
  ROLLED for (; pixel < p.patch_pixels; pixel += step) {
    const uint offset = read_word(pixels, pixel) & ~7u;
    if (!wanted || offset != limit) {
      stage_slot<true>(slots, pixel, source, offset, offset < limit);
      continue;
    }
    Fetched<half> rest[8];
    UNROLL for (uint i = 0; i < 8; ++i) rest[i] = fetch(i < p.total_inputs % 8, x, whole + i);
    UNROLL for (uint i = 0; i < 8; ++i) stage_element(slots, pixel * 8 + i, rest[i]);
  }
}

METAL_FUNC uint joined(bool odd, uint low, uint high) { return odd ? low >> 16 | high << 16 : low; }

// The 8 elements from `offset` on, out of the aligned 16 around them.
METAL_FUNC uint4 realigned(uint4 low, uint4 high, uint offset) {
  const uint all[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  uint six[6];
  uint five[5];
  UNROLL for (uint i = 0; i < 6; ++i) six[i] = (offset & 4u) != 0 ? all[i + 2] : all[i];
  UNROLL for (uint i = 0; i < 5; ++i) five[i] = (offset & 2u) != 0 ? six[i + 1] : six[i];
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
METAL_FUNC void realign_patch(Staging patch, Staging pixels, uint count, uint lane,
                              CONSTANT(ConvParams) p) {
  const uint last = (count - 1) / 8, pitch = p.patch_pitch;
  const int rest = int(count - last * 8);
  ROLLED for (uint pixel = lane; pixel < p.patch_pixels; pixel += THREADS) {
    const uint offset = read_word(pixels, pixel);
    uint slot = pixel;
    uint4 low = read_words(patch, slot);
    ROLLED for (uint left = last / 2; left > 0; --left) {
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
