// Direct dense, grouped and transposed convolution: a thread keeps PIXELS x SLICES vectors of sums
// in registers. It uses no pointer and no reference, so it also compiles to SPIR-V, GLSL and WGSL.
#include "dense/direct_inputs.h"

// Copies a threadgroup's columns of weights: DIRECT_STAGED_ROWS rows from row `k`, or those left.
template <typename T, int SLICES>
METAL_FUNC void stage_weights(Source<T> weights, uint first, uint k, CONSTANT(Conv) conv,
                              Position at, Shared shared) {
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (uint slot = at.tid; slot < uint(DIRECT_STAGED_ROWS * SLICES); slot += at.threads) {
    const uint row = (k + slot / uint(SLICES)) * conv.weights_pitch, slice = slot % uint(SLICES);
    write_slot(shared, slot, read4_if(row < conv.weights_size, weights, first + row + slice * 4));
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

// A table's first row is the bias.
template <int PIXELS, int SLICES>
METAL_FUNC RegisterTile<PIXELS, SLICES> table_bias(Table table) {
  RegisterTile<PIXELS, SLICES> tile = {};
  UNROLL for (int i = 0; i < PIXELS; ++i) {
    UNROLL for (int s = 0; s < SLICES; ++s) tile.sums[i][s] = read_table(table, uint(s));
  }
  return tile;
}

template <int PIXELS, int SLICES, bool ALIGNED, bool POINTWISE, int FROM, int FOURS, bool PLANES,
          typename T>
METAL_FUNC void dense(Source<T> x, Source<T> weights, Table table, Source<float> bias,
                      Source<T> residual, Sink<T> y, CONSTANT(DirectParams) p, Position at,
                      Shared shared) {
  CONSTANT(Conv) conv = p.gemm.conv;
  const Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);
  const bool staged = FROM == FROM_threadgroup;
  const DirectBlock block = direct_block<SLICES, FROM>(at, p, PLANES);
  const DirectThread<PIXELS> own = direct_thread<PIXELS, FROM>(block, at, p.gemm);
  if (FROM == FROM_device && own.first >= p.gemm.M) return;
  const Part part = block.part;
  const Source<T> group_x = advance(x, part.group * conv.group_inputs);
  RegisterTile<PIXELS, SLICES> tile;
  if (FROM == FROM_constant) {
    tile = table_bias<PIXELS, SLICES>(table);
  } else {
    tile = biased_tile<PIXELS, SLICES>(epilogue, block.column, 4, part, p.gemm);
  }
  const bool is_small = !SAVES_CODE && PIXELS * SLICES <= 2;  // It has registers to do this ahead.
  if (is_small) tile = placed(tile, own, p.gemm);
  await_inputs();

  const int tap_rows = POINTWISE ? 1 : p.gemm.rows.phases[part.row_phase].taps;
  const int tap_columns = POINTWISE ? 1 : p.gemm.columns.phases[part.column_phase].taps;
  uint k = 0;  // The row of weights.
  uint staged_end = 0;
  for (int line = 0; line < tap_planes(part, p.gemm) * tap_rows; ++line) {
    const int kz = PLANES ? int(uint(line) / uint(tap_rows)) : 0, ky = line - kz * tap_rows;
    for (int kx = 0; kx < tap_columns; ++kx) {
      const TapInputs<PIXELS> tap = tap_inputs<PIXELS, POINTWISE>(own, kz, ky, kx, p.gemm);
      ROLLED for (uint start = 0; start < conv.group_inputs; start += uint(4 * FOURS)) {
        if (staged && k + uint(4 * FOURS) > staged_end) {
          stage_weights<T, SLICES>(weights, block.matrix, k, conv, at, shared);
          staged_end = k + uint(DIRECT_STAGED_ROWS);
        }
        float4 inputs[FOURS][PIXELS];
        UNROLL for (int four = 0; four < FOURS; ++four) {
          const uint channel = start + uint(4 * four);
          const bool exists = four == 0 || channel < conv.group_inputs;
          UNROLL for (int i = 0; i < PIXELS; ++i) {
            inputs[four][i] =
                read_channels(ALIGNED, exists && (tap.present[i] || !PREDICATES_LOADS), group_x,
                              tap.pixels[i], channel, conv);
          }
        }
        UNROLL for (int four = 0; four < FOURS; ++four) {
          const uint channel = start + uint(4 * four);
          if (four > 0 && channel >= conv.group_inputs) continue;
          UNROLL for (int i = 0; i < PIXELS; ++i) {
            if (!PREDICATES_LOADS && !tap.present[i]) inputs[four][i] = float4(0.0f);
          }
          const uint slot = (k + uint(DIRECT_STAGED_ROWS) - staged_end) * uint(SLICES);
          const Table rows = advance(table, (k + 1) * uint(SLICES));
          UNROLL for (int c = 0; c < 4; ++c) {
            if (!ALIGNED && c == 3 && channel + 3 >= conv.group_inputs) continue;
            const Source<T> row =
                advance(weights, block.matrix + (k + uint(c)) * conv.weights_pitch);
            float4 slices[SLICES];
            UNROLL for (int s = 0; s < SLICES; ++s) {
              if (FROM == FROM_device) slices[s] = read4(row, uint(4 * s));
            }
            UNROLL for (int s = 0; s < SLICES; ++s) {
              if (staged) slices[s] = read_slot(shared, slot + uint(c * SLICES + s));
              if (FROM == FROM_constant) slices[s] = read_table(rows, uint(c * SLICES + s));
              UNROLL for (int i = 0; i < PIXELS; ++i) {
                tile.sums[i][s] = fma(float4(inputs[four][i][c]), slices[s], tile.sums[i][s]);
              }
            }
          }
          k += ALIGNED ? 4 : min(conv.group_inputs - channel, 4u);
        }
      }
    }
  }

  if (!is_small) tile = placed(tile, own, p.gemm);
  store_registers<FROM == FROM_constant>(tile, epilogue, block.column, 4, part, p.gemm, p.columns);
}

// The first layer of most networks: 3x3 taps on 3 channels, with all of a window's loads together.
template <int PIXELS, int SLICES, typename T>
METAL_FUNC void rgb(Source<T> x, Table weights, Source<float> bias, Source<T> residual, Sink<T> y,
                    CONSTANT(DirectParams) p, Position at, Shared shared) {
  CONSTANT(Conv) conv = p.gemm.conv;
  const Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);
  const DirectBlock block = direct_block<SLICES, FROM_constant>(at, p);
  const DirectThread<PIXELS> own = direct_thread<PIXELS, FROM_constant>(block, at, p.gemm);
  RegisterTile<PIXELS, SLICES> tile = placed(table_bias<PIXELS, SLICES>(weights), own, p.gemm);
  await_inputs();

  float4 inputs[PIXELS][9];
  UNROLL for (int i = 0; i < PIXELS; ++i) {
    const Pixel corner = own.corners[i];
    const uint first = input_offset(conv, corner.image, corner.row, corner.column);
    UNROLL for (int tap = 0; tap < 9; ++tap) {
      const int ky = tap / 3, kx = tap - 3 * ky;
      inputs[i][tap] = gather4(x, first + input_offset(conv, 0, ky, kx),
                               is_input(conv, corner.row + ky, corner.column + kx) ? 3 : 0);
    }
  }
  UNROLL for (int k = 0; k < 27; ++k) {
    UNROLL for (int s = 0; s < SLICES; ++s) {
      const float4 slice = read_table(weights, uint((k + 1) * SLICES + s));
      UNROLL for (int i = 0; i < PIXELS; ++i) {
        tile.sums[i][s] = fma(float4(inputs[i][k / 3][k - k / 3 * 3]), slice, tile.sums[i][s]);
      }
    }
  }
  store_registers<true>(tile, epilogue, 0, 4, block.part, p.gemm, p.columns);
}

// An entry point has one of the two kinds of weights. The other is never read.
template <int PIXELS, int SLICES, bool ALIGNED, bool POINTWISE, int FROM, int FOURS, typename T>
METAL_FUNC void direct(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                       Sink<T> y, CONSTANT(DirectParams) p, Position at, Shared shared) {
  const Table none = {};
  dense<PIXELS, SLICES, ALIGNED, POINTWISE, FROM, FOURS, false>(x, weights, none, bias, residual, y,
                                                                p, at, shared);
}

template <int PIXELS, int SLICES, bool ALIGNED, bool POINTWISE, int FROM, int FOURS, typename T>
METAL_FUNC void direct(Source<T> x, Table weights, Source<float> bias, Source<T> residual,
                       Sink<T> y, CONSTANT(DirectParams) p, Position at, Shared shared) {
  dense<PIXELS, SLICES, ALIGNED, POINTWISE, FROM, FOURS, false>(x, x, weights, bias, residual, y, p,
                                                                at, shared);
}

template <int PIXELS, int SLICES, bool ALIGNED, typename T>
METAL_FUNC void volume(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                       Sink<T> y, CONSTANT(DirectParams) p, Position at, Shared shared) {
  const Table none = {};
  dense<PIXELS, SLICES, ALIGNED, false, FROM_device, 1, true>(x, weights, none, bias, residual, y,
                                                              p, at, shared);
}

#define ENTRIES_device(name, slices, ...) \
  BOTH_TYPES_SHARED(name, CONV_BUFFERS, DirectParams, 1, __VA_ARGS__)
#define ENTRIES_threadgroup(name, slices, ...) \
  BOTH_TYPES_SHARED(name, CONV_BUFFERS, DirectParams, DIRECT_STAGED_ROWS* slices, __VA_ARGS__)
#define ENTRIES_constant(name, slices, ...) \
  BOTH_TYPES_SHARED(name, CONSTANT_CONV_BUFFERS, WITH_TABLE(DirectParams), 1, __VA_ARGS__)
#define INSTANTIATE(name, platforms, pixels, slices, aligned, pointwise, from, fours) \
  ON_##platforms(ENTRIES_##from(name, slices,                                         \
                                direct<pixels, slices, aligned, pointwise, FROM_##from, fours>))
DENSE_DIRECT_VARIANTS(INSTANTIATE)
#define INSTANTIATE_RGB(name, platforms, pixels, slices) \
  ON_##platforms(ENTRIES_constant(name, slices, rgb<pixels, slices>))
DIRECT_RGB_VARIANTS(INSTANTIATE_RGB)
#define INSTANTIATE_VOLUME(name, platforms, pixels, slices, aligned) \
  ON_##platforms(ENTRIES_device(name, slices, volume<pixels, slices, aligned>))
DIRECT_VOLUME_VARIANTS(INSTANTIATE_VOLUME)
