// Direct dense, grouped and transposed convolution: a thread keeps PIXELS x SLICES vectors of sums
// in registers. It uses no pointer and no reference, so it also compiles to SPIR-V, GLSL and WGSL.
#include "convolution/variants.h"
#include "dense/lowered.h"
#include "entry.h"

// Copies a threadgroup's columns of weights: DIRECT_STAGED_ROWS rows from row `k`, or those left.
template <typename T, int SLICES>
METAL_FUNC void stage_weights(Source<T> weights, uint first, uint k, CONSTANT(ConvParams) p,
                              Position at, Staging staging) {
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (uint slot = at.lane; slot < uint(DIRECT_STAGED_ROWS * SLICES); slot += at.size) {
    const uint row = (k + slot / uint(SLICES)) * p.matrix_pitch, slice = slot % uint(SLICES);
    write_slot(staging, slot, read4_if(row < p.matrix_size, weights, first + row + slice * 4));
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

// Stores a position's 4 sums from column `first` on.
template <typename T>
METAL_FUNC void store_slice(Buffers<T, T> b, CONSTANT(ConvParams) p, Part part, Spot pixel,
                            uint first, float4 sums) {
  const uint end = min(first + (p.aligned_outputs != 0 ? 1 : 4), p.matrix_columns);
  ROLLED for (uint column = first; column < end; ++column) {
    const Spot spot = column_spot(column, part, p);
    const uint offset = offset_at(pixel, spot);
    if (offset != ABSENT) {
      if (p.aligned_outputs != 0) {
        store(b, p, offset, spot.channel, sums + read4(b.channels, spot.channel));
      } else {
        store(b, p, offset, spot.channel, sums.x + read(b.channels, spot.channel));
      }
    }
    sums = rotated(sums);
  }
}

template <typename T, int PIXELS, int SLICES, bool ALIGNED, bool POINTWISE, bool STAGED>
METAL_FUNC void dense(Buffers<T, T> b, CONSTANT(ConvParams) p, Position at, Staging staging) {
  // Staging needs a threadgroup's threads on the same weights. Otherwise neighbours take
  // neighbouring channels of the same pixels, which joins their loads and their stores.
  const Division block = divide(STAGED ? at.group : thread_number(at), p.blocks);
  const Division product = divide(block.remainder, p.group_blocks);
  const uint first = (STAGED ? block.quotient * at.size + at.lane : block.quotient) * uint(PIXELS);
  if (!STAGED && first >= p.positions) return;
  const Part part = part_at(product.quotient, p);
  const uint column = product.remainder * uint(4 * SLICES);
  const uint matrix = product.quotient * p.matrix_size + column;
  const Source<T> x = advance(b.x, part.group * p.group_inputs);

  Pixel corners[PIXELS];
  float4 sums[PIXELS][SLICES];
  UNROLL for (int i = 0; i < PIXELS; ++i) {
    corners[i] = window_at(first + uint(i), part, p);
    UNROLL for (int s = 0; s < SLICES; ++s) sums[i][s] = float4(0.0f);
  }

  const int tap_rows = POINTWISE ? 1 : p.rows.phases[part.row_phase].taps;
  const int tap_columns = POINTWISE ? 1 : p.columns.phases[part.column_phase].taps;
  uint k = 0;  // The row of weights.
  uint staged_end = 0;
  for (int ky = 0; ky < tap_rows; ++ky) {
    for (int kx = 0; kx < tap_columns; ++kx) {
      uint pixels[PIXELS];
      bool present[PIXELS];
      UNROLL for (int i = 0; i < PIXELS; ++i) {
        if (POINTWISE) {
          pixels[i] = min(first + uint(i), p.positions - 1) * p.in_channels;
          present[i] = true;
        } else {
          const int y = source_index(corners[i].row + ky * p.rows.dilation, p.rows, p);
          const int z = source_index(corners[i].column + kx * p.columns.dilation, p.columns, p);
          pixels[i] = input_offset(p, corners[i].image, y, z);
          present[i] = is_input(p, y, z);
        }
      }

      ROLLED for (uint channel = 0; channel < p.group_inputs; channel += 4) {
        if (STAGED && k + 4 > staged_end) {
          stage_weights<T, SLICES>(b.weights, matrix, k, p, at, staging);
          staged_end = k + uint(DIRECT_STAGED_ROWS);
        }
        const uint staged_row = k + uint(DIRECT_STAGED_ROWS) - staged_end;
        float4 inputs[PIXELS];
        UNROLL for (int i = 0; i < PIXELS; ++i) {
          inputs[i] = read_channels(ALIGNED, present[i], x, pixels[i], channel, p);
        }
        UNROLL for (int lane = 0; lane < 4; ++lane) {
          if (ALIGNED || lane < 3 || channel + 3 < p.group_inputs) {
            const Source<T> row = advance(b.weights, matrix + (k + uint(lane)) * p.matrix_pitch);
            UNROLL for (int s = 0; s < SLICES; ++s) {
              float4 weights;
              if (STAGED) {
                weights = read_slot(staging, (staged_row + uint(lane)) * uint(SLICES) + uint(s));
              } else {
                weights = read4(row, uint(4 * s));
              }
              UNROLL for (int i = 0; i < PIXELS; ++i) {
                sums[i][s] = fma(float4(inputs[i][lane]), weights, sums[i][s]);
              }
            }
          }
        }
        k += ALIGNED ? 4 : min(p.group_inputs - channel, 4u);
      }
    }
  }

  // One pixel's stores in a loop, with the rest moving up, to keep the code small.
  ROLLED for (uint position = first; position < first + uint(PIXELS); ++position) {
    const Spot pixel = position_spot(position, part, p);
    UNROLL for (int s = 0; s < SLICES; ++s) {
      store_slice(b, p, part, pixel, column + uint(4 * s), sums[0][s]);
      UNROLL for (int i = 1; i < PIXELS; ++i) sums[i - 1][s] = sums[i][s];
    }
  }
}

#define INSTANTIATE(name, pixels, slices, aligned, pointwise, staged)                         \
  BOTH_TYPES_STAGING(name, (staged ? DIRECT_STAGED_ROWS * slices : 1), dense, pixels, slices, \
                     aligned, pointwise, staged)
DENSE_DIRECT_VARIANTS(INSTANTIATE)
