// Transposed convolution to very few channels: masks, RGB, super-resolution. The vector lanes run
// over input channels, and a thread makes all STRIDE x STRIDE phases of ROWS positions, which share
// their inputs and weights. Weights lie as [cell of the window][slice][phase][output][4 inputs].
#include "convolution/epilogue.h"
#include "convolution/variants.h"
#include "entry.h"

METAL_FUNC float add_products(float sum, float4 a, float4 b) {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

template <typename T, int STRIDE, int OUTPUTS, int ROWS>
METAL_FUNC void transposed(Buffers<T, T> b, CONSTANT(ConvParams) p, Position at) {
  constexpr int RUN = STRIDE * OUTPUTS;  // A position's values in one row of the output.
  const Pixel tile = tile_at(thread_number(at), p);
  if (tile.image >= p.batch) return;
  const int row = tile.row * ROWS + p.rows.first, column = tile.column + p.columns.first;

  float sums[ROWS * STRIDE][RUN];
  UNROLL for (int y = 0; y < ROWS * STRIDE; ++y) {
    UNROLL for (int i = 0; i < RUN; ++i) sums[y][i] = read(b.channels, uint(i) % OUTPUTS);
  }

  // A cell is STRIDE x STRIDE taps, one for each phase, that read the same input.
  Source<T> weights = b.weights;
  for (int ky = 0, y = row; ky < p.rows.taps; ky += STRIDE, --y) {
    for (int kx = 0, x = column; kx < p.columns.taps; kx += STRIDE, --x) {
      for (uint channel = 0; channel < p.group_inputs; channel += 4) {
        float4 inputs[ROWS];
        UNROLL for (int r = 0; r < ROWS; ++r) {
          inputs[r] = read_channels(p.aligned_inputs != 0, is_input(p, y + r, x), b.x,
                                    input_offset(p, tile.image, y + r, x), channel, p);
        }
        UNROLL for (int phase = 0; phase < STRIDE; ++phase) {
          UNROLL for (int i = 0; i < RUN; ++i) {
            // A tap past the kernel's end is left out: times zero, infinity would leak as NaN.
            const bool exists = ky + phase < p.rows.taps && kx + i / OUTPUTS < p.columns.taps;
            const float4 weight = read4(weights, uint(phase * RUN + i) * 4);
            UNROLL for (int r = 0; r < ROWS; ++r) {
              const float sum = sums[r * STRIDE + phase][i];
              sums[r * STRIDE + phase][i] = exists ? add_products(sum, inputs[r], weight) : sum;
            }
          }
        }
        weights = advance(weights, STRIDE * RUN * 4);
      }
    }
  }

  const int top = row * STRIDE - p.rows.pad, left = column * STRIDE - p.columns.pad;
  ROLLED for (int y = top; y < top + ROWS * STRIDE; ++y) {
    const uint first = output_offset(p, tile.image, y, left);
    UNROLL for (int i = 0; i < RUN; ++i) {
      if (is_output(p, y, left + i / OUTPUTS)) {
        store(b, p, first + uint(i), uint(i) % OUTPUTS, sums[0][i]);
      }
      UNROLL for (int r = 1; r < ROWS * STRIDE; ++r) sums[r - 1][i] = sums[r][i];
    }
  }
}

#define INSTANTIATE(name, ...) BOTH_TYPES(name, transposed, __VA_ARGS__)
TRANSPOSED_THIN_VARIANTS(INSTANTIATE)
