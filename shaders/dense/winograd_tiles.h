// What the two transforms of Winograd's method F(SIZE x SIZE, TAPS x TAPS) share. The first makes
// SIZE + TAPS - 1 points each way of a tile's inputs. A matrix product then takes each point over
// the channels, and the second makes the tile's outputs of those products. A thread has one channel
// of one tile.
#pragma once

#include "convolution/list_inputs.h"
#include "dense/winograd_params.h"
#include "vectors.h"

struct Share {
  Pixel corner;  // The tile's first output.
  uint group;
  uint channel;     // In the group.
  bool has_planes;  // Then its planes of taps are further input channels. Known when compiling.
};

// Tiles of different sub-grids take turns.
template <int SIZE>
METAL_FUNC int first_output(int tile, CONSTANT(Divisor) grids) {
  const Division grid = divide(uint(tile), grids);
  return int(grid.quotient * SIZE * grids.value + grid.remainder);
}

template <int SIZE>
METAL_FUNC Share share_of(uint tile, uint group, uint channel, CONSTANT(WinogradParams) p,
                          bool has_planes = false) {
  Share share = {tile_at(p.first_tile + tile, p.conv), group, channel, has_planes};
  share.corner.row = first_output<SIZE>(share.corner.row, p.row_grids);
  share.corner.column = first_output<SIZE>(share.corner.column, p.column_grids);
  return share;
}

template <int SIZE>
METAL_FUNC Share share_at(uint number, CONSTANT(WinogradParams) p) {
  const Division channel = divide(number, p.channels);
  const Division tile = divide(channel.quotient, p.tiles);
  return share_of<SIZE>(tile.remainder, tile.quotient, channel.remainder, p);
}

// The inputs of a tile, in the first channel of its group.
template <int COUNT>
struct Patch {
  int rows[COUNT];
  uint columns[COUNT];
  uint image;
  Front front;
  bool has_planes;
};

template <int COUNT>
METAL_FUNC void start(thread Patch<COUNT>& patch, Share own, CONSTANT(Conv) conv) {
  list_inputs(patch.rows, own.corner.row - conv.rows.pad, conv.rows, conv);
  list_columns(patch.columns, own.corner.column - conv.columns.pad, conv);
  patch.image = input_offset(conv, own.corner.image, 0, 0) + own.group * conv.group_inputs;
  patch.has_planes = own.has_planes;
  if (!own.has_planes) return;
  patch.image = own.group * conv.plane_inputs.value;
  patch.front = front_of(own.corner.image, -conv.planes.pad, conv);
}

struct InputChannel {
  uint offset;
  bool exists;  // The channels that pad a group are zero.
};

template <int COUNT>
METAL_FUNC InputChannel channel_at(thread const Patch<COUNT>& patch, uint number,
                                   CONSTANT(Conv) conv) {
  InputChannel channel = {patch.image + number, number < conv.group_inputs};
  if (!patch.has_planes) return channel;
  const Division tap = divide(number, conv.plane_inputs);
  const uint plane = plane_at(patch.front, int(tap.quotient), conv);
  channel.offset = patch.image + tap.remainder + input_offset(conv, plane, 0, 0);
  channel.exists = channel.exists && plane != ABSENT;
  return channel;
}

template <int COUNT, typename T>
METAL_FUNC void read_row(thread float (&values)[COUNT], Source<T> x,
                         thread const Patch<COUNT>& patch, int row, InputChannel channel,
                         CONSTANT(Conv) conv) {
  read_row<PREDICATES_LOADS>(values, advance(x, channel.offset), row, patch.columns, channel.exists,
                             conv);
}

template <int COUNT, typename T>
METAL_FUNC void read_patch(thread float (&rows)[COUNT][COUNT], Source<T> x,
                           thread const Patch<COUNT>& patch, uint number, CONSTANT(Conv) conv) {
  const InputChannel channel = channel_at(patch, number, conv);
  UNROLL for (int i = 0; i < COUNT; ++i) read_row(rows[i], x, patch, patch.rows[i], channel, conv);
}
