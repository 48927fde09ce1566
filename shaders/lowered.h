// Dense and transposed convolution as matrix products, without building any matrix of inputs.
//
// A product's rows are positions, each with a window on the input; its columns are outputs. A
// forward convolution has one product for each group. A transposed one has one for each group and
// phase (the outputs whose coordinates are equal modulo the stride), with that phase's own taps.
// Where all phases have the same window they are merged, as further columns of one product.
#pragma once

#include "epilogue.h"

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

// An element of a product goes to the sum of its row's spot and its column's.
struct Spot {
  int row;
  int column;
  uint offset;
  uint channel;
};

METAL_FUNC Spot spot_of(Pixel at, Part part, CONSTANT(ConvParams) p) {
  const int row = at.row * int(p.rows.step.value) + p.rows.first + part.row_phase;
  const int column = at.column * int(p.columns.step.value) + p.columns.first + part.column_phase;
  const Spot spot = {row, column, output_offset(p, at.image, row, column), 0};
  return spot;
}

METAL_FUNC Spot position_spot(uint position, Part part, CONSTANT(ConvParams) p) {
  Spot spot = {0, 0, position * p.out_channels, 0};
  if (p.scatters != 0) spot = spot_of(tile_at(position, p), part, p);
  if (position >= p.positions) spot.row = p.rows.outputs;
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
  Spot spot = spot_of(place_in_image(in_strip, p), part, p);
  if (position >= p.positions || uint(in_strip.column) >= p.strip_width) spot.row = p.rows.outputs;
  return spot;
}

// For a column below ConvParams::matrix_columns.
METAL_FUNC Spot column_spot(uint column, Part part, CONSTANT(ConvParams) p) {
  Spot spot = {0, 0, 0, column};
  if (p.scatters != 0) {
    const Division channel = divide(column, p.group_outputs);
    const Division merged = divide(channel.quotient, p.columns.step);
    spot.row = int(merged.quotient);
    spot.column = int(merged.remainder);
    spot.offset = output_offset(p, 0, spot.row, spot.column);
    spot.channel = channel.remainder;
  }
  spot.channel += part.group * p.group_outputs.value;
  spot.offset += spot.channel;
  return spot;
}

// Where the two lead, or ABSENT.
METAL_FUNC uint offset_at(Spot position, Spot column, CONSTANT(ConvParams) p) {
  const bool exists = is_output(p, position.row + column.row, position.column + column.column);
  return exists ? position.offset + column.offset : ABSENT;
}
