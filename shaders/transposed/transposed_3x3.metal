// Transposed 3x3 convolution at stride 2. Position q makes the uncropped outputs 2q and 2q + 1
// from inputs q and q - 1, so a thread's 2x2 outputs take 4, 2, 2 and 1 taps of 2x2 inputs.
#include "convolution/variants.h"
#include "entry.h"
#include "transposed/gather.h"

// Copies all 9 taps of the next input channels, as [tap][input], for a threadgroup's 4 outputs.
template <typename T>
METAL_FUNC void stage_weights(Slice<T> slice, uint first, CONSTANT(ConvParams) p, Position at,
                              Staging staging) {
  constexpr uint INPUTS = TRANSPOSED_3X3_STAGED_INPUTS;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (uint slot = at.lane; slot < 9 * INPUTS; slot += at.size) {
    const uint channel = first + slot % INPUTS;
    write_slot(staging, slot,
               read4_if(channel < p.group_inputs,
                        weights_at(slice, 0, int(slot / INPUTS), channel, p), 0));
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

template <typename T, bool STAGED>
METAL_FUNC void transposed(Buffers<T, T> b, CONSTANT(ConvParams) p, Position at, Staging staging) {
  constexpr uint INPUTS = TRANSPOSED_3X3_STAGED_INPUTS;
  const Division block = divide(STAGED ? at.group : thread_number(at), p.blocks);
  const Pixel tile = tile_at(STAGED ? block.quotient * at.size + at.lane : block.quotient, p);
  const bool active = tile.image < p.batch;
  if (!STAGED && !active) return;
  const Slice<T> slice = slice_at(block.remainder, b, p);
  const int row = tile.row + p.rows.first, column = tile.column + p.columns.first;
  const bool interior = active && p.aligned_inputs != 0 && is_input(p, row, column) &&
                        is_input(p, row - 1, column - 1);

  float4 sums[4];
  UNROLL for (int i = 0; i < 4; ++i) sums[i] = float4(0.0f);
  for (uint channel = 0; channel < p.group_inputs; channel += 4) {
    if (STAGED && channel % INPUTS == 0) stage_weights(slice, channel, p, at, staging);
    float4 inputs[4];  // Going back from the position.
    if (interior) {
      UNROLL for (int i = 0; i < 4; ++i) {
        inputs[i] =
            read4(slice.x, input_offset(p, tile.image, row - i / 2, column - (i & 1)) + channel);
      }
    } else {
      UNROLL for (int i = 0; i < 4; ++i) {
        const int y = row - i / 2, x = column - (i & 1);
        inputs[i] = read_channels(p.aligned_inputs != 0, active && is_input(p, y, x), slice.x,
                                  input_offset(p, tile.image, y, x), channel, p);
      }
    }
    UNROLL for (int ky = 0; ky < 3; ++ky) {
      UNROLL for (int kx = 0; kx < 3; ++kx) {
        const int phase = (ky & 1) * 2 + (kx & 1);
        const float4 input = inputs[ky / 2 * 2 + kx / 2];
        if (STAGED) {
          const uint slot = uint(ky * 3 + kx) * INPUTS + channel % INPUTS;
          UNROLL for (int lane = 0; lane < 4; ++lane) {
            sums[phase] =
                fma(float4(input[lane]), read_slot(staging, slot + uint(lane)), sums[phase]);
          }
        } else {
          sums[phase] = add_channels(sums[phase], input, weights_at(slice, ky, kx, channel, p),
                                     p.matrix_pitch);
        }
      }
    }
  }

  UNROLL for (int phase = 0; phase < 4; ++phase) {
    const int y = 2 * row + phase / 2 - p.rows.pad, x = 2 * column + (phase & 1) - p.columns.pad;
    if (!active || !is_output(p, y, x)) continue;
    store_sums(b, p, output_offset(p, tile.image, y, x), slice.channel, slice.count, sums[phase]);
  }
}

#define INSTANTIATE(name, staged) \
  BOTH_TYPES_STAGING(name, (staged ? 9 * TRANSPOSED_3X3_STAGED_INPUTS : 1), transposed, staged)
TRANSPOSED_3X3_VARIANTS(INSTANTIATE)
