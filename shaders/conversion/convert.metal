// Conversions between types, and between NHWC and either 4-channel slices or NCHW.
#include "common.h"
#include "conversion/convert.h"

METAL_FUNC uint offset_of(CONSTANT(Strides) strides, uint image, uint pixel, uint channel) {
  return image * strides.image + pixel * strides.pixel + channel / 4 * strides.slice +
         channel % 4 * strides.component;
}

// For tensors whose channels are neighbours on both sides: a thread moves 4 of them.
template <typename In, typename Out>
METAL_FUNC void convert(Source<In> x, Sink<Out> y, CONSTANT(ConvertParams) p, Position at) {
  const Division slice = divide(thread_number(at), p.slice_tiles);
  const Division pixel = divide(slice.quotient, p.pixel_tiles);
  if (pixel.quotient >= p.batch) return;
  const uint channel = slice.remainder * 4, count = p.channels - channel;
  const uint from = offset_of(p.from, pixel.quotient, pixel.remainder, channel);
  const uint to = offset_of(p.to, pixel.quotient, pixel.remainder, channel);

  const float4 values =
      p.from.aligned != 0 && count >= 4 ? read4(x, from) : gather4(x, from, int(count));
  if (p.to.aligned != 0 && (count >= 4 || p.to.padded != 0)) {
    write4(y, to, values);
    return;
  }
  UNROLL for (uint i = 0; i < 4; ++i) {
    if (i < count) write(y, to + i, values[i]);
  }
}

// For NCHW on one side. A square goes through threadgroup memory, so that neighbouring threads
// touch neighbouring elements on both sides.
template <typename In, typename Out>
METAL_FUNC void transpose_tile(Source<In> x, Sink<Out> y, CONSTANT(ConvertParams) p, Position at,
                               Shared shared) {
  constexpr uint SIDE = TRANSPOSE_TILE, QUADS = SIDE / 4;
  const Division across = divide(at.group, p.slice_tiles);
  const Division down = divide(across.quotient, p.pixel_tiles);
  const uint first_channel = across.remainder * SIDE, first_pixel = down.remainder * SIDE;

  // An item is 4 channels of a pixel. The planar side takes them with pixels running fastest.
  UNROLL for (int pass = 0; pass < 2; ++pass) {
    const bool planar = (pass == 0 ? p.from.component : p.to.component) != 1;
    for (uint item = at.tid; item < SIDE * QUADS; item += at.threads) {
      const uint row = planar ? item % SIDE : item / QUADS;
      const uint four = planar ? item / SIDE : item % QUADS;
      const uint pixel = first_pixel + row, channel = first_channel + four * 4;
      if (pixel >= p.pixels || channel >= p.channels) continue;
      const uint count = p.channels - channel, slot = row * (QUADS + 1) + four;
      if (pass == 0) {
        const uint from = offset_of(p.from, down.quotient, pixel, channel), step = p.from.component;
        write_slot(shared, slot,
                   p.from.aligned != 0 && count >= 4
                       ? read4(x, from)
                       : float4(read(x, from), read_if(count > 1, x, from + step),
                                read_if(count > 2, x, from + 2 * step),
                                read_if(count > 3, x, from + 3 * step)));
        continue;
      }
      const uint to = offset_of(p.to, down.quotient, pixel, channel);
      const float4 values = read_slot(shared, slot);
      if (p.to.aligned != 0 && count >= 4) {
        write4(y, to, values);
        continue;
      }
      UNROLL for (uint i = 0; i < 4; ++i) {
        if (i < count) write(y, to + i * p.to.component, values[i]);
      }
    }
    if (pass == 0) threadgroup_barrier(mem_flags::mem_threadgroup);
  }
}

#define INSTANTIATE(types, In, Out)                                                      \
  KERNEL(convert_##types, CONVERT_BUFFERS, In, Out, ConvertParams, ANY_THREADS, convert) \
  SHARED_KERNEL(transpose_##types, CONVERT_BUFFERS, In, Out, ConvertParams, ANY_THREADS, \
                TRANSPOSE_TILE*(TRANSPOSE_TILE / 4 + 1), transpose_tile)
INSTANTIATE(f32_f32, float, float)
INSTANTIATE(f32_f16, float, half)
INSTANTIATE(f16_f32, half, float)
INSTANTIATE(f16_f16, half, half)
