// Depthwise convolution with any kernel, stride, dilation and multiplier: a thread makes 4 output
// channels of one pixel. Weights lie as [tap][channel].
#include "convolution/epilogue.h"
#include "convolution/variants.h"
#include "entry.h"

// The input of each of the 4 outputs from `channel` on. Lanes past the last channel repeat it.
template <typename T, int MULTIPLIER>
METAL_FUNC float4 inputs_of(Source<T> pixel, uint channel, CONSTANT(ConvParams) p) {
  if (MULTIPLIER == 1) return read4(pixel, channel);
  if (MULTIPLIER == 4) return float4(read(pixel, channel / 4));
  if (MULTIPLIER == 2) {
    const float first = read(pixel, channel / 2), second = read(pixel, channel / 2 + 1);
    return float4(first, first, second, second);
  }
  float values[4];
  UNROLL for (uint lane = 0; lane < 4; ++lane) {
    const uint output = min(channel + lane, p.out_channels - 1);
    values[lane] = read(pixel, divide(output, p.group_outputs).quotient);
  }
  return float4(values[0], values[1], values[2], values[3]);
}

template <typename T, int MULTIPLIER>
METAL_FUNC void depthwise(Buffers<T, T> b, CONSTANT(ConvParams) p, Position at) {
  const Division block = divide(thread_number(at), p.blocks);
  const Pixel out = tile_at(block.quotient, p);
  if (out.image >= p.batch) return;
  const uint channel = block.remainder * 4;
  const int top = out.row * p.rows.stride - p.rows.pad;
  const int left = out.column * p.columns.stride - p.columns.pad;

  float4 sums = float4(0.0f);
  for (int ky = 0; ky < p.rows.taps; ++ky) {
    const int row = source_index(top + ky * p.rows.dilation, p.rows, p);
    if (!inside(row, p.rows.inputs)) continue;
    for (int kx = 0; kx < p.columns.taps; ++kx) {
      const int column = source_index(left + kx * p.columns.dilation, p.columns, p);
      if (!inside(column, p.columns.inputs)) continue;
      const Source<T> pixel = advance(b.x, input_offset(p, out.image, row, column));
      const uint tap = uint(ky * p.columns.taps + kx);
      sums = fma(inputs_of<T, MULTIPLIER>(pixel, channel, p),
                 read4(b.weights, tap * p.matrix_pitch + channel), sums);
    }
  }
  store_sums(b, p, block.quotient * p.out_channels, channel, p.out_channels - channel, sums);
}

#define INSTANTIATE(name, ...) BOTH_TYPES(name, depthwise, __VA_ARGS__)
DEPTHWISE_GENERAL_VARIANTS(INSTANTIATE)
