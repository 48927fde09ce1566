// Dense and transposed convolution as matrix products, without building any matrix of inputs.
//
// A product's rows are positions, each with a window on the input; its columns are outputs. A
// forward convolution has one product for each group. A transposed one has one for each group and
// phase (the outputs whose coordinates are equal modulo the stride), with that phase's own taps.
// A run of phases with the same window can be merged, as further columns of one product. Without
// dilation an axis has one such run, or two if its stride does not divide its kernel.
#pragma once

#include "convolution/epilogue.h"
#include "dense/gemm_params.h"

// One of those products.
struct Part {
  uint group;
  int row_phase;
  int column_phase;
  int plane_phase;
  bool has_planes;  // Known when compiling, so a kernel for images has none of the code for planes.
};

METAL_FUNC Part part_at(uint number, CONSTANT(Gemm) gemm, bool has_planes = false) {
  const Division across = divide(number, gemm.columns.phase_count);
  const Division down = divide(across.quotient, gemm.rows.phase_count);
  const Division deep = divide(down.quotient, gemm.planes.phase_count);
  const Part part = {has_planes ? deep.quotient : down.quotient, int(down.remainder),
                     int(across.remainder), has_planes ? int(deep.remainder) : 0, has_planes};
  return part;
}

METAL_FUNC int tap_planes(Part part, CONSTANT(Gemm) gemm) {
  return part.has_planes ? gemm.planes.phases[part.plane_phase].taps : 1;
}

METAL_FUNC Front front_of(uint image, Part part, CONSTANT(Gemm) gemm) {
  return front_of(image, gemm.planes.phases[part.plane_phase].origin, gemm.conv);
}

// Which of Gemm::tap_columns a part with that many has.
METAL_FUNC uint is_narrow(uint tap_columns, CONSTANT(Gemm) gemm) {
  return tap_columns != gemm.tap_columns[0].value ? 1 : 0;
}

// Where a position's window starts. Positions past the end take the last one's.
METAL_FUNC Pixel window_at(uint position, Part part, CONSTANT(Gemm) gemm) {
  Pixel corner = tile_at(min(position, gemm.M - 1), gemm.conv);
  corner.row = corner.row * gemm.conv.rows.stride + gemm.rows.phases[part.row_phase].origin;
  corner.column =
      corner.column * gemm.conv.columns.stride + gemm.columns.phases[part.column_phase].origin;
  return corner;
}

METAL_FUNC Spot spot_of(Pixel at, bool exists, Part part, CONSTANT(Gemm) gemm) {
  if (part.has_planes) {
    const Division deep = divide(at.image, gemm.conv.planes.tiles);
    const uint plane = deep.remainder * gemm.planes.step.value + uint(part.plane_phase);
    at.image = deep.quotient * uint(gemm.conv.planes.outputs) + plane;
    exists = exists && plane < uint(gemm.conv.planes.outputs);
  }
  const int row =
      at.row * int(gemm.rows.step.value) + gemm.rows.first + part.row_phase * gemm.rows.spacing;
  const int column = at.column * int(gemm.columns.step.value) + gemm.columns.first +
                     part.column_phase * gemm.columns.spacing;
  const uint cuts = (row < 0 ? CUT_TOP : 0) | (row >= gemm.rows.last ? CUT_BOTTOM : 0) |
                    (column < 0 ? CUT_LEFT : 0) | (column >= gemm.columns.last ? CUT_RIGHT : 0) |
                    CUT_SURPLUS;
  const bool within = exists && row < gemm.conv.rows.outputs && column < gemm.conv.columns.outputs;
  const Spot spot = {output_offset(gemm.conv, at.image, row, column), within ? cuts : CUT_ALWAYS,
                     0};
  return spot;
}

METAL_FUNC Spot position_spot(uint position, Part part, CONSTANT(Gemm) gemm) {
  if (gemm.scatters != 0)
    return spot_of(tile_at(position, gemm.conv), position < gemm.M, part, gemm);
  const Spot spot = {position * gemm.conv.y_pitch, position < gemm.M ? 0 : CUT_ALWAYS, 0};
  return spot;
}

METAL_FUNC uint run_length(int run, CONSTANT(GemmAxis) axis) {
  return run == 0 ? uint(axis.spacing) : axis.step.value - uint(axis.spacing);
}

// The cuts of a phase within a run, on one axis: `before`, twice that, or CUT_SURPLUS.
METAL_FUNC uint cuts_of(int run, int in_run, uint before, CONSTANT(GemmAxis) axis, int outputs) {
  const int phase = run * axis.spacing + in_run;
  return (axis.first + phase < 0 ? before : 0) | (axis.last + phase >= outputs ? 2 * before : 0) |
         (uint(in_run) >= run_length(run, axis) ? CUT_SURPLUS : 0);
}

// Whether a product has no outputs from `column` on, as the shorter of two runs may.
METAL_FUNC bool ends_before(uint column, Part part, CONSTANT(Gemm) gemm) {
  if (gemm.scatters == 0) return false;
  const uint rows = run_length(part.row_phase, gemm.rows),
             last = run_length(part.column_phase, gemm.columns);
  return column >= ((rows - 1) * gemm.columns.width.value + last) * gemm.conv.group_outputs.value;
}

// For a column below Gemm::N.
METAL_FUNC Spot column_spot(uint column, Part part, CONSTANT(Gemm) gemm) {
  Spot spot = {0, CUT_ALWAYS, column};
  if (gemm.scatters != 0) {
    const Division channel = divide(column, gemm.conv.group_outputs);
    const Division merged = divide(channel.quotient, gemm.columns.width);
    const int down = int(merged.quotient), across = int(merged.remainder);
    spot.offset = output_offset(gemm.conv, 0, down, across);
    spot.cuts |=
        cuts_of(part.row_phase, down, CUT_TOP, gemm.rows, gemm.conv.rows.outputs) |
        cuts_of(part.column_phase, across, CUT_LEFT, gemm.columns, gemm.conv.columns.outputs);
    spot.channel = channel.remainder;
  }
  spot.channel += part.group * gemm.conv.group_outputs.value;
  spot.offset += spot.channel;
  return spot;
}

// The sums that one threadgroup of a kernel on the matrix tile makes.
struct Block {
  uint first_position;
  uint first_column;
  uint product;
  uint split;
  Part part;
};

// Threadgroups that read the same inputs are neighbours, so that they meet in the cache.
template <int BM, int BN>
METAL_FUNC Block block_at(uint group, CONSTANT(MatrixGrid) grid, CONSTANT(Gemm) gemm,
                          bool has_planes = false) {
  const Division across = divide(group, grid.column_blocks);
  const Division product = divide(across.quotient, grid.parts);
  const Division split = divide(product.quotient, grid.splits);
  const Block block = {split.quotient * uint(BM), across.remainder * uint(BN), product.remainder,
                       split.remainder, part_at(product.remainder, gemm, has_planes)};
  return block;
}
