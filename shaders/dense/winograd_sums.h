// Winograd's second transform, from a tile's products to its outputs: see winograd_tiles.h.
#pragma once

#include "convolution/epilogue.h"
#include "dense/winograd_tiles.h"
#include "elementwise/swish.h"
#include "shared.h"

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
template <int TAPS, int ROWS, int SIZE, typename T>
METAL_FUNC void sum_directly(thread float (&sums)[ROWS][SIZE], Source<T> x, Source<float> taps,
                             Share own, CONSTANT(Conv) conv) {
  Patch<SIZE + TAPS - 1> patch;
  start(patch, own, conv);
  UNROLL for (int i = 0; i < ROWS; ++i) { UNROLL for (int j = 0; j < SIZE; ++j) sums[i][j] = 0.0f; }
  ROLLED for (int ky = 0; ky < conv.rows.taps; ++ky) {
    int rows[ROWS];
    list_inputs(rows, own.corner.row - conv.rows.pad + ky * conv.rows.dilation, conv.rows, conv);
    ROLLED for (uint channel = 0; channel < conv.group_inputs; ++channel) {
      const InputChannel source = channel_at(patch, channel, conv);
      float weights[TAPS];
      UNROLL for (uint kx = 0; kx < TAPS; ++kx) {
        weights[kx] = read(taps, ((channel * TAPS + uint(ky)) * TAPS + kx) * conv.weights_pitch);
      }
      UNROLL for (int i = 0; i < ROWS; ++i) {
        float values[SIZE + TAPS - 1];
        read_row(values, x, patch, rows[i], source, conv);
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
template <int ROWS, int SIZE, typename T>
METAL_FUNC void store_tile(thread float (&sums)[ROWS][SIZE], float bias, Epilogue<T> e,
                           Pixel corner, uint channel, CONSTANT(Conv) conv) {
  const uint first = output_offset(conv, corner.image, corner.row, corner.column) + channel;
  uint offsets[ROWS * SIZE];
  bool wanted[ROWS * SIZE];
  float values[ROWS * SIZE];
  UNROLL for (int i = 0; i < ROWS; ++i) {
    UNROLL for (int j = 0; j < SIZE; ++j) {
      const int down = i * conv.rows.dilation, across = j * conv.columns.dilation;
      offsets[i * SIZE + j] = first + output_offset(conv, 0, down, across);
      wanted[i * SIZE + j] = is_output(conv, corner.row + down, corner.column + across);
      values[i * SIZE + j] = sums[i][j] + bias;
    }
  }
  if (e.p.has_residual != 0) {
    float residuals[ROWS * SIZE];
    read_together(residuals, e.residual, offsets, wanted);
    UNROLL for (int i = 0; i < ROWS * SIZE; ++i) values[i] += residuals[i];
  }
  if (e.p.has_extras != 0) {
    const float slope = e.p.first_slope != 0 ? read(e.bias, e.p.first_slope + channel) : 1.0f;
    UNROLL for (int i = 0; i < ROWS * SIZE; ++i) {
      values[i] = capped(sloped(values[i], slope), e.p.high);
    }
    apply_swish<T>(values, e.p.smooth);
  }
  UNROLL for (int i = 0; i < ROWS * SIZE; ++i) {
    write_if(wanted[i], e.y, offsets[i], at_least(values[i], e.p.low));
  }
}

// Finishes ROWS of the tile's rows at a time. Fewer make less code.
template <int SIZE, int ROWS = SIZE, int COUNT, typename T>
METAL_FUNC void finish_tile(thread float (&columns)[COUNT][COUNT], float bias, Source<T> x,
                            Source<float> taps, Epilogue<T> e, Share own, CONSTANT(Conv) conv) {
  const uint channel = own.group * conv.group_outputs.value + own.channel;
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
  ROLLED for (int done = 0; done < SIZE; done += ROWS) {
    float next[ROWS][SIZE];
    UNROLL for (int j = 0; j < SIZE; ++j) {
      UNROLL for (int i = 0; i < ROWS; ++i) next[i][j] = sums[i][j];
      UNROLL for (int i = ROWS; i < SIZE; ++i) sums[i - ROWS][j] = sums[i][j];
    }
    if (!(magnitude < LARGEST_PRODUCTS)) {
      sum_directly<COUNT - SIZE + 1>(next, x, advance(taps, channel), own, conv);
    }
    store_tile(next, bias, e, own.corner, channel, conv);
    own.corner.row += ROWS * conv.rows.dilation;
  }
}
