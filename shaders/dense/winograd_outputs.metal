// Winograd's second transform, from float32 products to outputs: see winograd_tiles.h.
#include "dense/winograd_outputs.h"
#include "dense/winograd_sums.h"

template <int SIZE, int TAPS, typename T>
METAL_FUNC void transform_outputs(Source<T> x, Source<float> taps, Source<float> bias,
                                  Source<T> residual, Sink<T> y, Source<float> products,
                                  CONSTANT(WinogradParams) p, Position at) {
  constexpr int COUNT = SIZE + TAPS - 1;
  const uint number = thread_number(at);
  const Share own = share_at<SIZE>(number, p);
  if (number >= p.point_pitch || own.channel >= p.conv.group_outputs.value) return;
  const float shift = read(bias, own.group * p.conv.group_outputs.value + own.channel);
  await_inputs();
  float columns[COUNT][COUNT];
  UNROLL for (int j = 0; j < COUNT; ++j) {
    UNROLL for (int i = 0; i < COUNT; ++i) {
      columns[j][i] = read(products, uint(i * COUNT + j) * p.point_pitch + number);
    }
  }
  finish_tile<SIZE>(columns, shift, x, taps, epilogue_of(bias, residual, y, p.epilogue), own,
                    p.conv);
}

BOTH_TYPES(winograd3_outputs, WINOGRAD_OUTPUT_BUFFERS, WinogradParams, transform_outputs<3, 3>)
BOTH_TYPES(winograd4_outputs, WINOGRAD_OUTPUT_BUFFERS, WinogradParams, transform_outputs<4, 3>)
BOTH_TYPES(winograd3_5x5_outputs, WINOGRAD_OUTPUT_BUFFERS, WinogradParams, transform_outputs<3, 5>)
