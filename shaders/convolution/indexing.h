// From a thread's number to its place in a tensor.
#pragma once

#include "access.h"
#include "convolution/params.h"

struct Division {
  uint quotient;
  uint remainder;
};

// Exact for n up to 2^31. GPUs have no integer divider.
METAL_FUNC Division divide(uint n, CONSTANT(Divisor) divisor) {
  const uint quotient = (mulhi(n, divisor.multiplier) + n) >> divisor.shift;
  const Division result = {quotient, n - quotient * divisor.value};
  return result;
}

METAL_FUNC uint thread_number(Position at) { return at.group * at.size + at.lane; }

METAL_FUNC bool inside(int index, int size) { return uint(index) < uint(size); }

// An offset that no element has. Unlike a flag beside it, it takes no register of its own.
#define ABSENT 0xffffffffu

struct Pixel {
  uint image;
  int row;
  int column;
};

// Tile `number`, counting along rows, then down, then through the batch.
METAL_FUNC Pixel tile_at(uint number, CONSTANT(ConvParams) p) {
  const Division across = divide(number, p.columns.tiles);
  const Division down = divide(across.quotient, p.rows.tiles);
  const Pixel tile = {down.quotient, int(down.remainder), int(across.remainder)};
  return tile;
}

METAL_FUNC uint input_offset(CONSTANT(ConvParams) p, uint image, int row, int column) {
  return ((image * uint(p.rows.inputs) + uint(row)) * uint(p.columns.inputs) + uint(column)) *
         p.in_channels;
}

METAL_FUNC uint output_offset(CONSTANT(ConvParams) p, uint image, int row, int column) {
  return ((image * uint(p.rows.outputs) + uint(row)) * uint(p.columns.outputs) + uint(column)) *
         p.out_channels;
}

METAL_FUNC bool is_input(CONSTANT(ConvParams) p, int row, int column) {
  return inside(row, p.rows.inputs) && inside(column, p.columns.inputs);
}

METAL_FUNC bool is_output(CONSTANT(ConvParams) p, int row, int column) {
  return inside(row, p.rows.outputs) && inside(column, p.columns.outputs);
}

// The input that stands at `index` when the padding is not zeros.
METAL_FUNC int fold(int index, CONSTANT(Axis) axis, CONSTANT(ConvParams) p) {
  const int bounded = min(max(index, axis.lowest), axis.highest);
  const Division turns = divide(uint(max(bounded, -bounded - p.fold_gap)), axis.period);
  const bool backwards = ((p.folds_around != 0 ? uint(bounded) >> 31 : turns.quotient) & 1u) != 0;
  return backwards ? axis.inputs - 1 - int(turns.remainder) : int(turns.remainder);
}

// The same for any padding: where it is zeros, the index stays outside the image.
METAL_FUNC int source_index(int index, CONSTANT(Axis) axis, CONSTANT(ConvParams) p) {
  return p.folds != 0 ? fold(index, axis, p) : index;
}

// The first `count` of 4 neighbouring elements, at any alignment. The other lanes are zero.
template <typename T>
METAL_FUNC float4 gather4(Source<T> source, uint offset, int count) {
  const Source<T> first = advance(source, offset);
  return float4(read_if(count > 0, first, 0), read_if(count > 1, first, 1),
                read_if(count > 2, first, 2), read_if(count > 3, first, 3));
}

// Up to 4 channels of a pixel, from `channel` on within its group; zeros unless `wanted`.
template <typename T>
METAL_FUNC float4 read_channels(bool aligned, bool wanted, Source<T> x, uint pixel, uint channel,
                                CONSTANT(ConvParams) p) {
  if (aligned) return read4_if(wanted, x, pixel + channel);
  return gather4(x, pixel + channel, wanted ? int(p.group_inputs - channel) : 0);
}
