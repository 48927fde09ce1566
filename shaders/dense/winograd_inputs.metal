// Winograd's first transform, from inputs to float32 points: see winograd_tiles.h.
#include "dense/winograd_inputs.h"
#include "dense/winograd_points.h"

template <int SIZE, int TAPS, typename T>
METAL_FUNC void transform_inputs(Source<T> x, Sink<float> points, CONSTANT(WinogradParams) p,
                                 Position at) {
  constexpr int COUNT = SIZE + TAPS - 1;
  const uint number = thread_number(at);
  if (number >= p.point_pitch) return;
  const Share own = share_at<SIZE>(number, p);
  Patch<COUNT> patch;
  start(patch, own, p.conv);
  await_inputs();
  float rows[COUNT][COUNT];
  read_patch(rows, x, patch, own.channel, p.conv);
  write_points(rows, points, number, p.point_pitch);
}

BOTH_TYPES(winograd3_inputs, WINOGRAD_INPUT_BUFFERS, WinogradParams, transform_inputs<3, 3>)
BOTH_TYPES(winograd4_inputs, WINOGRAD_INPUT_BUFFERS, WinogradParams, transform_inputs<4, 3>)
BOTH_TYPES(winograd3_5x5_inputs, WINOGRAD_INPUT_BUFFERS, WinogradParams, transform_inputs<3, 5>)
