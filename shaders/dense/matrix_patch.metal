// The products of matrix.metal for float16 windows that move one pixel at a time. With positions in
// padded strips, a tap's inputs are the first tap's a fixed number of pixels on. So
// a threadgroup loads a patch of the input once for all taps, and can afford to realign it.
//
// A chunk is 8 channels, which fill a slot. A unit is a chunk at one tap: 8 rows of the weights.
#include "dense/matrix_epilogue.h"
#include "dense/patch_loaders.h"
#include "pipeline.h"

METAL_FUNC Spot row_spot(uint position, Part part, CONSTANT(PatchParams) p) {
  const Pixel in_strip = tile_at(position, p.gemm.conv);
  const bool exists = position < p.gemm.M && uint(in_strip.column) < p.strip_width;
  return spot_of(place_in_image(in_strip, p), exists, part, p.gemm);
}

template <bool PLANES, int BM, int BN, int UNITS, int WM, int WN, int STAGES, int KB>
METAL_FUNC void convolve_patch(Source<half> x, Source<half> weights, Source<float> bias,
                               Source<half> residual, Sink<half> y, Sink<float> partials,
                               CONSTANT(PatchParams) p, Position at, Shared shared) {
  CONSTANT(Conv) conv = p.gemm.conv;
  const Block block = block_at<BM, BN>(at.group, p.grid, p.gemm, PLANES);
  const Shared own_bias = advance(shared, KB * 64 - MATRIX_BIAS_SLOTS(LEAN_TILES, 2, BN));
  load_bias<half, BN, 32 * WM * WN>(own_bias, bias, block, at.tid, p);
  PatchLoader<32 * WM * WN> a;
  start(a, x, block, at.tid, advance(shared, STAGES * UNITS * BN), p);
  if (!PLANES) list_pixels(a, block, 0, p);
  UnitLoader<BN, UNITS, 32 * WM * WN> b = {advance(weights, block.product * conv.weights_size),
                                           at.tid, 0, 0};

  const uint row = at.tid / 32 % WM * 16, column = WN == 1 ? 0 : at.tid / 32 / WM * (BN / WN);
  Tile<half, BM / WM, BN / WN, WM> tile;
  start_on_patch<BN>(tile, a.apart, row, column, at.tid % 32);

  // Only the last patch may have an odd count of chunks. One of zeros follows it.
  const uint all_chunks = (conv.group_inputs + 7) / 8, all_twos = (all_chunks + 1) / 2;
  const uint first_chunk = 2 * divide(all_twos * block.split, p.grid.splits).quotient;
  const uint end_chunk =
      min(2 * divide(all_twos * (block.split + 1), p.grid.splits).quotient, all_chunks);
  const uint taps = uint(p.gemm.rows.phases[block.part.row_phase].taps *
                         p.gemm.columns.phases[block.part.column_phase].taps);
  const uint unit_size = 8 * conv.weights_pitch;
  // Each plane of taps has its own patches, and weights that follow those of the last.
  ROLLED for (int plane = 0; plane < tap_planes(block.part, p.gemm); ++plane) {
    if (PLANES) list_pixels(a, block, plane, p);
    ROLLED for (uint chunk = first_chunk; chunk < end_chunk; chunk += p.chunks) {
      const uint chunks = min(p.chunks, end_chunk - chunk), units = chunks * taps;
      const uint first_unit = (uint(plane) * all_chunks + chunk) * taps;
      a.channel = chunk * 8;
      a.count = min(chunks * 8, conv.group_inputs - a.channel);
      b.offset = first_unit * unit_size + block.first_column * 8;
      b.end = (first_unit + units) * unit_size;
      accumulate_patch<STAGES, KB * 64, UNITS, BN>(tile, a, b, p, shared, units,
                                                   chunk == first_chunk);
    }
  }

  if (block.first_column + column >= p.gemm.N) return;
  store_tile<WM * WN>(tile, epilogue_of(bias, residual, y, p.epilogue), partials, p, shared,
                      own_bias, block, row, column, at.tid, true);
}

#define ENTRY(name, platforms, PLANES, BM, BN, UNITS, WM, WN, STAGES, KB) \
  ON_##platforms(SHARED_KERNEL(name##_f16, MATRIX_BUFFERS, half, half, PatchParams, 32 * WM * WN, \
                               KB * 64, convolve_patch<PLANES, BM, BN, UNITS, WM, WN, STAGES, KB>))
#define INSTANTIATE(name, platforms, ...) ENTRY(name, platforms, false, __VA_ARGS__)
#define INSTANTIATE_VOLUME(name, platforms, ...) ENTRY(name, platforms, true, __VA_ARGS__)
MATRIX_PATCH_VARIANTS(INSTANTIATE)
MATRIX_PATCH_VOLUME_VARIANTS(INSTANTIATE_VOLUME)
