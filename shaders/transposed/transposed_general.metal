// Transposed convolution with any kernel, stride, dilation and groups. A thread makes 4 channels
// of one output from the taps of its phase alone: no zeros are multiplied and nothing is atomic.
#include "transposed/gather.h"
#include "transposed/transposed_general.h"

template <int STRIDE, bool PLANES, typename T>
METAL_FUNC void transposed(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                           Sink<T> y, CONSTANT(TransposedGeneralParams) p, Position at) {
  CONSTANT(Conv) conv = p.conv;
  const Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);
  const Division block = divide(thread_number(at), p.blocks.all);
  const Pixel out = tile_at(block.quotient, conv);
  if (out.image >= conv.batch) return;
  const Slice<T> slice = slice_at(block.remainder, x, weights, p.blocks, conv);
  const Contribution top = first_contribution<STRIDE>(out.row, conv.rows, p.rows);
  const Contribution left = first_contribution<STRIDE>(out.column, conv.columns, p.columns);

  float4 sums = float4(0.0f);
  const Division volume = divide(out.image, conv.planes.tiles);
  Contribution deep = {0, 0};
  if (PLANES) deep = first_contribution<0>(int(volume.remainder), conv.planes, p.planes);
  for (; !PLANES || remains(deep, conv.planes); deep = after(deep, p.planes)) {
    if (PLANES && deep.input >= conv.planes.inputs) continue;
    const uint image =
        PLANES ? volume.quotient * uint(conv.planes.inputs) + uint(deep.input) : out.image;
    for (Contribution down = top; remains(down, conv.rows); down = after(down, p.rows)) {
      if (down.input >= conv.rows.inputs) continue;
      for (Contribution across = left; remains(across, conv.columns);
           across = after(across, p.columns)) {
        if (across.input >= conv.columns.inputs) continue;
        const uint pixel = input_offset(conv, image, down.input, across.input);
        for (uint channel = 0; channel < conv.group_inputs; channel += 4) {
          const float4 inputs =
              read_channels(conv.aligned_inputs != 0, true, slice.x, pixel, channel, conv);
          sums = add_channels(
              sums, inputs,
              weights_at(slice, deep.tap * conv.rows.taps + down.tap, across.tap, channel, conv),
              conv.weights_pitch);
        }
      }
    }
    if (!PLANES) break;
  }
  store_sums(epilogue, block.quotient * conv.y_pitch, slice.channel, slice.count, sums);
}

#define INSTANTIATE(name, platforms, ...) \
  ON_##platforms(BOTH_TYPES(name, CONV_BUFFERS, TransposedGeneralParams, transposed<__VA_ARGS__, false>))
TRANSPOSED_GENERAL_VARIANTS(INSTANTIATE)
#define INSTANTIATE_VOLUME(name, platforms, ...) \
  ON_##platforms(BOTH_TYPES(name, CONV_BUFFERS, TransposedGeneralParams, transposed<__VA_ARGS__, true>))
TRANSPOSED_GENERAL_VOLUME_VARIANTS(INSTANTIATE_VOLUME)
