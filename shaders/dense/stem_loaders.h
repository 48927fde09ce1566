// How matrix_stem.metal brings its operands into threadgroup memory.
#pragma once

#include "dense/gemm.h"
#include "dense/matrix_stem.h"
#include "tile.h"

// Positions count along a strip's rows, through tiles of as many as a threadgroup takes.
METAL_FUNC Pixel place_at(uint position, CONSTANT(StemParams) p) {
  Pixel place = tile_at(position >> p.tile_shift, p.gemm.conv);
  const uint own = position & ((1u << p.tile_shift) - 1);
  place.row = place.row * int((1u << p.tile_shift) / STEM_STRIP) + int(own / STEM_STRIP);
  place.column = place.column * STEM_STRIP + int(own % STEM_STRIP);
  return place;
}

// UNITS units of weights a step, from `unit` on.
template <int BN, int UNITS, int THREADS>
struct RunWeightLoader {
  Source<half> weights;
  uint tid;
  uint first_column;
  uint unit;
};

template <int BN, int UNITS, int THREADS>
METAL_FUNC void load(thread RunWeightLoader<BN, UNITS, THREADS>& b, Shared stage,
                     CONSTANT(StemParams) p) {
  if (b.unit >= p.units) return;
  const uint pitch = p.gemm.conv.weights_pitch, column = b.first_column + b.tid % BN / 8 * 8;
  UNROLL for (uint first = 0; first < UNITS * BN; first += THREADS) {
    const uint slot = first + b.tid, unit = b.unit + slot / BN;
    if (first + THREADS > UNITS * BN && slot >= UNITS * BN) continue;
    const Division chunk = divide(unit, p.chunks);
    const uint element = chunk.remainder * 8 + b.tid % 8;
    copy_slot<true>(stage, slot, b.weights, (chunk.quotient * p.run + element) * pitch + column,
                    unit < p.units && element < p.run && column < pitch);
  }
  b.unit += UNITS;
}

// The patch has, for each input row and chunk, a slot for each column of the strip. If the count of
// units is odd, each row ends with a chunk of zeros, to complete the last pair.
template <int THREADS>
struct RunLoader {
  Source<half> x;
  uint tid;
  Shared pairs;  // As PatchLoader's.
  Shared patch;
  uint apart;
  uint first_position;
};

template <int THREADS>
METAL_FUNC void start(thread RunLoader<THREADS>& a, Source<half> x, uint tid, Shared room,
                      CONSTANT(StemParams) p) {
  CONSTANT(Conv) conv = p.gemm.conv;
  const RunLoader<THREADS> fresh = {
      x, tid, room, advance(room, STEM_PAIR_SLOTS), uint(conv.rows.stride) * p.pitch, 0};
  a = fresh;
  if (2 * tid < p.units) {
    uint slots[2];
    UNROLL for (uint i = 0; i < 2; ++i) {
      const Division chunk = divide(2 * tid + i, p.chunks);
      slots[i] = chunk.quotient * uint(conv.rows.dilation) * p.pitch + chunk.remainder * STEM_STRIP;
    }
    write_word(a.pairs, tid,
               slots[0] | (2 * tid + 1 < p.units ? slots[1] - slots[0] : STEM_STRIP) << 16);
  }
}

// A thread keeps to one chunk of one column, so the same elements of it exist in every row.
template <int THREADS>
METAL_FUNC void load(thread RunLoader<THREADS>& a, CONSTANT(StemParams) p) {
  CONSTANT(Conv) conv = p.gemm.conv;
  constexpr uint AT_ONCE = LEAN_TILES ? 1 : 5;
  const Division chunk = divide(a.tid / STEM_STRIP, p.chunks);
  const uint step = divide(THREADS / STEM_STRIP, p.chunks).quotient;
  if (p.units % 2 != 0) {
    ROLLED for (uint row = a.tid / STEM_STRIP; row < p.patch_rows; row += THREADS / STEM_STRIP) {
      write_words(a.patch, (row + 1) * p.pitch - 1 - a.tid % STEM_STRIP, uint4(0u, 0u, 0u, 0u));
    }
  }
  if (chunk.quotient >= step) return;
  Pixel corner = place_at(a.first_position + a.tid % STEM_STRIP, p);
  corner.row = corner.row * conv.rows.stride + p.gemm.rows.phases[0].origin;
  corner.column = corner.column * conv.columns.stride + p.gemm.columns.phases[0].origin;
  const int width = conv.columns.inputs * int(conv.x_pitch);
  const int along = corner.column * int(conv.x_pitch) + int(chunk.remainder * 8);
  bool exists[8];
  UNROLL for (int j = 0; j < 8; ++j) {
    exists[j] = inside(along + j, width) && chunk.remainder * 8 + uint(j) < p.run;
  }
  const uint first = input_offset(conv, corner.image, 0, 0) + uint(along);
  const Shared slots = advance(a.patch, chunk.remainder * STEM_STRIP + a.tid % STEM_STRIP);
  ROLLED for (uint done = chunk.quotient; done < p.patch_rows; done += AT_ONCE * step) {
    Fetched<half> values[AT_ONCE][8];
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      const uint own = done + i * step;
      const int row = corner.row + int(own);
      const bool wanted = own < p.patch_rows && inside(row, conv.rows.inputs);
      const Source<half> run = displace(a.x, int(first + uint(row) * uint(width)));
      UNROLL for (uint j = 0; j < 8; ++j) values[i][j] = fetch(wanted && exists[j], run, j);
    }
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      const uint own = done + i * step;
      if (own < p.patch_rows) write_elements(slots, own * p.pitch, values[i]);
    }
  }
}

template <int THREADS>
METAL_FUNC void realign(thread RunLoader<THREADS>&, CONSTANT(StemParams)) {}
