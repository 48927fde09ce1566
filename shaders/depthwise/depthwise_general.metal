// Depthwise convolution with any kernel, stride, dilation and multiplier: a thread makes 4 output
// channels of one pixel. Weights lie as [tap][channel].
#include "convolution/epilogue.h"
#include "depthwise/depthwise_general.h"

// The input of each of the 4 outputs from `channel` on. Components past the last channel repeat it.
template <int MULTIPLIER, typename T>
METAL_FUNC float4 inputs_of(Source<T> pixel, uint channel, CONSTANT(DepthwiseGeneralParams) p) {
  if (MULTIPLIER == 1) return read4(pixel, channel);
  if (MULTIPLIER == 4) return float4(read(pixel, channel / 4));
  if (MULTIPLIER == 2) {
    const float first = read(pixel, channel / 2), second = read(pixel, channel / 2 + 1);
    return float4(first, first, second, second);
  }
  float values[4];
  UNROLL for (uint c = 0; c < 4; ++c) {
    const uint output = min(channel + c, p.channels - 1);
    values[c] = read(pixel, divide(output, p.conv.group_outputs).quotient);
  }
  return float4(values[0], values[1], values[2], values[3]);
}

template <int MULTIPLIER, bool PLANES, typename T>
METAL_FUNC void depthwise(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                          Sink<T> y, CONSTANT(DepthwiseGeneralParams) p, Position at) {
  CONSTANT(Conv) conv = p.conv;
  const Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);
  const Division block = divide(thread_number(at), p.blocks);
  const Pixel out = tile_at(block.quotient, conv);
  if (out.image >= conv.batch) return;
  const uint channel = block.remainder * 4;
  const int top = out.row * conv.rows.stride - conv.rows.pad;
  const int left = out.column * conv.columns.stride - conv.columns.pad;

  float4 sums = float4(0.0f);
  for (int kz = 0; kz < (PLANES ? conv.planes.taps : 1); ++kz) {
    const uint image =
        PLANES ? plane_at(front_of(out.image, -conv.planes.pad, conv), kz, conv) : out.image;
    if (PLANES && image == ABSENT) continue;
    for (int ky = 0; ky < conv.rows.taps; ++ky) {
      const int row = source_index(top + ky * conv.rows.dilation, conv.rows, conv);
      if (!inside(row, conv.rows.inputs)) continue;
      for (int kx = 0; kx < conv.columns.taps; ++kx) {
        const int column = source_index(left + kx * conv.columns.dilation, conv.columns, conv);
        if (!inside(column, conv.columns.inputs)) continue;
        const Source<T> pixel = advance(x, input_offset(conv, image, row, column));
        const uint tap = uint((kz * conv.rows.taps + ky) * conv.columns.taps + kx);
        sums = fma(inputs_of<MULTIPLIER>(pixel, channel, p),
                   read4(weights, tap * conv.weights_pitch + channel), sums);
      }
    }
  }
  store_sums(epilogue, block.quotient * conv.y_pitch, channel, p.channels - channel, sums);
}

#define INSTANTIATE(name, platforms, ...) \
  ON_##platforms(BOTH_TYPES(name, CONV_BUFFERS, DepthwiseGeneralParams, depthwise<__VA_ARGS__, false>))
DEPTHWISE_GENERAL_VARIANTS(INSTANTIATE)
#define INSTANTIATE_VOLUME(name, platforms, ...) \
  ON_##platforms(BOTH_TYPES(name, CONV_BUFFERS, DepthwiseGeneralParams, depthwise<__VA_ARGS__, true>))
DEPTHWISE_GENERAL_VOLUME_VARIANTS(INSTANTIATE_VOLUME)
