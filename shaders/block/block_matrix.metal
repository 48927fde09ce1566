// A depthwise layer together with the pointwise expansion before it, the projection after it, or
// both, so that what passes between them stays in threadgroup memory. A threadgroup has a tile of
// BM outputs, and takes the depthwise channels in chunks of BK: a patch of them (see patch.h) is
// filtered, and becomes one step of the projection's matrix product.
#include "block/patch.h"
#include "dense/matrix_epilogue.h"

// Positions count through one tile after another.
METAL_FUNC Pixel output_at(uint position, CONSTANT(BlockParams) p) {
  const Division row = divide(position / BLOCK_WIDTH, p.tile_rows);
  Pixel at = tile_at(row.quotient, p.gemm.conv);
  at.row = at.row * int(p.tile_rows.value) + int(row.remainder);
  at.column = at.column * BLOCK_WIDTH + int(position % BLOCK_WIDTH);
  return at;
}

// Its `channel` is the pixel's offset in the residual.
METAL_FUNC Spot row_spot(uint position, Part, CONSTANT(BlockParams) p) {
  CONSTANT(Conv) conv = p.gemm.conv;
  const Pixel at = output_at(position, p);
  const uint pixel =
      (at.image * uint(conv.rows.outputs) + uint(at.row)) * uint(conv.columns.outputs) +
      uint(at.column);
  const Spot spot = {pixel * conv.y_pitch, is_output(conv, at.row, at.column) ? 0 : CUT_ALWAYS,
                     pixel * p.residual_pitch};
  return spot;
}

METAL_FUNC uint residual_at(uint4 row, Spot column, CONSTANT(BlockParams) p) {
  const uint channel = column.channel - p.residual_first;
  return channel < p.residual_channels ? row.z + channel : ABSENT;
}

// A thread filters 4 channels of RUN outputs above one another.
template <typename P>
struct Strip {
  enum : uint {
    QUADS = P::BK / 4,
    SHARE = P::BM * QUADS / P::THREADS,
    RUN = SHARE < 2 ? 2 : SHARE,
    COUNT = P::BM / RUN,
  };
  uint channel;
  uint position;  // In the tile, of its first output.
  typedef typename Forms<float4, typename P::T>::Held Held;
  Held values[RUN];
};

// Returns whether this thread has a strip.
template <typename P>
METAL_FUNC bool convolve(thread Strip<P>& strip, P patch, CONSTANT(InnerActivation) given) {
  typedef typename P::T T;
  constexpr uint RUN = Strip<P>::RUN, SPAN = BLOCK_SPAN(RUN, P::TAPS, P::STRIDE);
  const uint index = patch.tid / Strip<P>::QUADS;
  if (index >= Strip<P>::COUNT) return false;
  // Two strips whose loads go together lie 4 pixels apart, and so in different banks.
  constexpr uint APART = LEAN_TILES ? 1 : 4 / P::STRIDE;
  const uint column =
      index % 2 * APART + index / 2 % APART + index % BLOCK_WIDTH / (2 * APART) * 2 * APART;
  const uint row = index / BLOCK_WIDTH * RUN;
  strip.channel = patch.tid % Strip<P>::QUADS * 4;
  strip.position = row * BLOCK_WIDTH + column;

  constexpr uint PIXEL = P::PITCH * P::SIZE;
  const uint corner = (row * P::WIDTH + column) * P::STRIDE * PIXEL + strip.channel;
  float4 sums[RUN];
  UNROLL for (uint r = 0; r < RUN; ++r) {
    sums[r] = read_record(float4(0.0f), patch, P::TAPS * P::TAPS, strip.channel);
  }
  UNROLL for (uint kx = 0; kx < P::TAPS; ++kx) {
    float4 weights[P::TAPS];
    UNROLL for (uint ky = 0; ky < P::TAPS; ++ky) {
      weights[ky] = read_record(float4(0.0f), patch, ky * P::TAPS + kx, strip.channel);
    }
    UNROLL for (uint step = 0; step < SPAN; ++step) {
      const float4 input =
          converted<float4>(read_held(T(), patch.values, corner + (step * P::WIDTH + kx) * PIXEL));
      UNROLL for (uint r = 0; r < RUN; ++r) {
        const uint ky = step - r * P::STRIDE;
        if (ky < P::TAPS) sums[r] = fma(input, weights[ky], sums[r]);
      }
    }
  }
  const InnerActivation activation = {given.low, given.high, given.smooth};
  UNROLL for (uint r = 0; r < RUN; ++r) strip.values[r] = activated_any<T>(sums[r], activation);
  return true;
}

template <typename P, int STAGES>
METAL_FUNC P start_patch(Shared shared, uint stage_slots, Block block, uint tid,
                         CONSTANT(Conv) conv) {
  P patch;
  patch.values = shared;
  patch.record =
      advance(shared, BLOCK_PATCH_SLOTS(LEAN_TILES, sizeof(typename P::T), P::TAPS, P::STRIDE,
                                        P::BM, P::BK, P::KS, STAGES, P::CROP) +
                          stage_slots);
  patch.offsets = advance(patch.record, LEAN_TILES ? 0 : BLOCK_RECORD_SLOTS(P::TAPS, P::BK));
  patch.tid = tid;
  list_pixels(patch, tile_at(block.first_position / P::BM, conv), conv);
  return patch;
}

template <bool EXPANDS>
struct Expands {};

template <int STAGES, typename P, typename T>
METAL_FUNC void fill_patch(Expands<true>, P patch, Source<T> x, Source<T> weights, uint channel,
                           Shared room, CONSTANT(BlockParams) p) {
  expand_patch<STAGES>(patch, x, weights, channel, room, p);
}

template <int STAGES, typename P, typename T>
METAL_FUNC void fill_patch(Expands<false>, P patch, Source<T> x, Source<T>, uint channel, Shared,
                           CONSTANT(BlockParams) p) {
  copy_patch(patch, x, channel, p.gemm.conv);
}

// With no projection, each chunk has its own threadgroup.
template <int TAPS, int STRIDE, int BM, int BK, int KS, int GROUPS, int STAGES, int CROP,
          typename T>
METAL_FUNC void expand_and_filter(Source<T> x, Source<T> weights, Source<float> bias, Source<T>,
                                  Sink<T> y, Sink<float>, CONSTANT(BlockParams) p, Position at,
                                  Shared shared) {
  typedef Patch<T, TAPS, STRIDE, BM, BK, KS, GROUPS, CROP> P;
  const Block block = block_at<BM, BK>(at.group, p.grid, p.gemm);
  const Shared room = advance(
      shared, BLOCK_PATCH_SLOTS(LEAN_TILES, sizeof(T), TAPS, STRIDE, BM, BK, KS, STAGES, CROP));
  P patch = start_patch<P, STAGES>(shared,
                                   BLOCK_STAGE_SLOTS(LEAN_TILES, sizeof(T), BM, 0, BK, KS, GROUPS),
                                   block, at.tid, p.gemm.conv);
  load_record(patch, advance(bias, p.first_record), block.first_column / BK);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  expand_patch<STAGES>(patch, x, weights, block.first_column, room, p);
  threadgroup_barrier(mem_flags::mem_threadgroup);

  Strip<P> strip;
  if (!convolve(strip, patch, p.filtered) || block.first_column + strip.channel >= p.hidden) return;
  CONSTANT(Conv) conv = p.gemm.conv;
  const Pixel first = output_at(block.first_position + strip.position, p);
  const uint offset = output_offset(conv, first.image, first.row, first.column) +
                      block.first_column + strip.channel;
  UNROLL for (int r = 0; r < int(Strip<P>::RUN); ++r) {
    if (!is_output(conv, first.row + r, first.column)) continue;
    write_vector(y, offset + output_offset(conv, 0, r, 0), strip.values[r]);
  }
}

template <int TAPS, int STRIDE, int BM, int BN, int BK, int KS, int WM, int WN, int STAGES,
          int CROP, typename T>
METAL_FUNC void filter_and_project(Source<T> x, Source<T> weights, Source<float> bias,
                                   Source<T> residual, Sink<T> y, Sink<float> partials,
                                   CONSTANT(BlockParams) p, Position at, Shared shared) {
  typedef Patch<T, TAPS, STRIDE, BM, BK, KS, WM * WN, CROP> P;
  const Block block = block_at<BM, BN>(at.group, p.grid, p.gemm);
  const Shared stage = advance(
      shared, BLOCK_PATCH_SLOTS(LEAN_TILES, sizeof(T), TAPS, STRIDE, BM, BK, KS, STAGES, CROP));
  const Shared own_bias = advance(shared, BLOCK_SLOTS(LEAN_TILES, sizeof(T), TAPS, STRIDE, BM, BN,
                                                      BK, KS, WM, WN, STAGES, CROP) -
                                              MATRIX_BIAS_SLOTS(LEAN_TILES, sizeof(T), BN));
  load_bias<T, BN, P::THREADS>(own_bias, bias, block, at.tid, p);
  P patch = start_patch<P, STAGES>(
      shared, BLOCK_STAGE_SLOTS(LEAN_TILES, sizeof(T), BM, BN, BK, KS, WM * WN), block, at.tid,
      p.gemm.conv);
  WeightLoader<T, BM, BN, BK, P::THREADS> b;
  start(b, weights, p.gemm.conv.weights_pitch, block.first_column, at.tid);
  const uint row = at.tid / 32 % WM * 16, column = at.tid / 32 / WM * (BN / WN);
  const bool busy = WN == 1 || block.first_column + column < p.gemm.N;
  Tile<T, BM / WM, BN / WN, WM> tile;
  start<BK, BN>(tile, row, column, at.tid % 32);

  const uint chunks = (p.hidden + BK - 1) / BK;
  const uint end = divide(chunks * (block.split + 1), p.grid.splits).quotient;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  ROLLED for (uint chunk = divide(chunks * block.split, p.grid.splits).quotient; chunk < end;
              ++chunk) {
    // This adds 0, but keeps a compiler from holding each of the loop's addresses in a register.
    if (LEAN_TILES) patch.tid = at.tid + (chunk >> 31);
    load_record(patch, advance(bias, p.first_record), chunk);
    if (!LEAN_TILES) load(b, stage, chunk * BK, p);
    fill_patch<STAGES>(Expands<(KS > 0)>(), patch, x, weights, chunk * BK, stage, p);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (LEAN_TILES) load(b, stage, chunk * BK, p);

    Strip<P> strip;
    if (convolve(strip, patch, p.filtered)) {
      const uint first = a_slot<T, BK>(strip.position, strip.channel / P::SIZE) * P::SIZE +
                         strip.channel % P::SIZE;
      // An infinite input makes NaN of the channels that pad the last chunk.
      const bool exists = KS == 0 || chunk * BK + strip.channel < p.hidden;
      const typename Strip<P>::Held zeros = converted<typename Strip<P>::Held>(float4(0.0f));
      UNROLL for (uint r = 0; r < Strip<P>::RUN; ++r) {
        write_held(stage, first + r * BLOCK_WIDTH * BK, exists ? strip.values[r] : zeros);
      }
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (busy) multiply_add<BK, BN>(tile, stage, advance(stage, BM * BK / P::SIZE));
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  if (!busy) return;
  store_tile<WM * WN, SAVES_CODE>(tile, epilogue_of(bias, residual, y, p.epilogue), partials, p,
                                  shared, own_bias, block, row, column, at.tid, true);
}

#define BODY_false(TAPS, STRIDE, BM, BN, BK, KS, WM, WN, STAGES, CROP) \
  expand_and_filter<TAPS, STRIDE, BM, BK, KS, WM * WN, STAGES, CROP>
#define BODY_true(...) filter_and_project<__VA_ARGS__>
#define INSTANTIATE(name, platforms, T, PROJECTS, TAPS, STRIDE, BM, BN, BK, KS, WM, WN, STAGES, \
                    CROP) \
  ON_##platforms(SHARED_KERNEL(name, MATRIX_BUFFERS, T, T, BlockParams, 32 * WM * WN, \
      BLOCK_SLOTS(LEAN_TILES, sizeof(T), TAPS, STRIDE, BM, BN, BK, KS, WM, WN, STAGES, CROP), \
      BODY_##PROJECTS(TAPS, STRIDE, BM, BN, BK, KS, WM, WN, STAGES, CROP)))
#define INSTANTIATE_F32(name, platforms, ...) INSTANTIATE(name##_f32, platforms, float, __VA_ARGS__)
#define INSTANTIATE_F16(name, platforms, ...) INSTANTIATE(name##_f16, platforms, half, __VA_ARGS__)
BLOCK_F32_VARIANTS(INSTANTIATE_F32)
BLOCK_F16_VARIANTS(INSTANTIATE_F16)
