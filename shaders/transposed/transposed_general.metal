// Transposed convolution with any kernel, stride, dilation and groups. A thread makes 4 channels
// of one output from the taps of its phase alone: no zeros are multiplied and nothing is atomic.
#include "convolution/variants.h"
#include "entry.h"
#include "transposed/gather.h"

template <typename T, int STRIDE>
METAL_FUNC void transposed(Buffers<T, T> b, CONSTANT(ConvParams) p, Position at) {
  const Division block = divide(thread_number(at), p.blocks);
  const Pixel out = tile_at(block.quotient, p);
  if (out.image >= p.batch) return;
  const Slice<T> slice = slice_at(block.remainder, b, p);
  const Contribution top = first_contribution<STRIDE>(out.row, p.rows);
  const Contribution left = first_contribution<STRIDE>(out.column, p.columns);

  float4 sums = float4(0.0f);
  for (Contribution y = top; remains(y, p.rows); y = after(y, p.rows)) {
    if (y.input >= p.rows.inputs) continue;
    for (Contribution x = left; remains(x, p.columns); x = after(x, p.columns)) {
      if (x.input >= p.columns.inputs) continue;
      const uint pixel = input_offset(p, out.image, y.input, x.input);
      for (uint channel = 0; channel < p.group_inputs; channel += 4) {
        const float4 inputs =
            read_channels(p.aligned_inputs != 0, true, slice.x, pixel, channel, p);
        sums =
            add_channels(sums, inputs, weights_at(slice, y.tap, x.tap, channel, p), p.matrix_pitch);
      }
    }
  }
  store_sums(b, p, block.quotient * p.out_channels, slice.channel, slice.count, sums);
}

#define INSTANTIATE(name, ...) BOTH_TYPES(name, transposed, __VA_ARGS__)
TRANSPOSED_GENERAL_VARIANTS(INSTANTIATE)
