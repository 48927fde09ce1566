// Winograd's second transform, from float32 products to outputs: see winograd_tiles.h.
#include "convolution/epilogue.h"
#include "dense/winograd_outputs.h"
#include "dense/winograd_tiles.h"
#include "elementwise/swish.h"

// Past this a tile may hold a NaN, an infinity or a fill value, which the transforms would spread
// over all its outputs, or they may have overflowed.
#define LARGEST_PRODUCTS 1e9f

// One axis, in place. The outputs come first.
template <int COUNT>
METAL_FUNC void from_points(thread float (&v)[COUNT]) {
  constexpr float A = WINOGRAD_NEAR(COUNT), B = WINOGRAD_FAR(COUNT);
  const float near_even = v[0] + v[1], near_odd = v[0] - v[1];
  const float far_even = v[2] + v[3], far_odd = v[2] - v[3];
  v[0] = near_even + far_even;
  v[1] = fma(A, near_odd, B * far_odd);
  v[2] = fma(A * A, near_even, COUNT == 6 ? B * B * far_even : fma(B * B, far_even, v[4]));
  v[3] = fma(A * A * A, near_odd, fma(B * B * B, far_odd, v[4]));
  if (COUNT == 6) v[0] += v[COUNT - 1];
}

METAL_FUNC void from_points(thread float (&v)[7]) {
  constexpr float A = WINOGRAD_NEAR(7), B = WINOGRAD_FAR(7), C = WINOGRAD_MIDDLE;
  const float near_even = v[0] + v[1], far_even = v[2] + v[3], middle_even = v[5] + v[6];
  v[1] = fma(A, v[0] - v[1], fma(B, v[2] - v[3], C * (v[5] - v[6])));
  v[0] = near_even + far_even + middle_even;
  v[2] = fma(A * A, near_even, fma(B * B, far_even, fma(C * C, middle_even, v[4])));
}

// The tile's plain sums, in which no input reaches past its windows. `taps` are
// [input][tap][output]. The filter's rows take turns, which keeps this rare step short.
template <int TAPS, int SIZE, typename T>
METAL_FUNC void sum_directly(thread float (&sums)[SIZE][SIZE], Source<T> x, Source<float> taps,
                             Share own, CONSTANT(Conv) conv) {
  Patch<SIZE + TAPS - 1> patch;
  start(patch, own, conv);
  UNROLL for (int i = 0; i < SIZE; ++i) { UNROLL for (int j = 0; j < SIZE; ++j) sums[i][j] = 0.0f; }
  ROLLED for (int ky = 0; ky < conv.rows.taps; ++ky) {
    int rows[SIZE];
    list_inputs(rows, own.corner.row - conv.rows.pad + ky * conv.rows.dilation, conv.rows, conv);
    ROLLED for (uint channel = 0; channel < conv.group_inputs; ++channel) {
      float weights[TAPS];
      UNROLL for (uint kx = 0; kx < TAPS; ++kx) {
        weights[kx] = read(taps, ((channel * TAPS + uint(ky)) * TAPS + kx) * conv.weights_pitch);
      }
      UNROLL for (int i = 0; i < SIZE; ++i) {
        float values[SIZE + TAPS - 1];
        read_row(values, x, patch, rows[i], channel, conv);
        UNROLL for (int j = 0; j < SIZE; ++j) {
          UNROLL for (int kx = 0; kx < TAPS; ++kx) {
            sums[i][j] = fma(values[j + kx], weights[kx], sums[i][j]);
          }
        }
      }
    }
  }
}

// The steps of store(), but the residual's loads go together and the slope is read once.
template <int SIZE, typename T>
METAL_FUNC void store_tile(thread float (&sums)[SIZE][SIZE], Epilogue<T> e, Pixel corner,
                           uint channel, CONSTANT(Conv) conv) {
  const float bias = read(e.bias, channel);
  const uint first = output_offset(conv, corner.image, corner.row, corner.column) + channel;
  uint offsets[SIZE * SIZE];
  bool wanted[SIZE * SIZE];
  float values[SIZE * SIZE];
  UNROLL for (int i = 0; i < SIZE; ++i) {
    UNROLL for (int j = 0; j < SIZE; ++j) {
      const int down = i * conv.rows.dilation, across = j * conv.columns.dilation;
      offsets[i * SIZE + j] = first + output_offset(conv, 0, down, across);
      wanted[i * SIZE + j] = is_output(conv, corner.row + down, corner.column + across);
      values[i * SIZE + j] = sums[i][j] + bias;
    }
  }
  if (e.p.has_residual != 0) {
    float residuals[SIZE * SIZE];
    read_together(residuals, e.residual, offsets, wanted);
    UNROLL for (int i = 0; i < SIZE * SIZE; ++i) values[i] += residuals[i];
  }
  if (e.p.has_extras != 0) {
    const float slope = e.p.first_slope != 0 ? read(e.bias, e.p.first_slope + channel) : 1.0f;
    UNROLL for (int i = 0; i < SIZE * SIZE; ++i) {
      values[i] = capped(sloped(values[i], slope), e.p.high);
    }
    apply_swish<T>(values, e.p.smooth);
  }
  UNROLL for (int i = 0; i < SIZE * SIZE; ++i) {
    if (wanted[i]) write(e.y, offsets[i], raised(values[i], e.p.low));
  }
}

template <int SIZE, int TAPS, typename T>
METAL_FUNC void transform_outputs(Source<T> x, Source<float> taps, Source<float> bias,
                                  Source<T> residual, Sink<T> y, Source<float> products,
                                  CONSTANT(WinogradParams) p, Position at) {
  constexpr int COUNT = SIZE + TAPS - 1;
  const uint number = thread_number(at);
  const Share own = share_at<SIZE>(number, p);
  if (number >= p.point_pitch || own.channel >= p.conv.group_outputs.value) return;
  const uint channel = own.group * p.conv.group_outputs.value + own.channel;
  await_inputs();
  float columns[COUNT][COUNT];
  UNROLL for (int j = 0; j < COUNT; ++j) {
    UNROLL for (int i = 0; i < COUNT; ++i) {
      columns[j][i] = read(products, uint(i * COUNT + j) * p.point_pitch + number);
    }
  }
  float magnitude = 0.0f;
  UNROLL for (int j = 0; j < COUNT; ++j) {
    UNROLL for (int i = 0; i < COUNT; ++i) magnitude += fabs(columns[j][i]);
    from_points(columns[j]);
  }
  float sums[SIZE][SIZE];
  UNROLL for (int i = 0; i < SIZE; ++i) {
    float row[COUNT];
    UNROLL for (int j = 0; j < COUNT; ++j) row[j] = columns[j][i];
    from_points(row);
    UNROLL for (int j = 0; j < SIZE; ++j) sums[i][j] = row[j];
  }
  if (!(magnitude < LARGEST_PRODUCTS)) {
    sum_directly<TAPS>(sums, x, advance(taps, channel), own, p.conv);
  }
  store_tile(sums, epilogue_of(bias, residual, y, p.epilogue), own.corner, channel, p.conv);
}

BOTH_TYPES(winograd3_outputs, WINOGRAD_OUTPUT_BUFFERS, WinogradParams, transform_outputs<3, 3>)
BOTH_TYPES(winograd4_outputs, WINOGRAD_OUTPUT_BUFFERS, WinogradParams, transform_outputs<4, 3>)
BOTH_TYPES(winograd3_5x5_outputs, WINOGRAD_OUTPUT_BUFFERS, WinogradParams, transform_outputs<3, 5>)
