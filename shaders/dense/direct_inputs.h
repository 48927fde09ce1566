// Which sums a thread of the direct kernels makes, and where it finds their inputs.
#pragma once

#include "dense/dense_direct.h"
#include "dense/register_tile.h"

// A thread's columns. They are apart from its positions, since WGSL must see that a barrier's
// conditions are the same for all threads, and it judges a struct as a whole.
struct DirectBlock {
  uint number;  // Among those with these columns.
  Part part;
  uint column;
  uint matrix;  // Where its first column of weights starts.
};

// A table holds a single block of a single product.
template <int SLICES, int FROM>
METAL_FUNC DirectBlock direct_block(Position at, CONSTANT(DirectParams) p,
                                    bool has_planes = false) {
  const DirectBlock only = {at.group, {0, 0, 0, 0, false}, 0, 0};
  if (FROM == FROM_constant) return only;
  const Division number = divide(FROM == FROM_device ? thread_number(at) : at.group, p.blocks.all);
  const Division product = divide(number.remainder, p.blocks.in_group);
  const uint column = product.remainder * uint(4 * SLICES);
  const DirectBlock block = {number.quotient, part_at(product.quotient, p.gemm, has_planes), column,
                             product.quotient * p.gemm.conv.weights_size + column};
  return block;
}

template <int PIXELS>
struct DirectThread {
  uint first;  // Its first position,
  uint apart;  // and the distance to its next.
  Part part;
  Pixel corners[PIXELS];
};

// Threadgroup and constant memory need all threads on the same weights, so neighbours take
// neighbouring pixels. Otherwise they take neighbouring channels of the same pixels, which joins
// their loads and their stores.
template <int PIXELS, int FROM>
METAL_FUNC DirectThread<PIXELS> direct_thread(DirectBlock block, Position at, CONSTANT(Gemm) gemm) {
  DirectThread<PIXELS> own;
  own.apart = FROM == FROM_device ? 1 : at.threads;
  own.first = block.number * own.apart * uint(PIXELS) + (FROM == FROM_device ? 0 : at.tid);
  own.part = block.part;
  UNROLL for (int i = 0; i < PIXELS; ++i) {
    own.corners[i] = window_at(own.first + uint(i) * own.apart, own.part, gemm);
  }
  return own;
}

template <int PIXELS, int SLICES>
METAL_FUNC RegisterTile<PIXELS, SLICES> placed(RegisterTile<PIXELS, SLICES> tile,
                                               DirectThread<PIXELS> own, CONSTANT(Gemm) gemm) {
  UNROLL for (int i = 0; i < PIXELS; ++i) {
    tile.pixels[i] = position_spot(own.first + uint(i) * own.apart, own.part, gemm);
  }
  return tile;
}

// Where loads cannot be predicated, the padding reads the first pixel and must be cleared later.
template <int PIXELS>
struct TapInputs {
  uint pixels[PIXELS];
  bool present[PIXELS];
};

template <int PIXELS, bool POINTWISE>
METAL_FUNC TapInputs<PIXELS> tap_inputs(DirectThread<PIXELS> own, int kz, int ky, int kx,
                                        CONSTANT(Gemm) gemm) {
  CONSTANT(Conv) conv = gemm.conv;
  int rows[PIXELS];
  int columns[PIXELS];
  UNROLL for (int i = 0; i < PIXELS; ++i) {
    rows[i] = own.corners[i].row + ky * conv.rows.dilation;
    columns[i] = own.corners[i].column + kx * conv.columns.dilation;
  }
  IF_RARE (conv.folds) {
    UNROLL for (int i = 0; i < PIXELS; ++i) {
      rows[i] = fold(rows[i], conv.rows);
      columns[i] = fold(columns[i], conv.columns);
    }
  }
  TapInputs<PIXELS> tap;
  UNROLL for (int i = 0; i < PIXELS; ++i) {
    uint image = own.corners[i].image;
    tap.present[i] = POINTWISE || is_input(conv, rows[i], columns[i]);
    if (own.part.has_planes) {
      image = plane_at(front_of(image, own.part, gemm), kz, conv);
      tap.present[i] = tap.present[i] && image != ABSENT;
    }
    tap.pixels[i] = POINTWISE ? min(own.first + uint(i) * own.apart, gemm.M - 1) * conv.x_pitch
                              : input_offset(conv, image, rows[i], columns[i]);
    if (!PREDICATES_LOADS && !tap.present[i]) tap.pixels[i] = 0;
  }
  return tap;
}
