// The gather of transposed_general.metal for a square of SIDE x SIDE outputs, one a thread, with
// the patch of inputs under it staged in threadgroup memory, a few channels at a time.
#include "convolution/variants.h"
#include "entry.h"
#include "transposed/gather.h"

// The first input that can reach `output` or any later one.
METAL_FUNC int patch_start(int output, CONSTANT(Axis) axis) {
  const int uncropped = output + axis.pad - (axis.taps - 1) * axis.dilation;
  return int(divide(uint(max(uncropped, 0) + axis.stride - 1), axis.step).quotient);
}

template <typename T, int SIDE>
METAL_FUNC void transposed(Buffers<T, T> b, CONSTANT(ConvParams) p, Position at, Staging staging) {
  constexpr uint SLICES = TRANSPOSED_STAGED_SLICES;
  const Division block = divide(at.group, p.blocks);
  const Pixel tile = tile_at(block.quotient, p);
  const Slice<T> slice = slice_at(block.remainder, b, p);
  const int row = tile.row * SIDE + int(at.lane / SIDE);
  const int column = tile.column * SIDE + int(at.lane % SIDE);
  const Contribution top = first_contribution<0>(row, p.rows);
  const Contribution left = first_contribution<0>(column, p.columns);
  const int patch_row = patch_start(tile.row * SIDE, p.rows);
  const int patch_column = patch_start(tile.column * SIDE, p.columns);
  const uint width = uint(p.columns.patch), slots = uint(p.rows.patch) * width * SLICES;

  float4 sums = float4(0.0f);
  for (uint first = 0; first < p.group_inputs; first += 4 * SLICES) {
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (uint slot = at.lane; slot < slots; slot += at.size) {
      const int y = patch_row + int(slot / SLICES / width);
      const int x = patch_column + int(slot / SLICES % width);
      const uint channel = first + slot % SLICES * 4;
      const bool wanted = is_input(p, y, x) && channel < p.group_inputs;
      write_slot(staging, slot,
                 read_channels(p.aligned_inputs != 0, wanted, slice.x,
                               input_offset(p, tile.image, y, x), channel, p));
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);

    for (Contribution y = top; remains(y, p.rows); y = after(y, p.rows)) {
      for (Contribution x = left; remains(x, p.columns); x = after(x, p.columns)) {
        const uint pixel = uint(y.input - patch_row) * width + uint(x.input - patch_column);
        for (uint s = 0; s < SLICES && first + 4 * s < p.group_inputs; ++s) {
          sums = add_channels(sums, read_slot(staging, pixel * SLICES + s),
                              weights_at(slice, y.tap, x.tap, first + 4 * s, p), p.matrix_pitch);
        }
      }
    }
  }
  if (!is_output(p, row, column)) return;
  store_sums(b, p, output_offset(p, tile.image, row, column), slice.channel, slice.count, sums);
}

#define INSTANTIATE(name, side) \
  BOTH_TYPES_STAGING(name, TRANSPOSED_STAGED_PIXELS* TRANSPOSED_STAGED_SLICES, transposed, side)
TRANSPOSED_STAGED_VARIANTS(INSTANTIATE)
