// Conversions between NHWC and 4-channel slices, with any change of type.
#include "common.h"
#include "conversion/convert.h"

METAL_FUNC uint offset_of(CONSTANT(Strides) strides, uint image, uint pixel, uint slice) {
  return image * strides.image + pixel * strides.pixel + slice * strides.slice;
}

// A thread moves 4 channels.
template <typename In, typename Out>
METAL_FUNC void convert(Source<In> x, Sink<Out> y, CONSTANT(ConvertParams) p, Position at) {
  const Division slice = divide(thread_number(at), p.slices);
  const Division pixel = divide(slice.quotient, p.pixels);
  if (pixel.quotient >= p.batch) return;
  const uint count = p.channels - slice.remainder * 4;
  const uint from = offset_of(p.from, pixel.quotient, pixel.remainder, slice.remainder);
  const uint to = offset_of(p.to, pixel.quotient, pixel.remainder, slice.remainder);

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

#define INSTANTIATE(types, In, Out) \
  KERNEL(convert_##types, CONVERT_BUFFERS, In, Out, ConvertParams, ANY_THREADS, convert)
INSTANTIATE(f32_f32, float, float)
INSTANTIATE(f32_f16, float, half)
INSTANTIATE(f16_f32, half, float)
INSTANTIATE(f16_f16, half, half)
