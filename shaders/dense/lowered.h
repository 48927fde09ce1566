// Dense and transposed convolution as matrix products, without building any matrix of inputs.
//
// A product's rows are positions, each with a window on the input; its columns are outputs. A
// forward convolution has one product for each group. A transposed one has one for each group and
// phase (the outputs whose coordinates are equal modulo the stride), with that phase's own taps.
// Where all phases have the same window they are merged, as further columns of one product.
#pragma once

#include "convolution/epilogue.h"

// One of those products.
struct Part {
  uint group;
  int row_phase;
  int column_phase;
};

METAL_FUNC Part part_at(uint number, CONSTANT(ConvParams) p) {
  const Division across = divide(number, p.columns.phase_count);
  const Division down = divide(across.quotient, p.rows.phase_count);
  const Part part = {down.quotient, int(down.remainder), int(across.remainder)};
  return part;
}

// Which of ConvParams::tap_columns a part with that many has.
METAL_FUNC uint is_narrow(uint tap_columns, CONSTANT(ConvParams) p) {
  return tap_columns != p.tap_columns[0].value ? 1 : 0;
}

// Where a position's window starts. Positions past the end take the last one's.
METAL_FUNC Pixel window_at(uint position, Part part, CONSTANT(ConvParams) p) {
  Pixel corner = tile_at(min(position, p.positions - 1), p);
  corner.row = corner.row * p.rows.stride + p.rows.phases[part.row_phase].origin;
  corner.column = corner.column * p.columns.stride + p.columns.phases[part.column_phase].origin;
  return corner;
}

// An element of a product goes to the sum of its row's offset and its column's, unless they share
// one of `cuts`: at the image's four edges, some of a position's merged phases are no outputs.
struct Spot {
  uint offset;
  uint cuts;
  uint channel;
};

#define CUT_TOP 1u
#define CUT_BOTTOM 2u
#define CUT_LEFT 4u
#define CUT_RIGHT 8u
#define CUT_ALWAYS 16u  // Every column has this one.

METAL_FUNC Spot spot_of(Pixel at, bool exists, Part part, CONSTANT(ConvParams) p) {
  const int row = at.row * int(p.rows.step.value) + p.rows.first + part.row_phase;
  const int column = at.column * int(p.columns.step.value) + p.columns.first + part.column_phase;
  const uint cuts = (row < 0 ? CUT_TOP : 0) | (row >= p.rows.last ? CUT_BOTTOM : 0) |
                    (column < 0 ? CUT_LEFT : 0) | (column >= p.columns.last ? CUT_RIGHT : 0);
  const bool within = exists && row < p.rows.outputs && column < p.columns.outputs;
  const Spot spot = {output_offset(p, at.image, row, column), within ? cuts : CUT_ALWAYS, 0};
  return spot;
}

METAL_FUNC Spot position_spot(uint position, Part part, CONSTANT(ConvParams) p) {
  if (p.scatters != 0) return spot_of(tile_at(position, p), position < p.positions, part, p);
  const Spot spot = {position * p.out_channels, position < p.positions ? 0 : CUT_ALWAYS, 0};
  return spot;
}

// Positions may instead count through upright strips of each image, each with the padding that its
// windows need to the right and below. tile_at() then finds a place in a strip.
METAL_FUNC Pixel place_in_image(Pixel in_strip, CONSTANT(ConvParams) p) {
  const Division strip = divide(in_strip.image, p.strips);
  const Pixel place = {strip.quotient, in_strip.row,
                       int(strip.remainder * p.strip_width) + in_strip.column};
  return place;
}

METAL_FUNC Spot strip_spot(uint position, Part part, CONSTANT(ConvParams) p) {
  const Pixel in_strip = tile_at(position, p);
  const bool exists = position < p.positions && uint(in_strip.column) < p.strip_width;
  return spot_of(place_in_image(in_strip, p), exists, part, p);
}

// For a column below ConvParams::matrix_columns.
METAL_FUNC Spot column_spot(uint column, Part part, CONSTANT(ConvParams) p) {
  Spot spot = {0, CUT_ALWAYS, column};
  if (p.scatters != 0) {
    const Division channel = divide(column, p.group_outputs);
    const Division merged = divide(channel.quotient, p.columns.step);
    const int down = int(merged.quotient), across = int(merged.remainder);
    spot.offset = output_offset(p, 0, down, across);
    spot.cuts |= (p.rows.first + down < 0 ? CUT_TOP : 0) |
                 (p.rows.last + down >= p.rows.outputs ? CUT_BOTTOM : 0) |
                 (p.columns.first + across < 0 ? CUT_LEFT : 0) |
                 (p.columns.last + across >= p.columns.outputs ? CUT_RIGHT : 0);
    spot.channel = channel.remainder;
  }
  spot.channel += part.group * p.group_outputs.value;
  spot.offset += spot.channel;
  return spot;
}

// Where the two lead, or ABSENT.
METAL_FUNC uint offset_at(Spot position, Spot column) {
  return (position.cuts & column.cuts) == 0 ? position.offset + column.offset : ABSENT;
}
