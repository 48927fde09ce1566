// The kernel of dense_direct.metal for precision="fast": products are added up in float16, in
// short runs, and the runs in float32.
#include "dense/dense_fast.h"
#include "dense/direct_inputs.h"
#include "halves.h"

template <int PIXELS, int SLICES>
METAL_FUNC void end_runs(thread RegisterTile<PIXELS, SLICES>& tile,
                         thread Half4 (&runs)[PIXELS][SLICES]) {
  UNROLL for (int i = 0; i < PIXELS; ++i) {
    UNROLL for (int s = 0; s < SLICES; ++s) {
      tile.sums[i][s] += widened(runs[i][s]);
      runs[i][s] = narrowed(float4(0.0f));
    }
  }
}

template <int PIXELS, int SLICES, bool ALIGNED, typename T>
METAL_FUNC void dense(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                      Sink<T> y, CONSTANT(DirectParams) p, Position at) {
  CONSTANT(Conv) conv = p.gemm.conv;
  const Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);
  const DirectBlock block = direct_block<SLICES, FROM_device>(at, p);
  const DirectThread<PIXELS> own = direct_thread<PIXELS, FROM_device>(block, at, p.gemm);
  if (own.first >= p.gemm.M) return;
  const Source<T> group_x = advance(x, block.part.group * conv.group_inputs);

  RegisterTile<PIXELS, SLICES> tile =
      biased_tile<PIXELS, SLICES>(epilogue, block.column, 4, block.part, p.gemm);
  Half4 runs[PIXELS][SLICES];
  UNROLL for (int i = 0; i < PIXELS; ++i) {
    UNROLL for (int s = 0; s < SLICES; ++s) runs[i][s] = narrowed(float4(0.0f));
  }

  const int tap_rows = p.gemm.rows.phases[block.part.row_phase].taps;
  const int tap_columns = p.gemm.columns.phases[block.part.column_phase].taps;
  uint k = 0;  // The row of weights.
  uint run_end = LONGEST_HALF_RUN;
  for (int ky = 0; ky < tap_rows; ++ky) {
    for (int kx = 0; kx < tap_columns; ++kx) {
      const TapInputs<PIXELS> tap = tap_inputs<PIXELS, false>(own, 0, ky, kx, p.gemm);
      ROLLED for (uint channel = 0; channel < conv.group_inputs; channel += 4) {
        Half4 inputs[PIXELS];
        UNROLL for (int i = 0; i < PIXELS; ++i) {
          inputs[i] = ALIGNED ? read_halves4_if(tap.present[i], group_x, tap.pixels[i] + channel)
                              : narrowed(read_channels(false, tap.present[i], group_x,
                                                       tap.pixels[i], channel, conv));
        }
        UNROLL for (int c = 0; c < 4; ++c) {
          if (!ALIGNED && c == 3 && channel + 3 >= conv.group_inputs) continue;
          const Source<T> row = advance(weights, block.matrix + (k + uint(c)) * conv.weights_pitch);
          UNROLL for (int s = 0; s < SLICES; ++s) {
            const Half4 slice = read_halves4_if(true, row, uint(4 * s));
            UNROLL for (int i = 0; i < PIXELS; ++i) {
              runs[i][s] = fma(broadcast(inputs[i], c), slice, runs[i][s]);
            }
          }
        }
        k += ALIGNED ? 4 : min(conv.group_inputs - channel, 4u);
        IF_RARE (uint(k + 4 > run_end)) end_runs(tile, runs);
        if (k + 4 > run_end) run_end = k + LONGEST_HALF_RUN;
      }
    }
  }
  end_runs(tile, runs);

  store_registers<false>(placed(tile, own, p.gemm), epilogue, block.column, 4, block.part, p.gemm,
                         p.columns);
}

#define INSTANTIATE(name, platforms, ...) \
  ON_##platforms(FAST_KERNEL(name, CONV_BUFFERS, DirectParams, dense<__VA_ARGS__>))
DENSE_FAST_VARIANTS(INSTANTIATE)
