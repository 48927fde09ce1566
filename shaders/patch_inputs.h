// How matrix_patch.metal stages its patch: for each chunk of 8 channels, a slot for each pixel.
#pragma once

#include "lowered.h"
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

// Stages `chunks` chunks from `first_chunk` on, and one of zeros if that count is odd. A thread
// keeps to one chunk, and its neighbours take the pixel's others.
template <int THREADS>
METAL_FUNC void stage_patch(Staging patch, Source<half> x, Staging pixels,
                            uint first_chunk, uint chunks, uint lane, CONSTANT(ConvParams) p) {
  const Division own = divide(lane, p.patch_chunks);
  const uint step = divide(THREADS, p.patch_chunks).quotient;
  if (own.quotient >= step || own.remainder >= chunks + chunks % 2) return;
  const Staging slots = advance(patch, own.remainder * p.patch_pitch);
  const uint channel = (first_chunk + own.remainder) * 8;
  const int count = int(p.group_inputs) - int(channel);

  if (p.group_inputs % 8 == 0) {
    const Source<half> channels = advance(x, channel);
    for (uint pixel = own.quotient; pixel < p.patch_pixels; pixel += step) {
      const uint offset = read_word(pixels, pixel);
      stage_slot<true>(slots, pixel, channels, offset, count > 0 && offset != ABSENT);
    }
    return;
  }

  constexpr uint AT_ONCE = 4;
  const uint4 mask =
      uint4(mask_of(count), mask_of(count - 2), mask_of(count - 4), mask_of(count - 6));
  // Wide loads keep to the input's whole slots. A pixel after `last_whole` needs more than those.
  const uint last_slot = p.total_inputs / 8 - 1, last_pixel = p.patch_pixels - 1;
  const int last_whole = max(int(last_slot * 8 - channel) + 8 - min(count, 8), -1);
  ROLLED for (uint first = own.quotient; first <= last_pixel; first += AT_ONCE * step) {
    uint offsets[AT_ONCE];
    uint4 lows[AT_ONCE];
    uint4 highs[AT_ONCE];
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      offsets[i] = read_word(pixels, min(first + i * step, last_pixel));
      const uint index = offsets[i] / 8 + channel / 8;
      lows[i] = read_words(x, min(index, last_slot));
      highs[i] = read_words(x, min(index + 1, last_slot));
    }
    int furthest = -1;
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      const uint4 bits = realigned(lows[i], highs[i], offsets[i]);
      const uint present = (offsets[i] >> 31) - 1;
      const uint4 kept = uint4(bits.x & mask.x & present, bits.y & mask.y & present,
                               bits.z & mask.z & present, bits.w & mask.w & present);
      if (first + i * step <= last_pixel) write_words(slots, first + i * step, kept);
      furthest = max(furthest, int(offsets[i]));
    }
    if (furthest <= last_whole) continue;
    ROLLED for (uint pixel = first; pixel <= min(first + (AT_ONCE - 1) * step, last_pixel); pixel += step) {
      const uint offset = read_word(pixels, pixel);
      if (int(offset) <= last_whole) continue;
      ROLLED for (int i = 0; i < min(count, 8); ++i) {
        stage_element(slots, pixel * 8 + uint(i), fetch(true, x, offset + channel + uint(i)));
      }
    }
  }
}
