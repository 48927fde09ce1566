// The products of matrix.metal for float16 layers with few input channels, such as a network's
// first. A row of a window is one run of elements in memory, which is cut into chunks of 8. A
// threadgroup takes a strip of 8 columns of outputs, and cuts each input row's runs once for all
// the windows that hold them.
//
// A unit is a chunk at one row of taps: 8 rows of the weights, or zeros past the run's end.
#include "dense/matrix_epilogue.h"
#include "dense/stem_loaders.h"
#include "pipeline.h"

METAL_FUNC Spot row_spot(uint position, Part part, CONSTANT(StemParams) p) {
  return spot_of(place_at(position, p), true, part, p.gemm);
}

template <int BM, int BN, int UNITS, int WM, int TILES, int KB>
METAL_FUNC void convolve_stem(Source<half> x, Source<half> weights, Source<float> bias,
                              Source<half> residual, Sink<half> y, Sink<float> partials,
                              CONSTANT(StemParams) p, Position at, Shared shared) {
  const Division across = divide(at.group, p.grid.column_blocks);
  Block block = {across.quotient * uint(TILES * BM), across.remainder * uint(BN), 0, 0, {}};
  const Shared own_bias = advance(shared, KB * 64 - MATRIX_BIAS_SLOTS(LEAN_TILES, 2, BN));
  load_bias<half, BN, 32 * WM>(own_bias, bias, block, at.tid, p);
  // Weights that fit one stage need no second.
  const uint stages = LEAN_TILES || p.units <= UNITS ? 1 : 2;
  RunLoader<32 * WM> a;
  start(a, x, at.tid, advance(shared, stages * UNITS * BN), p);
  RunWeightLoader<BN, UNITS, 32 * WM> b = {weights, at.tid, block.first_column, 0};

  const uint row = at.tid / 32 * 16;
  ROLLED for (uint done = 0; done < TILES && block.first_position < p.gemm.M; ++done) {
    if (done > 0) threadgroup_barrier(mem_flags::mem_threadgroup);
    if (p.units > UNITS) b.unit = 0;
    a.first_position = block.first_position;
    Tile<half, BM / WM, BN, WM> tile;
    start_on_patch<BN>(tile, a.apart, row, 0, at.tid % 32);
    accumulate_patch<2, KB * 64, UNITS, BN>(tile, a, b, p, shared, p.units, done == 0);
    store_tile<WM>(tile, epilogue_of(bias, residual, y, p.epilogue), partials, p, a.patch, own_bias,
                   block, row, 0, at.tid, true);
    block.first_position += BM;
  }
}

#define INSTANTIATE(name, platforms, BM, BN, UNITS, WM, TILES, KB)                          \
  ON_##platforms(SHARED_KERNEL(name##_f16, MATRIX_BUFFERS, half, half, StemParams, 32 * WM, \
                               KB * 64, convolve_stem<BM, BN, UNITS, WM, TILES, KB>))
MATRIX_STEM_VARIANTS(INSTANTIATE)
