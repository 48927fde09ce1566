// Dense and grouped 3x3 convolution: a thread makes 4 channels of 4 neighbouring pixels of a row,
// which share their input row. Groups' weights lie side by side, as their threads do.
#include "convolution/epilogue.h"
#include "convolution/variants.h"
#include "entry.h"

template <typename T, int STRIDE, bool ALIGNED>
METAL_FUNC void dense(Buffers<T, T> b, CONSTANT(ConvParams) p, Position at) {
  constexpr int PIXELS = 4;
  constexpr int SPAN = (PIXELS - 1) * STRIDE + 3;

  const Division block = divide(thread_number(at), p.blocks);
  const Pixel tile = tile_at(block.quotient, p);
  if (tile.image >= p.batch) return;
  const Division group = divide(block.remainder, p.group_blocks);
  const Source<T> matrix = advance(b.weights, block.remainder * 4);
  const Source<T> x = advance(b.x, group.quotient * p.group_inputs);

  int columns[SPAN];
  UNROLL for (int i = 0; i < SPAN; ++i) {
    columns[i] = source_index(tile.column * PIXELS * STRIDE - p.columns.pad + i, p.columns, p);
  }
  float4 sums[PIXELS];
  UNROLL for (int i = 0; i < PIXELS; ++i) sums[i] = float4(0.0f);

  ROLLED for (int ky = 0; ky < 3; ++ky) {
    const int row = source_index(tile.row * p.rows.stride - p.rows.pad + ky, p.rows, p);
    if (!inside(row, p.rows.inputs)) continue;
    ROLLED for (uint channel = 0; channel < p.group_inputs; channel += 4) {
      float4 inputs[SPAN];
      UNROLL for (int i = 0; i < SPAN; ++i) {
        inputs[i] = read_channels(ALIGNED, inside(columns[i], p.columns.inputs), x,
                                  input_offset(p, tile.image, row, columns[i]), channel, p);
      }
      UNROLL for (int lane = 0; lane < 4; ++lane) {
        if (!ALIGNED && lane == 3 && channel + 3 >= p.group_inputs) continue;
        UNROLL for (int kx = 0; kx < 3; ++kx) {
          const uint k = uint(ky * 3 + kx) * p.group_inputs + channel + uint(lane);
          const float4 weight = read4(matrix, k * p.matrix_pitch);
          UNROLL for (int i = 0; i < PIXELS; ++i) {
            sums[i] = fma(float4(inputs[i * STRIDE + kx][lane]), weight, sums[i]);
          }
        }
      }
    }
  }

  const uint first = group.remainder * 4;
  UNROLL for (int i = 0; i < PIXELS; ++i) {
    const int column = tile.column * PIXELS + i;
    if (column >= p.columns.outputs) continue;
    store_sums(b, p, output_offset(p, tile.image, tile.row, column),
               group.quotient * p.group_outputs.value + first, p.group_outputs.value - first,
               sums[i]);
  }
}

#define INSTANTIATE(name, ...) BOTH_TYPES(name, dense, __VA_ARGS__)
DENSE_3X3_VARIANTS(INSTANTIATE)
