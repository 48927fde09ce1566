// Dense, grouped and transposed convolution as an implicit matrix product (see gemm.h). A
// threadgroup makes BM x BN sums, BK deep at each step, and has WM x WN SIMD groups with a matrix
// tile each.
#include "dense/gated_loader.h"
#include "dense/matrix_epilogue.h"
#include "dense/weight_loader.h"
#include "pipeline.h"

METAL_FUNC Spot row_spot(uint position, Part part, CONSTANT(MatrixParams) p) {
  return position_spot(position, part, p.gemm);
}

METAL_FUNC Sink<float> whole_tiles_sink(Sink<float> y, Sink<float> partials, bool is_split) {
  if (is_split) y = partials;
  return y;
}

METAL_FUNC Sink<float> whole_tiles_sink(Sink<half>, Sink<float> partials, bool) { return partials; }

template <int BM, int BN, int BK, int WM, int WN, int STAGES, bool PLANES, typename InputLoader,
          typename T>
METAL_FUNC void convolve_with(thread InputLoader& a, Source<T> x, Source<T> weights,
                              Source<float> bias, Source<T> residual, Sink<T> y,
                              Sink<float> partials, CONSTANT(MatrixParams) p, Position at,
                              Shared shared) {
  constexpr uint STAGE_SLOTS = MATRIX_STAGE_SLOTS(sizeof(T), BM, BN, BK) + InputLoader::EXTRA_SLOTS;
  const Block block = block_at<BM, BN>(at.group, p.grid, p.gemm, PLANES);
  if (InputLoader::GATHERS && ends_before(block.first_column, block.part, p.gemm)) return;
  const uint all_steps = (reduction_of(block.part, p.gemm).K + BK - 1) / BK;
  const uint first_step = divide(all_steps * block.split, p.grid.splits).quotient;
  const uint steps = divide(all_steps * (block.split + 1), p.grid.splits).quotient - first_step;

  const Shared own_bias =
      advance(shared, MATRIX_SLOTS(LEAN_TILES, sizeof(T), BM, BN, BK, WM, WN, STAGES,
                                   InputLoader::GATHERS, InputLoader::EXTRA_SLOTS) -
                          MATRIX_BIAS_SLOTS(LEAN_TILES, sizeof(T), BN));
  load_bias<T, BN, 32 * WM * WN>(own_bias, bias, block, at.tid, p);
  WeightLoader<T, BM, BN, BK, 32 * WM * WN> b;
  start(b, advance(weights, block.product * p.gemm.conv.weights_size), p.gemm.conv.weights_pitch,
        block.first_column, at.tid);
  start(a, x, block, first_step * BK, at.tid,
        advance(shared, (LEAN_TILES ? 1 : STAGES) * STAGE_SLOTS), p.gemm);

  // The SIMD groups above one another take turns at bands of 16 rows. Those past the last column
  // have nothing to multiply, and which they are rotates, so that a core's schedulers share that.
  const uint simd_group = at.tid / 32, row = simd_group % WM * 16;
  const uint column = (simd_group / WM + block.first_position / BM) % WN * (BN / WN);
  const bool busy = WN == 1 || block.first_column + column < p.gemm.N;
  Tile<T, BM / WM, BN / WN, WM> tile;
  start<BK, BN>(tile, row, column, at.tid % 32);

  // Sums that need nothing but their bias start as that, and whole tiles of them are stored as they
  // are. The last tile starts so too, or an image's rounding would depend on its place in the
  // batch.
  const bool are_final = LEAN_TILES && p.stores_tiles != 0;
  const uint first_column = block.first_column + column, columns = p.gemm.N - first_column;
  const uint channel = block.part.group * p.gemm.N + first_column;
  const bool is_split = p.grid.splits.value > 1;
  if (are_final && busy && !is_split) start_from_row(tile, advance(bias, channel), columns);

  accumulate<STAGES, STAGE_SLOTS, BM * BK * sizeof(T) / 16, BK, BN>(tile, a, b, p, shared,
                                                                    first_step, steps, busy);

  if (!busy) return;
  if (are_final && block.first_position + BM <= p.gemm.M) {
    const uint pitch = p.gemm.conv.y_pitch;
    write_tile(tile, whole_tiles_sink(y, partials, is_split),
               block.split * p.grid.split_size + (block.first_position + row) * pitch + channel,
               pitch, columns);
    return;
  }
  store_tile<WM * WN>(tile, epilogue_of(bias, residual, y, p.epilogue), partials, p, shared,
                      own_bias, block, row, column, at.tid, !are_final);
}

template <int BM, int BN, int BK, int WM, int WN, int STAGES, bool PLANES, typename InputLoader,
          typename T>
METAL_FUNC void convolve(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                         Sink<T> y, Sink<float> partials, CONSTANT(MatrixParams) p, Position at,
                         Shared shared) {
  InputLoader a;
  convolve_with<BM, BN, BK, WM, WN, STAGES, PLANES>(a, x, weights, bias, residual, y, partials, p,
                                                    at, shared);
}

template <int BM, int BN, int BK, int WM, int WN, int STAGES, typename T>
METAL_FUNC void convolve_gated(Source<T> x, Source<T> weights, Source<float> bias,
                               Source<T> residual, Sink<T> y, Source<T> gates,
                               CONSTANT(MatrixParams) p, Position at, Shared shared) {
  GatedLoader<T, BM, BN, BK, 32 * WM * WN> a;
  a.gates = gates;
  convolve_with<BM, BN, BK, WM, WN, STAGES, false>(a, x, weights, bias, residual, y, as_floats(y),
                                                   p, at, shared);
}

#define LOADER_false SlotLoader
#define LOADER_true GatherLoader
#define INSTANTIATE(name, platforms, T, PLANES, BM, BN, BK, WM, WN, STAGES, GATHER)                \
  ON_##platforms(SHARED_KERNEL(                                                            \
      name, MATRIX_BUFFERS, T, T, MatrixParams, 32 * WM * WN,                              \
      MATRIX_SLOTS(LEAN_TILES, sizeof(T), BM, BN, BK, WM, WN, STAGES, GATHER, 0),             \
      convolve<BM, BN, BK, WM, WN, STAGES, PLANES, LOADER_##GATHER<T, BM, BN, BK, 32 * WM * WN>>))
#define INSTANTIATE_F32(name, platforms, ...) INSTANTIATE(name##_f32, platforms, float, false, __VA_ARGS__)
#define INSTANTIATE_F16(name, platforms, ...) INSTANTIATE(name##_f16, platforms, half, false, __VA_ARGS__)
MATRIX_F32_VARIANTS(INSTANTIATE_F32)
MATRIX_F16_VARIANTS(INSTANTIATE_F16)
#define VOLUME_F32(name, platforms, ...) INSTANTIATE(name##_f32, platforms, float, true, __VA_ARGS__)
#define VOLUME_F16(name, platforms, ...) INSTANTIATE(name##_f16, platforms, half, true, __VA_ARGS__)
MATRIX_VOLUME_F32_VARIANTS(VOLUME_F32)
MATRIX_VOLUME_F16_VARIANTS(VOLUME_F16)

#define GATED(name, platforms, T, BM, BN, BK, WM, WN, STAGES, GATHER) \
  ON_##platforms(SHARED_KERNEL( \
      name, GATED_BUFFERS, T, T, MatrixParams, 32 * WM * WN, \
      MATRIX_SLOTS(LEAN_TILES, sizeof(T), BM, BN, BK, WM, WN, STAGES, false, MATRIX_GATE_SLOTS), \
      convolve_gated<BM, BN, BK, WM, WN, STAGES>))
#define GATED_F32(name, platforms, ...) GATED(name##_f32, platforms, float, __VA_ARGS__)
#define GATED_F16(name, platforms, ...) GATED(name##_f16, platforms, half, __VA_ARGS__)
MATRIX_GATED_F32_VARIANTS(GATED_F32)
MATRIX_GATED_F16_VARIANTS(GATED_F16)
