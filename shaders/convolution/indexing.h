// From a thread's number to its place in a tensor.
#pragma once

#include "common.h"
#include "convolution/params.h"

struct Pixel {
  uint image;
  int row;
  int column;
};

// Tile `number`, counting along rows, then down, then through the batch.
METAL_FUNC Pixel tile_at(uint number, CONSTANT(Conv) conv) {
  const Division across = divide(number, conv.columns.tiles);
  const Division down = divide(across.quotient, conv.rows.tiles);
  const Pixel tile = {down.quotient, int(down.remainder), int(across.remainder)};
  return tile;
}

METAL_FUNC uint input_offset(CONSTANT(Conv) conv, uint image, int row, int column) {
  return ((image * uint(conv.rows.inputs) + uint(row)) * uint(conv.columns.inputs) + uint(column)) *
         conv.x_pitch;
}

METAL_FUNC uint output_offset(CONSTANT(Conv) conv, uint image, int row, int column) {
  return ((image * uint(conv.rows.outputs) + uint(row)) * uint(conv.columns.outputs) +
          uint(column)) *
         conv.y_pitch;
}

METAL_FUNC bool is_input(CONSTANT(Conv) conv, int row, int column) {
  return inside(row, conv.rows.inputs) && inside(column, conv.columns.inputs);
}

METAL_FUNC bool is_output(CONSTANT(Conv) conv, int row, int column) {
  return inside(row, conv.rows.outputs) && inside(column, conv.columns.outputs);
}

// The input that stands at `index` when the padding is not zeros.
METAL_FUNC int fold(int index, CONSTANT(Axis) axis) {
  const int bounded = min(max(index, axis.lowest), axis.highest);
  const Division turns = divide(uint(max(bounded, -bounded - axis.gap)), axis.period);
  const bool backwards = ((axis.wraps != 0 ? uint(bounded) >> 31 : turns.quotient) & 1u) != 0;
  return backwards ? axis.inputs - 1 - int(turns.remainder) : int(turns.remainder);
}

// The same for any padding: where it is zeros, the index stays outside the image.
METAL_FUNC int source_index(int index, CONSTANT(Axis) axis, CONSTANT(Conv) conv) {
  IF_RARE (conv.folds) index = fold(index, axis);
  return index;
}

// Where the windows of one plane of tiles start: in which volume, by its first plane in the batch,
// and at which plane of that.
struct Front {
  uint volume;
  int plane;
};

METAL_FUNC Front front_of(uint image, int origin, CONSTANT(Conv) conv) {
  const Division deep = divide(image, conv.planes.tiles);
  const Front front = {deep.quotient * uint(conv.planes.inputs),
                       int(deep.remainder) * conv.planes.stride + origin};
  return front;
}

// The plane that a tap meets, counted through the batch, or ABSENT in zero padding.
METAL_FUNC uint plane_at(Front front, int tap, CONSTANT(Conv) conv) {
  const int plane = source_index(front.plane + tap * conv.planes.dilation, conv.planes, conv);
  return inside(plane, conv.planes.inputs) ? front.volume + uint(plane) : ABSENT;
}

// Up to 4 channels of a pixel, from `channel` on within its group; zeros unless `wanted`.
template <typename T>
METAL_FUNC float4 read_channels(bool aligned, bool wanted, Source<T> x, uint pixel, uint channel,
                                CONSTANT(Conv) conv) {
  if (aligned) return read4_if(wanted, x, pixel + channel);
  return gather4(x, pixel + channel, wanted ? int(conv.group_inputs - channel) : 0);
}
